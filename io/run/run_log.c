#include "io/run/run_log.h"

#include "io/json/json.h"
#include "io/run/event_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct lk_run_log {
    lk_log_file lines, events;
};

static bool is_covered(const char *line, size_t length, const lk_progress *progress)
{
    static const char step_key[] = "\"step\": ";
    const char *step = strstr(line, step_key);
    int64_t last = strstr(line, "\"split\": \"validation\"") ? progress->validated_step
                                                             : progress->logged_step;
    return line[length - 1] == '\n' &&
           (!step || strtoll(step + strlen(step_key), NULL, 10) <= last);
}

/* A kill may have left less than a line, and a power cut zeros. */
static lk_status check_is_ours(const lk_log_file *file)
{
    static const char opening[] = "{\"split\": ";
    char start[sizeof opening] = "";
    rewind(file->stream);
    if (!fgets(start, sizeof start, file->stream) || strncmp(start, opening, strlen(start)) == 0)
        return LK_OK;
    return lk_fail(LK_INVALID, "%s is not Lockstep's, and would be lost; choose another --out",
                   file->path.text);
}

static lk_status cut_tail(const lk_log_file *file, const lk_progress *progress)
{
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    ssize_t length = 0;
    rewind(file->stream);
    while ((length = getline(&line, &capacity, file->stream)) > 0 &&
           is_covered(line, length, progress))
        kept += length;
    free(line);
    bool failed =
        ferror(file->stream) || (length > 0 && ftruncate(fileno(file->stream), kept) != 0);
    return failed || fseek(file->stream, 0, SEEK_END) != 0
               ? lk_file_error(LK_FAILED, "write", file->path.text)
               : LK_OK;
}

lk_status lk_run_log_open(const char *directory, const lk_progress *progress, lk_run_log **log)
{
    *log = lk_alloc(1, sizeof **log);
    if (!*log)
        return LK_NO_MEMORY;
    lk_log_file *lines = &(*log)->lines;
    LK_TRY(lk_path_format(&lines->path, "%s/metrics.jsonl", directory));
    lines->stream = fopen(lines->path.text, "a+e");
    if (!lines->stream)
        return lk_file_error(LK_INVALID, "write", lines->path.text);
    if (progress->step == 0)
        LK_TRY(check_is_ours(lines));
    LK_TRY(cut_tail(lines, progress));
    return lk_event_file_open(directory, progress, &(*log)->events);
}

void lk_run_log_close(lk_run_log *log)
{
    if (log && log->lines.stream)
        fclose(log->lines.stream);
    if (log && log->events.stream)
        fclose(log->events.stream);
    free(log);
}

static lk_status hand_over(const lk_log_file *file)
{
    return fflush(file->stream) == 0 && !ferror(file->stream)
               ? LK_OK
               : lk_file_error(LK_FAILED, "write", file->path.text);
}

lk_status lk_run_log_write(lk_run_log *log, const char *split, int64_t step, const lk_score *values,
                           int count)
{
    json_t *line = json_pack("{ss sI}", "split", split, "step", (json_int_t)step);
    LK_TRY(lk_json_print(log->lines.stream, lk_json_set_scores(line, values, count), "\n"));
    LK_TRY(hand_over(&log->lines));
    LK_TRY(lk_event_file_write(log->events.stream, split, step, values, count));
    return hand_over(&log->events);
}

static lk_status put_on_disk(const lk_log_file *file)
{
    return fsync(fileno(file->stream)) == 0 || errno == EINVAL
               ? LK_OK
               : lk_file_error(LK_FAILED, "write", file->path.text);
}

lk_status lk_run_log_flush(lk_run_log *log)
{
    LK_TRY(put_on_disk(&log->lines));
    return put_on_disk(&log->events);
}

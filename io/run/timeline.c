#include "io/run/timeline.h"

#include "io/fs/file.h"
#include "io/json/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char opening[] = "[{\"ph\": \"M\", \"pid\": 0, \"name\": \"lockstep\"}";

struct lk_timeline {
    FILE *file;
    lk_path path;
};

static bool holds_something_else(const char *path)
{
    struct stat about;
    char start[sizeof opening] = "";
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size == 0)
        return false;
    return lk_read_start(path, start, sizeof start) == 0 || strcmp(start, opening) != 0;
}

lk_status lk_timeline_open(const char *path, lk_timeline **opened)
{
    lk_timeline *timeline = *opened = lk_alloc(1, sizeof *timeline);
    if (!timeline)
        return LK_NO_MEMORY;
    LK_TRY(lk_path_format(&timeline->path, "%s", path));
    if (holds_something_else(path))
        return lk_fail(LK_INVALID, "%s is not a trace, and would be replaced; choose another file",
                       path);
    timeline->file = fopen(path, "we");
    return timeline->file && fputs(opening, timeline->file) >= 0
               ? LK_OK
               : lk_file_error(LK_INVALID, "write", timeline->path.text);
}

lk_status lk_timeline_close(lk_timeline *timeline, lk_status status)
{
    if (timeline && timeline->file) {
        fputs("]\n", timeline->file);
        if (fclose(timeline->file) != 0 && status == LK_OK)
            status = lk_file_error(LK_FAILED, "write", timeline->path.text);
    }
    free(timeline);
    return status;
}

/* Each track is a thread, with a number that no other has. */
static int thread_of(int process, int track)
{
    enum { MOST_TRACKS = 10 };
    return process * MOST_TRACKS + track + 1;
}

static void put_name(FILE *file, const char *what, int process, int track, const char *name)
{
    json_t *event = json_pack("{ss si si ss+ s{so}}", "ph", "M", "pid", thread_of(process, 0),
                              "tid", thread_of(process, track), "name", what, "_name", "args",
                              "name", lk_json_string(name));
    fputs(",\n", file);
    lk_json_print(file, event, "");
}

void lk_timeline_add_process(lk_timeline *timeline, int process, const char *name,
                             const char *const *tracks)
{
    put_name(timeline->file, "process", process, 0, name);
    for (int track = 0; tracks[track]; track++)
        put_name(timeline->file, "thread", process, track, tracks[track]);
}

/* In whole microseconds, so that an interval ends exactly where the next begins. */
lk_status lk_timeline_write(lk_timeline *timeline, int process, const lk_interval *intervals,
                            int64_t count)
{
    for (const lk_interval *i = intervals; i != intervals + count; i++) {
        long long start = llround(1e6 * i->start), end = llround(1e6 * i->end);
        fprintf(timeline->file,
                ",\n{\"ph\": \"X\", \"pid\": %d, \"tid\": %d, \"name\": \"%s\", \"ts\": %lld, "
                "\"dur\": %lld, \"args\": {\"step\": %" PRId64 "}}",
                thread_of(process, 0), thread_of(process, i->track), i->name, start, end - start,
                i->step);
    }
    return fflush(timeline->file) == 0 && !ferror(timeline->file)
               ? LK_OK
               : lk_file_error(LK_FAILED, "write", timeline->path.text);
}

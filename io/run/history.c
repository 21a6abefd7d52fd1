#include "io/run/history.h"

#include "io/fs/file.h"
#include "io/run/log_line.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SERIES = 1024 };

static lk_history_bin join(lk_history_bin a, lk_history_bin b)
{
    return (lk_history_bin){a.sum + b.sum, !a.count || (b.count && b.low < a.low) ? b.low : a.low,
                            !a.count || (b.count && b.high > a.high) ? b.high : a.high,
                            a.count + b.count, a.non_finite + b.non_finite};
}

static void halve(lk_split_history *split)
{
    for (lk_series *s = split->series; s < split->series + split->count; s++)
        for (int i = 0; i < LK_MOST_BINS; i++)
            s->bins[i] = 2 * i < LK_MOST_BINS ? join(s->bins[2 * i], s->bins[2 * i + 1])
                                              : (lk_history_bin){0};
    split->lines_per_bin *= 2;
}

static lk_status add_series(lk_region *region, lk_split_history *split, const lk_score *first)
{
    lk_series new = {lk_region_format(region, "%s", first->name),
                     lk_region_alloc(region, LK_MOST_BINS, sizeof(lk_history_bin)), first->value, 0,
                     0};
    split->series = lk_region_grow(region, split->series, split->count, sizeof new);
    if (!new.name || !new.bins || !split->series)
        return LK_NO_MEMORY;
    split->series[split->count++] = new;
    return LK_OK;
}

/* Most lines have the keys of the first, so `index` is mostly right. */
static lk_status add_value(lk_region *region, lk_split_history *split, int index,
                           const lk_score *score, double steps)
{
    if (index >= split->count || strcmp(split->series[index].name, score->name) != 0)
        for (index = 0;
             index < split->count && strcmp(split->series[index].name, score->name) != 0;)
            index++;
    if (index == MOST_SERIES)
        return LK_OK;
    if (index == split->count)
        LK_TRY(add_series(region, split, score));
    lk_series *s = &split->series[index];
    lk_history_bin *bin = &s->bins[split->lines / split->lines_per_bin];
    double x = s->last = score->value;
    *bin = join(*bin, isnan(x) ? (lk_history_bin){.non_finite = 1}
                               : (lk_history_bin){x, x, x, .count = 1});
    s->integral += isnan(x) ? 0 : x * steps;
    return LK_OK;
}

static lk_status add_line(lk_region *region, lk_split_history *split, const lk_log_line *line)
{
    lk_score step = {"step", .value = (double)line->step};
    double steps = split->lines ? step.value - split->series->last : 0;
    if (split->lines == split->lines_per_bin * LK_MOST_BINS)
        halve(split);
    LK_TRY(add_value(region, split, 0, &step, steps));
    for (int i = 0; i < line->count; i++)
        LK_TRY(add_value(region, split, 1 + i, &line->values[i], steps));
    split->lines++;
    return LK_OK;
}

typedef struct history_reader {
    lk_region *region;
    FILE *file;
    char *text;
    size_t capacity;
    off_t scores_at;
} history_reader;

static lk_status read_lines(history_reader *r, int64_t scored_step, lk_history *h)
{
    lk_status status = LK_OK;
    ssize_t length = 0;
    struct lk_chunk *spares = NULL;
    for (off_t at = 0;
         status != LK_NO_MEMORY && (length = getline(&r->text, &r->capacity, r->file)) > 0;
         at += length) {
        lk_scoped_region scratch = {.spares = &spares};
        lk_log_line line;
        bool is_whole = r->text[length - 1] == '\n' && r->text[strspn(r->text, " \r")] != '\n';
        status = lk_log_line_parse(&scratch, r->text, false, &line);
        h->damaged_lines += status == LK_INVALID && is_whole;
        if (status == LK_OK && line.is_validation && h->scored_step != scored_step) {
            h->scored_step = line.step;
            r->scores_at = at;
        }
        if (status == LK_OK)
            status = add_line(r->region, line.is_validation ? &h->validation : &h->train, &line);
    }
    lk_region_free(&(lk_region){.chunks = spares});
    return status == LK_NO_MEMORY ? status : LK_OK;
}

static lk_status read_scores(history_reader *r, lk_history *h)
{
    lk_log_line line;
    if (h->scored_step < 0 || fseeko(r->file, r->scores_at, SEEK_SET) != 0 ||
        getline(&r->text, &r->capacity, r->file) <= 0)
        return LK_OK;
    lk_status status = lk_log_line_parse(r->region, r->text, true, &line);
    if (status != LK_OK) {
        h->damaged_lines++;
        return status == LK_INVALID ? LK_OK : status;
    }
    h->scores.values = line.values;
    for (const lk_score *s = line.values; s != line.values + line.count; s++)
        if (strcmp(s->name, "epoch") != 0 && strcmp(s->name, "seconds") != 0)
            line.values[h->scores.count++] = *s;
    return LK_OK;
}

static bool has_log(const char *parent, const char *name)
{
    lk_path log;
    return lk_path_format(&log, "%s/%s/metrics.jsonl", parent, name) == LK_OK &&
           access(log.text, F_OK) == 0;
}

static bool holds_runs(lk_region *region, const char *directory)
{
    lk_names names = {0};
    lk_list_directory(region, directory, &names);
    LK_EACH (name, names.items, names.count)
        if (**name != '.' && has_log(directory, *name))
            return true;
    return false;
}

static lk_status refuse(lk_region *region, const char *directory, const char *log, int error)
{
    lk_path parent = lk_path_directory(directory);
    if (error == ENOENT && holds_runs(region, directory))
        return lk_fail(LK_INVALID, "%s is not a run directory, but holds some; did you mean %s%s*?",
                       directory, directory, directory[strlen(directory) - 1] == '/' ? "" : "/");
    if (error == ENOTDIR && has_log(parent.text, "."))
        return lk_fail(LK_INVALID, "%s is a file, not a run directory; did you mean %s?", directory,
                       parent.text);
    return lk_fail(LK_INVALID, "%s is not a run directory: cannot open %s: %s", directory, log,
                   strerror(error));
}

lk_status lk_history_read(lk_region *region, const char *directory, int64_t scored_step,
                          lk_history *h)
{
    lk_path path;
    *h = (lk_history){.train.lines_per_bin = 1, .validation.lines_per_bin = 1, .scored_step = -1};
    LK_TRY(lk_path_format(&path, "%s/metrics.jsonl", directory));
    history_reader r = {region, .file = fopen(path.text, "re")};
    if (!r.file)
        return refuse(region, directory, path.text, errno);
    lk_status status = read_lines(&r, scored_step, h);
    if (status == LK_OK && ferror(r.file))
        status = lk_file_error(LK_INVALID, "read", path.text);
    else if (status == LK_OK && h->damaged_lines && !h->train.lines && !h->validation.lines)
        status = lk_fail(LK_INVALID, "%s is not the log of a run: no line has a step", path.text);
    else if (status == LK_OK)
        status = read_scores(&r, h);
    free(r.text);
    fclose(r.file);
    return status;
}

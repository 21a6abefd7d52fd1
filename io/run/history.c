#include "io/run/history.h"

#include "io/fs/file.h"
#include "io/json/json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SERIES = 1024 };

/* A line is one object of strings, numbers and arrays of numbers. */
typedef struct log_line {
    bool is_validation;
    int64_t step;
    lk_score *values; /* the other numbers and arrays; null is NaN */
    int count;
} log_line;

enum { MOST_AXES = sizeof((lk_score){0}.dims) / sizeof(int64_t) };

static double number_or_nan(const json_t *value)
{
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Whether `value` has exactly these axes. Appends its numbers at `*next`, if that is given. */
static bool flatten(const json_t *value, const int64_t *dims, int rank, double **next)
{
    if (rank == 0 && next)
        *(*next)++ = number_or_nan(value);
    if (rank == 0)
        return json_is_number(value) || json_is_null(value);
    bool fits = *dims > 0 && (int64_t)json_array_size(value) == *dims;
    for (int64_t i = 0; fits && i < *dims; i++)
        fits = flatten(json_array_get(value, i), dims + 1, rank - 1, next);
    return fits;
}

static lk_status read_array(lk_region *region, const json_t *array, lk_score *score)
{
    for (const json_t *a = array; json_is_array(a) && score->rank < MOST_AXES;
         a = json_array_get(a, 0))
        score->dims[score->rank++] = (int64_t)json_array_size(a);
    if (!flatten(array, score->dims, score->rank, NULL))
        return LK_INVALID;
    size_t count = 1;
    for (int axis = 0; axis < score->rank; axis++)
        count *= score->dims[axis];
    double *values = lk_region_alloc(region, count, sizeof *values);
    if (!values)
        return LK_NO_MEMORY;
    score->array = values;
    flatten(array, score->dims, score->rank, &values);
    return LK_OK;
}

/* "mae_per_column" follows "mae", and belongs to it. */
static bool joins(lk_score *last, const lk_score *next)
{
    size_t length = strlen(last->name);
    if (last->array || next->rank != 1 || strncmp(next->name, last->name, length) != 0 ||
        !next->name[length])
        return false;
    *last = (lk_score){last->name, last->value, next->array, next->name + length, 1, {*next->dims}};
    return true;
}

static lk_status read_members(lk_region *region, json_t *object, bool with_arrays, log_line *line)
{
    const char *name = NULL;
    json_t *value = NULL;
    if (!(line->values = lk_region_alloc(region, json_object_size(object), sizeof *line->values)))
        return LK_NO_MEMORY;
    json_object_foreach (object, name, value) {
        if (strcmp(name, "step") == 0 || json_is_string(value) ||
            (json_is_array(value) && !with_arrays))
            continue;
        lk_score score = {lk_region_copy(region, name, strlen(name) + 1, 1), number_or_nan(value),
                          .suffix = ""};
        if (!score.name)
            return LK_NO_MEMORY;
        if (json_is_array(value))
            LK_TRY(read_array(region, value, &score));
        if (line->count == 0 || !joins(&line->values[line->count - 1], &score))
            line->values[line->count++] = score;
    }
    return LK_OK;
}

/* Arrays are left out unless `with_arrays`. LK_INVALID, with no message, says that it is not a
 * whole line of a log. */
static lk_status parse_line(lk_region *region, const char *text, bool with_arrays, log_line *line)
{
    json_auto_t *object = json_loads(text, 0, NULL);
    const char *split = json_string_value(json_object_get(object, "split"));
    double step = number_or_nan(json_object_get(object, "step"));
    if (!(step >= 0 && step <= 0x1p53))
        return LK_INVALID;
    *line = (log_line){split && strcmp(split, "validation") == 0, .step = (int64_t)step};
    return read_members(region, object, with_arrays, line);
}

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
    return new.name &&new.bins ? LK_APPEND(region, split->series, split->count, new) : LK_NO_MEMORY;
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

static lk_status add_line(lk_region *region, lk_split_history *split, const log_line *line)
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

/* Sets `scored` to the text of the line that has the scores, which the caller frees. */
static lk_status read_lines(lk_region *region, FILE *file, int64_t scored_step, lk_history *h,
                            char **scored)
{
    lk_status status = LK_OK;
    char *text = NULL;
    size_t capacity = 0;
    struct lk_chunk *spares = NULL;
    for (ssize_t length;
         status != LK_NO_MEMORY && (length = getline(&text, &capacity, file)) > 0;) {
        lk_scoped_region scratch = {.spares = &spares};
        log_line line;
        bool is_whole = text[length - 1] == '\n' && text[strspn(text, " \r")] != '\n';
        status = parse_line(&scratch, text, false, &line);
        h->damaged_lines += status == LK_INVALID && is_whole;
        if (status == LK_OK && line.is_validation && h->scored_step != scored_step) {
            h->scored_step = line.step;
            free(*scored);
            *scored = text;
            text = NULL;
        }
        if (status == LK_OK)
            status = add_line(region, line.is_validation ? &h->validation : &h->train, &line);
    }
    free(text);
    lk_region_free(&(lk_region){.chunks = spares});
    return status == LK_NO_MEMORY ? status : LK_OK;
}

static lk_status read_scores(lk_region *region, const char *text, lk_history *h)
{
    log_line line;
    lk_status status = parse_line(region, text, true, &line);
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

enum { MOST_LEVELS = 3 };

static lk_status add_runs_below(lk_region *region, const char *directory, int levels,
                                lk_names *runs)
{
    lk_names names = {0};
    if (lk_list_directory(region, directory, &names) == LK_NO_MEMORY)
        return LK_NO_MEMORY;
    LK_EACH (name, names.items, names.count) {
        lk_path path;
        if (**name == '.')
            continue;
        LK_TRY(lk_path_join(&path, directory, *name));
        if (has_log(directory, *name))
            LK_TRY(lk_names_add(region, runs, path.text));
        else if (levels > 1)
            LK_TRY(add_runs_below(region, path.text, levels - 1, runs));
    }
    return LK_OK;
}

lk_status lk_find_runs(lk_region *region, const char *directory, lk_names *runs)
{
    int before = runs->count;
    if (!has_log(directory, "."))
        LK_TRY(add_runs_below(region, directory, MOST_LEVELS, runs));
    return runs->count > before ? LK_OK : lk_names_add(region, runs, directory);
}

static lk_status refuse(const char *directory, const char *log, int error)
{
    lk_path parent = lk_path_directory(directory);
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
    lk_scoped_file *file = fopen(path.text, "re");
    if (!file)
        return refuse(directory, path.text, errno);
    char *scored = NULL;
    lk_status status = read_lines(region, file, scored_step, h, &scored);
    if (status == LK_OK && ferror(file))
        status = lk_file_error(LK_INVALID, "read", path.text);
    else if (status == LK_OK && h->damaged_lines && !h->train.lines && !h->validation.lines)
        status = lk_fail(LK_INVALID, "%s is not the log of a run: no line has a step", path.text);
    else if (status == LK_OK && scored)
        status = read_scores(region, scored, h);
    free(scored);
    return status;
}

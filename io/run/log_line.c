/* A line is one object of strings, numbers and arrays of numbers. */
#include "io/run/log_line.h"

#include "io/json/json.h"

#include <math.h>
#include <string.h>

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

static lk_status read_members(lk_region *region, json_t *object, bool with_arrays,
                              lk_log_line *line)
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

lk_status lk_log_line_parse(lk_region *region, const char *text, bool with_arrays,
                            lk_log_line *line)
{
    json_t *object = json_loads(text, 0, NULL);
    const char *split = json_string_value(json_object_get(object, "split"));
    double step = number_or_nan(json_object_get(object, "step"));
    lk_status status = LK_INVALID;
    if (step >= 0 && step <= 0x1p53) {
        *line = (lk_log_line){split && strcmp(split, "validation") == 0, .step = (int64_t)step};
        status = read_members(region, object, with_arrays, line);
    }
    json_decref(object);
    return status;
}

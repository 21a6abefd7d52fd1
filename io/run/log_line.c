/* A line is one object of words, numbers and arrays of numbers. */
#include "io/run/log_line.h"

#include "io/json/scan.h"

#include <math.h>
#include <string.h>

enum { MOST_AXES = sizeof((lk_score){0}.dims) / sizeof(int64_t) };

/* All lists along an axis must be as long as its first. */
static void take_list(lk_scanner *s, int axis, lk_score *score, double **next)
{
    int64_t count = 0;
    for (; lk_scan_has_item(s, "[]", count); count++)
        if (axis + 1 < score->rank)
            take_list(s, axis + 1, score, next);
        else
            *(*next)++ = lk_scan_number(s);
    score->dims[axis] = score->dims[axis] ? score->dims[axis] : count;
    if (count == 0 || count != score->dims[axis])
        lk_scan_fail(s, "lists of one length");
}

static lk_status take_array(lk_region *region, lk_scanner *s, lk_score *score)
{
    double *values = lk_region_alloc(region, strcspn(s->at, "\"}") / 2 + 1, sizeof *values);
    if (!values)
        return LK_NO_MEMORY;
    *score = (lk_score){score->name, NAN, values, "", .rank = 0};
    for (lk_scanner ahead = *s; score->rank < MOST_AXES && lk_scan_sees(&ahead, '['); ahead.at++)
        score->rank++;
    take_list(s, 0, score, &values);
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

static lk_status add_value(lk_region *region, lk_log_line *line, const lk_score *value)
{
    if (line->count > 0 && joins(&line->values[line->count - 1], value))
        return LK_OK;
    if (!(line->values = lk_region_grow(region, line->values, line->count, sizeof *value)))
        return LK_NO_MEMORY;
    line->values[line->count++] = *value;
    return LK_OK;
}

static lk_status take_member(lk_region *region, lk_scanner *s, bool with_arrays, lk_log_line *line)
{
    lk_score member = {.name = lk_scan_key(s)};
    bool is_array = lk_scan_sees(s, '[');
    if (strcmp(member.name, "split") == 0) {
        line->is_validation = strcmp(lk_scan_string(s), "validation") == 0;
    } else if (strcmp(member.name, "step") == 0) {
        double step = lk_scan_number(s);
        line->step = step >= 0 && step <= 0x1p53 ? (int64_t)step : -1;
    } else if (lk_scan_sees(s, '"') || (is_array && !with_arrays)) {
        lk_scan_skip(s);
    } else {
        member.value = is_array ? NAN : lk_scan_number(s);
        LK_TRY(is_array ? take_array(region, s, &member) : LK_OK);
        return add_value(region, line, &member);
    }
    return LK_OK;
}

lk_status lk_log_line_parse(lk_region *region, char *text, bool with_arrays, lk_log_line *line)
{
    lk_scanner s = {.at = text};
    *line = (lk_log_line){.step = -1};
    for (int64_t i = 0; lk_scan_has_item(&s, "{}", i); i++)
        LK_TRY(take_member(region, &s, with_arrays, line));
    return !s.expected && line->step >= 0 ? LK_OK : LK_INVALID;
}

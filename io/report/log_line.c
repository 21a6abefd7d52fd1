/* Only the JSON that a log has: one object of words, numbers and arrays of numbers. libyaml could
 * read it too, but takes many times as long over a million lines. */
#include "io/report/log_line.h"

#include "core/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = sizeof((lk_score){0}.dims) / sizeof(int64_t) };

static bool take(char **at, char wanted)
{
    *at += strspn(*at, " \t\r\n");
    bool is_there = **at == wanted;
    *at += is_there;
    return is_there;
}

/* Undoes, in place, the escapes of ASCII characters, which are all that a log is written with. */
static const char *take_string(char **at)
{
    if (!take(at, '"'))
        return NULL;
    char *start = *at, *to = start;
    for (; **at && **at != '"'; ++*at) {
        char *from = *at;
        if (strncmp(from, "\\u00", 4) == 0 && strspn(from + 4, "01234567") > 0 && from[5]) {
            *to++ = (char)strtol((char[]){from[4], from[5], '\0'}, NULL, 16);
            *at += 5;
        } else {
            *at += *from == '\\' && from[1] && strchr("\"\\/", from[1]);
            *to++ = **at;
        }
    }
    if (!take(at, '"'))
        return NULL;
    *to = '\0';
    return start;
}

/* Any other bare word is NaN: null, and what Python writes for numbers that are not finite. */
static bool take_number(char **at, double *value)
{
    char *start = *at + strspn(*at, " \t");
    *at = start + strcspn(start, " \t,[]{}\"");
    char after = **at;
    **at = '\0';
    *value = lk_parse_real(start, value) ? *value : NAN;
    **at = after;
    return *at > start;
}

/* After its opening bracket. All lists along an axis must be as long as its first. */
static bool take_list(char **at, int axis, lk_score *score, double **next)
{
    int64_t count = 0;
    do {
        if (axis + 1 < score->rank ? !take(at, '[') || !take_list(at, axis + 1, score, next)
                                   : !take_number(at, (*next)++))
            return false;
        count++;
    } while (take(at, ','));
    score->dims[axis] = score->dims[axis] ? score->dims[axis] : count;
    return count == score->dims[axis] && take(at, ']');
}

static lk_status take_array(lk_region *region, char **at, lk_score *score)
{
    size_t length = strcspn(*at, "\"}");
    double *values = lk_region_alloc(region, length / 2 + 1, sizeof *values);
    if (!values)
        return LK_NO_MEMORY;
    *score = (lk_score){score->name, NAN, values, "", .rank = 1};
    for (char *ahead = *at; score->rank < MOST_AXES && take(&ahead, '[');)
        score->rank++;
    return take_list(at, 0, score, &values) ? LK_OK : LK_INVALID;
}

static bool skip_array(char **at)
{
    for (int depth = 1; depth > 0; depth += *(*at)++ == '[' ? 1 : -1)
        if (!*(*at += strcspn(*at, "[]")))
            return false;
    return true;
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

static lk_status take_member(lk_region *region, char **at, bool with_arrays, lk_log_line *line)
{
    lk_score member = {.name = take_string(at)};
    if (!member.name || !take(at, ':'))
        return LK_INVALID;
    const char *word = take_string(at);
    if (word) {
        line->is_validation |= strcmp(member.name, "split") == 0 && strcmp(word, "validation") == 0;
        return LK_OK;
    }
    if (take(at, '[')) {
        if (!with_arrays)
            return skip_array(at) ? LK_OK : LK_INVALID;
        LK_TRY(take_array(region, at, &member));
    } else if (!take_number(at, &member.value)) {
        return LK_INVALID;
    }
    if (strcmp(member.name, "step") != 0)
        return add_value(region, line, &member);
    line->step = member.value >= 0 && member.value <= 0x1p53 ? (int64_t)member.value : -1;
    return LK_OK;
}

lk_status lk_log_line_parse(lk_region *region, char *text, bool with_arrays, lk_log_line *line)
{
    *line = (lk_log_line){.step = -1};
    if (!take(&text, '{'))
        return LK_INVALID;
    do
        LK_TRY(take_member(region, &text, with_arrays, line));
    while (take(&text, ','));
    return take(&text, '}') && line->step >= 0 ? LK_OK : LK_INVALID;
}

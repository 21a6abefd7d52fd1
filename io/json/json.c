#include "io/json/json.h"

#include "core/base/text.h"
#include "io/fs/strings.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ESCAPE_BYTES = sizeof "\\uXXXX" - 1 };

json_t *lk_json_string(const char *text)
{
    if (!text)
        return json_null();
    lk_scoped_region region = {0};
    return json_string(lk_as_utf8(&region, text, "\ufffd"));
}

json_t *lk_json_strings(lk_names strings)
{
    json_t *array = json_array();
    for (int i = 0; i < strings.count; i++)
        array = lk_json_append(array, lk_json_string(strings.items[i]));
    return array;
}

json_t *lk_json_number(double value)
{
    if (fabs(value) < 0x1p63 && value == floor(value))
        return json_integer((json_int_t)value);
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *lk_json_rounded(double value, int digits)
{
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, value);
    return lk_json_number(value == floor(value) ? value : strtod(text, NULL));
}

json_t *lk_json_shape(const int64_t *dims, int rank)
{
    json_t *array = dims ? json_array() : json_null();
    for (int axis = 0; dims && axis < rank; axis++)
        array = lk_json_append(array, json_integer(dims[axis]));
    return array;
}

json_t *lk_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *lk_json_set(json_t *object, const char *key, json_t *value)
{
    json_auto_t *valid_key = lk_json_string(key);
    if (json_object_set_new(object, json_string_value(valid_key), value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* Advances `*values` past the elements that it takes. */
static json_t *nested_arrays(const double **values, const int64_t *dims, int rank)
{
    if (rank == 0)
        return lk_json_number(*(*values)++);
    json_t *array = json_array();
    for (int64_t i = 0; i < dims[0]; i++)
        array = lk_json_append(array, nested_arrays(values, dims + 1, rank - 1));
    return array;
}

json_t *lk_json_set_scores(json_t *object, const lk_score *scores, int count)
{
    lk_scoped_region region = {0};
    LK_EACH (s, scores, count) {
        const double *values = s->array;
        if (!values || *s->suffix)
            object = lk_json_set(object, s->name, lk_json_number(s->value));
        if (values)
            object = lk_json_set(object, lk_region_format(&region, "%s%s", s->name, s->suffix),
                                 nested_arrays(&values, s->dims, s->rank));
    }
    return object;
}

json_t *lk_json_scores(const lk_scores *scores)
{
    if (scores->count == 0)
        return json_null();
    json_t *object = json_pack("{sI}", "examples", (json_int_t)scores->examples);
    return lk_json_set_scores(object, scores->values, scores->count);
}

/* Jansson 2.14 gives every real 17 digits, so that 0.1 would be 0.10000000000000001. */
static char *put_real(char *to, const char *from, size_t length)
{
    double value = 0;
    lk_parse_real(lk_text_format("%.*s", (int)length, from).text, &value);
    return stpcpy(to, lk_real_text(value).text);
}

/* Shortens the reals, and also escapes the controls from DEL on, as the text may reach a terminal.
 */
static void polish(const char *from, char *to)
{
    bool is_quoted = false;
    for (size_t length = 0; *from; from += length) {
        const unsigned char *c = (const unsigned char *)from;
        length = is_quoted ? 0 : strspn(from, "0123456789.e+-");
        if (memchr(from, '.', length)) {
            to = put_real(to, from, length);
        } else if (*c == 0x7F || (*c == 0xC2 && c[1] < 0xA0)) {
            length = *c == 0x7F ? 1 : 2;
            to += snprintf(to, ESCAPE_BYTES + 1, "\\u%04x", c[length - 1]);
        } else if (*c == '\\' && c[1] == 'u') {
            for (length = 0; length < ESCAPE_BYTES; length++)
                *to++ = (char)tolower(c[length]);
        } else {
            is_quoted ^= *c == '"';
            length = lk_imax((int64_t)length, *c == '\\' ? 2 : 1);
            to = mempcpy(to, from, length);
        }
    }
}

lk_status lk_json_format(json_t *value, size_t flags, char **text)
{
    char *dumped = json_dumps(value, flags | JSON_ENCODE_ANY);
    json_decref(value);
    if ((*text = dumped ? lk_alloc(strlen(dumped) + 1, ESCAPE_BYTES) : NULL))
        polish(dumped, *text);
    free(dumped);
    return *text ? LK_OK : lk_fail(LK_NO_MEMORY, "out of memory: cannot write JSON");
}

lk_status lk_json_print(FILE *stream, json_t *value, const char *end)
{
    char *text = NULL;
    LK_TRY(lk_json_format(value, 0, &text));
    fprintf(stream, "%s%s", text, end);
    free(text);
    return LK_OK;
}

void lk_scores_print_json(FILE *stream, const lk_scores *scores)
{
    if (stream && scores)
        lk_json_print(stream, lk_json_scores(scores), "\n");
}

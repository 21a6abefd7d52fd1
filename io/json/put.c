#include "io/json/put.h"

#include "core/base/text.h"
#include "io/fs/strings.h"

#include <math.h>

/* The controls beyond ASCII too, as the text may reach a terminal. A byte that is not UTF-8 becomes
 * the replacement character. */
static void put_escaped(FILE *stream, const char *text)
{
    for (int length = 0; *text; text += lk_imax(length, 1)) {
        const unsigned char *c = (const unsigned char *)text;
        length = lk_utf8_length(text);
        if (length == 0)
            fputs("\\ufffd", stream);
        else if (*c < ' ' || *c == 0x7F || (*c == 0xC2 && c[1] < 0xA0))
            fprintf(stream, "\\u%04x", c[length - 1]);
        else
            fprintf(stream, "%s%.*s", *c == '"' || *c == '\\' ? "\\" : "", length, text);
    }
}

void lk_json_put_text(FILE *stream, const char *before, const char *text)
{
    fprintf(stream, "%s%s", before, text ? "\"" : "null");
    if (text) {
        put_escaped(stream, text);
        fputc('"', stream);
    }
}

void lk_json_put_number(FILE *stream, const char *before, double value)
{
    if (fabs(value) < 0x1p63 && value == floor(value))
        fprintf(stream, "%s%.0f", before, value);
    else
        fprintf(stream, "%s%s", before, isfinite(value) ? lk_real_text(value).text : "null");
}

static void put_key(FILE *stream, const char *name, const char *suffix)
{
    fputs(", \"", stream);
    put_escaped(stream, name);
    fprintf(stream, "%s\": ", suffix);
}

/* Nested lists, or for no axes a number. Returns the end of what it has read. */
static const double *put_array(FILE *stream, const double *values, const int64_t *dims, int rank)
{
    if (rank == 0) {
        lk_json_put_number(stream, "", *values);
        return values + 1;
    }
    fputc('[', stream);
    for (int64_t i = 0; i < dims[0]; i++) {
        fputs(i ? ", " : "", stream);
        values = put_array(stream, values, dims + 1, rank - 1);
    }
    fputc(']', stream);
    return values;
}

void lk_json_put_members(FILE *stream, const lk_score *values, int count)
{
    for (const lk_score *s = values; s < values + count; s++) {
        if (!s->array || *s->suffix) {
            put_key(stream, s->name, "");
            lk_json_put_number(stream, "", s->value);
        }
        if (s->array) {
            put_key(stream, s->name, s->suffix);
            put_array(stream, s->array, s->dims, s->rank);
        }
    }
}

void lk_json_put_scores(FILE *stream, const char *before, const lk_scores *scores)
{
    fprintf(stream, "%s%s", before, scores->count > 0 ? "" : "null");
    if (scores->count > 0) {
        lk_json_put_number(stream, "{\"examples\": ", (double)scores->examples);
        lk_json_put_members(stream, scores->values, scores->count);
        fputc('}', stream);
    }
}

void lk_scores_print_json(FILE *stream, const lk_scores *scores)
{
    if (!stream || !scores)
        return;
    lk_json_put_scores(stream, "", scores);
    fputc('\n', stream);
}

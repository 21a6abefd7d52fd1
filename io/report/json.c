#include "io/report/json.h"

#include "core/text.h"
#include "io/run_log.h"

#include <math.h>

void lk_json_put_text(FILE *stream, const char *before, const char *text)
{
    fprintf(stream, "%s%s", before, text ? "\"" : "null");
    if (text) {
        lk_json_escape(stream, text);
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

void lk_json_put_scores(FILE *stream, const char *before, const lk_scores *scores)
{
    fprintf(stream, "%s%s", before, scores->count > 0 ? "" : "null");
    if (scores->count > 0)
        lk_json_write_scores(stream, scores);
}

#include "io/results/result_csv.h"

#include <inttypes.h>
#include <string.h>

static void put_cell(FILE *stream, const char *text, const char *suffix)
{
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";
    bool is_formula = *text && strchr("=+-@\t\r", *text) && !lk_parse_real(text, &(double){0});
    fprintf(stream, ",%s%s", quote, is_formula ? "'" : ""); /* to a spreadsheet */
    for (; *text; text++)
        fprintf(stream, *text == '"' ? "\"%c" : "%c", *text);
    fprintf(stream, "%s%s", suffix, quote);
}

/* With the fewest digits that give it back in its own type. */
static void put_number(FILE *stream, double value, lk_dtype dtype)
{
    value = dtype == LK_F32 ? lk_shortened((float)value) : value;
    fprintf(stream, ",%s", isnan(value) ? "" : lk_real_text(value).text);
}

int64_t lk_origins_row(const lk_origins *origins, int64_t index)
{
    int64_t low = 0, high = origins->gap_count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (origins->gaps[middle] <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return index + low;
}

void lk_csv_put_header(FILE *stream, const lk_results *r, const lk_origins *origins)
{
    fprintf(stream, "index%s%s%s", origins->gap_count ? ",row" : "",
            origins->files.count ? ",file" : "", r->logits.rows ? ",class,probability" : "");
    LK_EACH (item, r->items, r->count)
        for (int64_t i = 0, size = lk_shape_size(&item->shape); i < size; i++)
            put_cell(stream, item->name, size > 1 ? lk_text_format("_%" PRId64, i).text : "");
    fputc('\n', stream);
}

/* A single logit is that of class 1, beside a zero for class 0. */
static double logit_of(const lk_result *logits, int64_t row, int64_t class)
{
    int64_t size = lk_shape_size(&logits->shape);
    if (size == 1)
        return class ? lk_read_element(logits->rows, logits->dtype, row) : 0;
    return lk_read_element(logits->rows, logits->dtype, row * size + class);
}

static void put_prediction(FILE *stream, const lk_results *r, int64_t row)
{
    int64_t classes = lk_imax(lk_shape_size(&r->logits.shape), 2), best = 0;
    double sum = 0;
    for (int64_t i = 1; i < classes; i++)
        best = logit_of(&r->logits, row, i) > logit_of(&r->logits, row, best) ? i : best;
    for (int64_t i = 0; i < classes; i++)
        sum += exp(logit_of(&r->logits, row, i) - logit_of(&r->logits, row, best));
    lk_text number = lk_real_text((double)best);
    const char *name = best < r->classes.count ? r->classes.items[best] : number.text;
    put_cell(stream, isnan(sum) ? "" : name, "");
    put_number(stream, 1 / sum, r->logits.dtype);
}

void lk_csv_put_example(FILE *stream, const lk_results *r, const lk_origins *origins, int64_t row)
{
    fprintf(stream, "%" PRId64, r->indices[row]);
    if (origins->gap_count)
        fprintf(stream, ",%" PRId64, lk_origins_row(origins, r->indices[row]));
    if (origins->files.count)
        put_cell(stream, origins->files.items[r->indices[row]], "");
    if (r->logits.rows)
        put_prediction(stream, r, row);
    LK_EACH (item, r->items, r->count)
        for (int64_t i = 0, size = lk_shape_size(&item->shape); i < size; i++)
            put_number(stream, lk_read_element(item->rows, item->dtype, row * size + i),
                       item->dtype);
    fputc('\n', stream);
}

#include "io/results/result_csv.h"

#include <inttypes.h>
#include <string.h>

static void put_text(FILE *stream, const char *prefix, const char *text)
{
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";
    fprintf(stream, ",%s%s", quote, prefix);
    for (; *text; text++)
        fprintf(stream, *text == '"' ? "\"%c" : "%c", *text);
    fputs(quote, stream);
}

static void put_cell(FILE *stream, const char *text)
{
    bool is_formula = *text && strchr("=+-@\t\r", *text) && !lk_parse_real(text, &(double){0});
    put_text(stream, is_formula ? "'" : "", text); /* to a spreadsheet */
}

/* With the fewest digits that give it back in its own type. */
static void put_number(FILE *stream, double value, lk_dtype dtype)
{
    value = dtype == LK_F32 ? lk_shortened((float)value) : value;
    fprintf(stream, ",%s", isnan(value) ? "" : lk_real_text(value).text);
}

int64_t lk_origins_row(const lk_origins *origins, int64_t index)
{
    return index + lk_count_below(origins->gaps, origins->gap_count, index + 1);
}

const char *lk_origins_id(const lk_origins *origins, int64_t index)
{
    return origins->ids.items[index + origins->id_shift];
}

static lk_status add_headings(lk_region *region, const lk_result *item, lk_names *names)
{
    int64_t size = lk_shape_size(&item->shape);
    const char *stem = item->headings.count == 1 ? *item->headings.items : item->name;
    if (item->headings.count == size)
        return lk_names_extend(region, names, &item->headings);
    for (int64_t i = 0; i < size; i++) {
        const char *name = size > 1 ? lk_region_format(region, "%s_%" PRId64, stem, i) : stem;
        LK_TRY(name ? lk_names_add(region, names, name) : LK_NO_MEMORY);
    }
    return LK_OK;
}

lk_status lk_csv_put_header(FILE *stream, const lk_results *r, const lk_origins *origins)
{
    lk_scoped_region region = {0};
    lk_names names = {0};
    const char *leading[] = {"index",
                             origins->gap_count ? "row" : NULL,
                             origins->id_column,
                             origins->files.count ? "file" : NULL,
                             r->logits.rows ? "class" : NULL,
                             r->logits.rows ? "probability" : NULL};
    for (int i = 0; i < LK_COUNT(leading); i++)
        if (leading[i])
            LK_TRY(lk_names_add(&region, &names, leading[i]));
    LK_EACH (item, r->items, r->count)
        LK_TRY(add_headings(&region, item, &names));
    LK_TRY(lk_names_make_distinct(&region, &names, &(lk_string_map *){NULL}));
    fputs(*leading, stream);
    for (int i = 1; i < names.count; i++)
        put_cell(stream, names.items[i]);
    fputc('\n', stream);
    return LK_OK;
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
    put_cell(stream, isnan(sum) ? "" : name);
    put_number(stream, 1 / sum, r->logits.dtype);
}

void lk_csv_put_example(FILE *stream, const lk_results *r, const lk_origins *origins, int64_t row)
{
    fprintf(stream, "%" PRId64, r->indices[row]);
    if (origins->gap_count)
        fprintf(stream, ",%" PRId64, lk_origins_row(origins, r->indices[row]));
    if (origins->id_column) /* an apostrophe would keep it from matching the user's table */
        put_text(stream, "", lk_origins_id(origins, r->indices[row]));
    if (origins->files.count)
        put_cell(stream, origins->files.items[r->indices[row]]);
    if (r->logits.rows)
        put_prediction(stream, r, row);
    LK_EACH (item, r->items, r->count)
        for (int64_t i = 0, size = lk_shape_size(&item->shape); i < size; i++)
            put_number(stream, lk_read_element(item->rows, item->dtype, row * size + i),
                       item->dtype);
    fputc('\n', stream);
}

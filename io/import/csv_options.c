#include "io/import/csv_options.h"

#include "io/import/csv_table.h"

#include <string.h>

typedef struct option_list {
    lk_region *region;
    lk_names *recorded;
    lk_status status;
} option_list;

/* `value` may be NULL, which records nothing. */
static void put(option_list *r, const char *key, const char *value)
{
    if (!value || r->status != LK_OK)
        return;
    const char *entry = lk_region_format(r->region, "%s=%s", key, value);
    r->status = entry ? lk_names_add(r->region, r->recorded, entry) : LK_NO_MEMORY;
}

static void put_all(option_list *r, const char *key, const lk_names *values)
{
    LK_EACH (value, values->items, values->count)
        put(r, key, *value);
}

/* The mark that the first file was told to have, or else showed. */
static const char *decimal_of(const csv_table *c)
{
    const csv_file *f = c->files;
    if (c->decimal || f->has_point == f->has_comma)
        return c->im->options->decimal;
    return f->has_point ? "." : ",";
}

/* Columns go by their names here, even those that a flag gave by index. */
lk_status lk_csv_record_options(csv_table *c, lk_names *recorded)
{
    const lk_import_options *o = c->im->options;
    const lk_csv_layout *layout = &c->files->layout;
    option_list r = {&c->im->region, recorded, LK_OK};
    put(&r, "delimiter", layout->delimiter == '\t' ? "tab" : (char[]){layout->delimiter, '\0'});
    put(&r, "decimal", decimal_of(c));
    put(&r, "encoding", o->encoding);
    put(&r, "width", layout->has_header ? NULL : lk_real_text((double)layout->width).text);
    put(&r, "row_names", layout->has_row_names ? "true" : NULL);
    put(&r, "drop_missing", o->drop_missing ? "true" : NULL);
    put(&r, "totals", o->totals);
    put(&r, "id", c->id_column);
    put_all(&r, "skip", &c->skipped_columns);
    put_all(&r, "missing", &o->missing);
    put_all(&r, "not_missing", &o->not_missing);
    put_all(&r, "fill", &c->fills);
    LK_EACH (col, c->columns, c->names.count) {
        put(&r, "column", o->columns.count ? col->name : NULL);
        put(&r, col->is_label ? "label" : "text", col->has_classes ? col->name : NULL);
    }
    return r.status == LK_OK ? lk_names_make_utf8(r.region, recorded) : r.status;
}

static const char *value_of(const char *entry, const char *key)
{
    size_t length = strlen(key);
    return strncmp(entry, key, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

static const char *get(const lk_names *recorded, const char *key)
{
    LK_EACH (entry, recorded->items, recorded->count)
        if (value_of(*entry, key))
            return value_of(*entry, key);
    return NULL;
}

static lk_status get_all(lk_region *region, const lk_names *recorded, const char *key,
                         lk_names *values)
{
    LK_EACH (entry, recorded->items, recorded->count)
        if (value_of(*entry, key))
            LK_TRY(lk_names_add(region, values, value_of(*entry, key)));
    return LK_OK;
}

lk_status lk_import_csv_like(lk_import_options o, lk_names recorded)
{
    lk_scoped_region region = {0};
    const char *delimiter = get(&recorded, "delimiter"), *decimal = get(&recorded, "decimal"),
               *width = get(&recorded, "width");
    lk_csv_template like = {.is_recorded = recorded.count > 0,
                            .by_name = o.columns.count > 0,
                            .has_row_names = get(&recorded, "row_names")};
    if (delimiter)
        like.delimiter = (char)(strcmp(delimiter, "tab") == 0 ? '\t' : *delimiter);
    if (decimal)
        like.decimal = *decimal;
    if (!like.by_name) {
        o.delimiter = delimiter;
        o.header = width && lk_parse_integer(width, &like.width) ? "none" : NULL;
        LK_TRY(get_all(&region, &recorded, "column", &o.columns));
        LK_TRY(get_all(&region, &recorded, "skip", &o.skips));
    }
    o.format = "csv";
    o.encoding = get(&recorded, "encoding");
    o.drop_missing = get(&recorded, "drop_missing");
    o.totals = get(&recorded, "totals");
    o.id = get(&recorded, "id");
    lk_names text = {0};
    LK_TRY(get_all(&region, &recorded, "missing", &o.missing));
    LK_TRY(get_all(&region, &recorded, "not_missing", &o.not_missing));
    LK_TRY(get_all(&region, &recorded, "fill", &o.fills));
    LK_TRY(get_all(&region, &recorded, "label", &o.labels));
    LK_TRY(get_all(&region, &recorded, "text", &text));
    LK_TRY(lk_names_map(&region, &text, &like.text));
    return lk_import_run(&o, &like, lk_import_csv);
}

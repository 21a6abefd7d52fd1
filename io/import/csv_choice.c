/* Chooses the columns, and applies the flags that name them. */
#include "io/import/csv_table.h"

#include <string.h>

static lk_status find_column(const csv_file *file, const char *name, bool by_index, int64_t *index)
{
    int64_t count = file->layout.names.count;
    if ((*index = lk_string_map_get(file->layout.indices, name)) >= 0)
        return LK_OK;
    if (by_index && lk_parse_integer(name, index) && *index >= -count && *index < count) {
        *index += *index < 0 ? count : 0;
        return LK_OK;
    }
    return lk_fail(LK_INVALID, "%s has no column '%s'; %s", file->path, name,
                   lk_names_hint(&file->layout.names, name).text);
}

/* The name of the column that a flag gives. It is NULL if only an earlier import had that column.
 */
static lk_status resolve(const csv_table *c, const char *given, const char **name)
{
    int64_t index = 0;
    lk_status status = find_column(c->files, given, !c->im->like, &index);
    *name = status == LK_OK ? c->files->layout.names.items[index] : NULL;
    return c->im->like ? LK_OK : status;
}

/* Likewise. */
static lk_status find_chosen(csv_table *c, const char *flag, const char *given, csv_column **found)
{
    const char *name = NULL;
    LK_TRY(resolve(c, given, &name));
    int64_t index = name ? lk_string_map_get(c->indices, name) : -1;
    *found = index < 0 ? NULL : &c->columns[index];
    return *found || c->im->like
               ? LK_OK
               : lk_fail(LK_INVALID, "%s %s names none of the chosen columns", flag, given);
}

/* COLUMN=VALUE, or a VALUE for the columns that have no other. */
static lk_status set_fill(csv_table *c, const char *text)
{
    lk_region *region = &c->im->region;
    const char *equals = strrchr(text, '='), *value = equals ? equals + 1 : text;
    csv_column *named = NULL;
    if (equals) {
        const char *name = lk_region_format(region, "%.*s", (int)(equals - text), text);
        LK_TRY(name ? find_chosen(c, "--fill", name, &named) : LK_NO_MEMORY);
        if (!named)
            return LK_OK;
    }
    LK_EACH (col, named ? named : c->columns, named ? 1 : c->names.count)
        if (named || !col->fill) {
            if (lk_csv_is_missing(c, col, value))
                return lk_fail(
                    LK_INVALID, "--fill %s gives a value that counts as missing; choose another%s",
                    text,
                    lk_cell_marks_missing(value, true) ? ", or pass it to --not-missing" : "");
            col->fill = value;
            col->is_numeric = lk_cell_read(value, '.').kind == LK_CELL_NUMBER;
        }
    const char *fill = named ? lk_region_format(region, "%s=%s", named->name, value) : value;
    return fill ? lk_names_add(region, &c->fills, fill) : LK_NO_MEMORY;
}

static lk_status find_left_out(csv_table *c)
{
    const lk_import_options *o = c->im->options;
    LK_EACH (given, o->skips.items, o->skips.count) {
        const char *name = NULL;
        LK_TRY(resolve(c, *given, &name));
        if (name)
            LK_TRY(lk_names_add(&c->im->region, &c->skipped_columns, name));
    }
    if (!o->id)
        return LK_OK;
    LK_TRY(resolve(c, o->id, &c->id_column));
    if (!c->id_column)
        lk_import_warn(c->im, "%s has no column '%s', so its rows have no IDs", c->files->path,
                       o->id);
    return LK_OK;
}

/* The ID is a column of the table too only if --column asks for that. */
static lk_status list_names(csv_table *c)
{
    const lk_names *all = &c->files->layout.names, *listed = &c->im->options->columns;
    const lk_names *wanted = listed->count ? listed : all;
    LK_EACH (given, wanted->items, wanted->count) {
        int64_t index = 0;
        LK_TRY(find_column(c->files, *given, !c->im->like, &index));
        const char *name = all->items[index];
        if (lk_names_find(&c->skipped_columns, name) < 0 && (listed->count || name != c->id_column))
            LK_TRY(lk_names_add(&c->im->region, &c->names, name));
    }
    if (!c->names.count)
        return lk_fail(LK_INVALID, "--skip and --id leave no column of %s", c->files->path);
    return lk_names_map(&c->im->region, &c->names, &c->indices);
}

static int count_kept(const csv_table *c, const csv_file *f)
{
    int count = 0;
    LK_EACH (name, f->layout.names.items, f->layout.names.count)
        count += lk_names_find(&c->skipped_columns, *name) < 0;
    return count;
}

static lk_status locate_columns(csv_table *c, csv_file *f)
{
    if (!c->im->options->columns.count && count_kept(c, f) != count_kept(c, c->files))
        return lk_fail(LK_INVALID, "%s has %d columns, but %s has %d", f->path,
                       f->layout.names.count, c->files->path, c->files->layout.names.count);
    if (!(f->indices = lk_region_alloc(&c->im->region, c->names.count, sizeof *f->indices)))
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < c->names.count; i++) {
        LK_TRY(find_column(f, c->names.items[i], false, &f->indices[i]));
        f->indices[i] += f->layout.has_row_names;
    }
    if (c->id_column)
        LK_TRY(find_column(f, c->id_column, false, &f->id_index));
    f->id_index += f->layout.has_row_names;
    return LK_OK;
}

/* A few rows cannot show what a column holds, so it holds what it did before. */
static void impose_kinds(csv_table *c, const lk_csv_template *like)
{
    LK_EACH (col, c->columns, c->names.count) {
        col->has_classes = col->is_label || lk_string_map_get(like->text, col->name) >= 0;
        col->is_numeric = !col->has_classes;
        col->has_value = true;
    }
}

/* The first file names the columns, and the others may have them in any order. */
lk_status lk_csv_choose_columns(csv_table *c)
{
    const lk_import_options *o = c->im->options;
    LK_TRY(find_left_out(c));
    LK_TRY(list_names(c));
    if (!(c->columns = lk_region_alloc(&c->im->region, c->names.count, sizeof *c->columns)))
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < c->names.count; i++)
        c->columns[i].name = c->names.items[i];
    LK_EACH (given, o->labels.items, o->labels.count) {
        csv_column *label = NULL;
        LK_TRY(find_chosen(c, "--label", *given, &label));
        if (label)
            label->is_label = label->has_classes = true;
    }
    LK_EACH (fill, o->fills.items, o->fills.count)
        LK_TRY(set_fill(c, *fill));
    if (lk_csv_kinds_are_known(c))
        impose_kinds(c, c->im->like);
    LK_EACH (f, c->files, c->im->count)
        LK_TRY(locate_columns(c, f));
    return LK_OK;
}

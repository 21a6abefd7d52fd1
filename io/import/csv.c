/* CSV becomes one dataset of rows and columns, with the columns' names in an attribute. A first
 * pass finds which rows and cells are data, a second what each column holds, and a third writes. */
#include "io/import/csv_table.h"

#include "io/dataset/imported.h"

#include <inttypes.h>
#include <string.h>

/* The file's other numbers may tell what the mark in 1,234 means. Where they do not, a point is a
 * decimal point, unless semicolons suggest a language in which it is not. */
static lk_status resolve_mark(const csv_table *c, int64_t index, lk_csv_cell *cell)
{
    const csv_file *f = c->file;
    bool is_point = cell->ambiguous == '.';
    bool for_decimal = is_point ? f->has_point : f->has_comma,
         against = is_point ? f->has_comma : f->has_point;
    if (!against && (for_decimal || (is_point && f->layout.delimiter != ';')))
        return LK_OK;
    if (!for_decimal && f->has_groups) {
        *cell = lk_cell_read(lk_csv_text(c, index), is_point ? ',' : '.');
        return LK_OK;
    }
    return lk_fail(LK_INVALID,
                   "%s holds '%s', whose '%c' could mark decimals or thousands; name the "
                   "decimal mark with --decimal ',' or --decimal '.'",
                   lk_csv_cell_location(c, index), lk_csv_text(c, index), cell->ambiguous);
}

static lk_status changed(const char *path)
{
    return lk_fail(LK_INVALID, "%s changed while it was read", path);
}

static lk_status read_value(const csv_table *c, int64_t index, lk_csv_cell *cell)
{
    const csv_column *col = &c->columns[index];
    const char *text = lk_csv_text(c, index);
    bool is_missing = lk_csv_is_missing(c, col, text);
    *cell = is_missing || col->has_classes ? lk_cell_read("", 0) : lk_csv_read_cell(c, index);
    if (is_missing || !col->has_classes)
        return cell->ambiguous ? resolve_mark(c, index, cell) : LK_OK;
    cell->integer = lk_string_map_get(col->class_numbers, text);
    cell->value = (double)cell->integer;
    return cell->integer < 0 ? changed(c->file->path) : LK_OK;
}

static lk_status write_row(csv_table *c)
{
    char *row = lk_writer_next(&c->writer);
    if (c->rows-- == 0)
        return changed(c->file->path);
    for (int64_t i = 0; i < c->names.count; i++) {
        lk_csv_cell cell;
        LK_TRY(read_value(c, i, &cell));
        if (c->dtype == LK_F64)
            ((double *)row)[i] = cell.value;
        else
            lk_write_integer(row, c->dtype, i, cell.integer);
    }
    if (c->id_column)
        LK_TRY(lk_names_add(&c->im->region, &c->ids, c->record.cells.items[c->file->id_index]));
    return lk_writer_advance(&c->writer, 1);
}

static lk_status add_dataset(csv_table *c)
{
    lk_row_file *file = c->im->file;
    LK_TRY(lk_import_add(c->im, &c->im->region, NULL, c->dtype, LK_SHAPE(c->rows, c->names.count),
                         &c->writer));
    if (c->files->layout.has_header)
        LK_TRY(lk_row_file_set_strings(file, c->writer.dataset, "columns", &c->names));
    LK_EACH (col, c->columns, c->names.count)
        if (col->has_classes)
            LK_TRY(
                lk_row_file_set_strings(file, c->writer.dataset, col->attribute, &col->numbered));
    lk_names recorded = {0};
    LK_TRY(lk_csv_record_options(c, &recorded));
    LK_TRY(lk_row_file_set_strings(file, c->writer.dataset, LK_IMPORT_OPTIONS, &recorded));
    if (c->im->like)
        LK_TRY(lk_row_file_set_strings(file, c->writer.dataset, LK_STANDS_FOR,
                                       &(lk_names){&c->files->path, 1}));
    return c->skipped_count ? lk_row_file_set_integers(file, c->writer.dataset, LK_SKIPPED_ROWS,
                                                       c->skipped, c->skipped_count)
                            : LK_OK;
}

static lk_status add_ids(csv_table *c)
{
    LK_TRY(lk_row_file_set_strings(c->im->file, c->writer.dataset, LK_ID_COLUMN,
                                   &(lk_names){&c->id_column, 1}));
    return lk_row_file_set_strings(c->im->file, c->writer.dataset, LK_IDS, &c->ids);
}

static void warn_of_dropped_rows(const csv_table *c)
{
    if (c->dropped)
        lk_import_warn(
            c->im, "leaving out %" PRId64 " of %" PRId64 " rows, which lack a value (%s)",
            c->dropped, c->dropped + c->rows, lk_csv_missing_words(&c->dropping_words).text);
    if (c->empty)
        lk_import_warn(c->im, "leaving out %" PRId64 " empty row%s, which --fill would keep",
                       c->empty, c->empty > 1 ? "s" : "");
}

static lk_status convert(csv_table *c)
{
    const char *decimal = c->im->options->decimal;
    if (decimal && strcmp(decimal, ".") != 0 && strcmp(decimal, ",") != 0)
        return lk_fail(LK_INVALID, "--decimal takes '.' or ',', not '%s'", decimal);
    c->decimal = (char)(decimal ? *decimal : 0);
    LK_TRY(lk_import_make_room(c->im, NULL));
    for (int i = 0; i < c->im->count; i++)
        LK_TRY(lk_csv_find_layout(c->im, c->files[i].path = c->im->paths[i], &c->files[i].layout));
    if (c->im->like && c->im->like->delimiter == c->files->layout.delimiter)
        c->decimal = c->im->like->decimal; /* another delimiter suggests another language */
    LK_TRY(lk_csv_choose_columns(c));
    LK_TRY(lk_csv_scan(c));
    LK_TRY(lk_csv_visit_rows(c, lk_csv_classify_row));
    if (c->dropped && !c->rows)
        return lk_fail(LK_INVALID, "every row lacks a value; leave columns out with --skip, "
                                   "or complete some with --fill");
    LK_TRY(lk_csv_finish_columns(c));
    warn_of_dropped_rows(c);
    LK_TRY(add_dataset(c));
    c->is_writing = true;
    LK_TRY(lk_csv_visit_rows(c, write_row));
    if (c->rows)
        return changed(c->files->path);
    return c->id_column ? add_ids(c) : LK_OK;
}

lk_status lk_import_csv(lk_importer *im)
{
    csv_table c = {im, .files = lk_region_alloc(&im->region, im->count, sizeof *c.files)};
    lk_status status = c.files ? convert(&c) : LK_NO_MEMORY;
    lk_csv_free_columns(&c);
    return status;
}

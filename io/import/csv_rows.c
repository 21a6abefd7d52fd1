/* Passes over the rows of the files, and decides which of them are examples. */
#include "io/import/csv_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static lk_status visit_record(csv_table *c, lk_csv_visitor *visit)
{
    const lk_csv_layout *layout = &c->file->layout;
    int64_t cells = c->record.cells.count;
    while (cells > layout->width && !*c->record.cells.items[cells - 1])
        cells--;
    if (c->record.line < layout->first_line ||
        (c->record.is_comment && (cells != layout->width || c->record.cells.items[0][1] == ' ')))
        return LK_OK;
    if (cells != layout->width)
        return lk_fail(LK_INVALID,
                       "%s:%" PRId64 ": this row has %" PRId64
                       " cell%s, but the others have %" PRId64,
                       c->file->path, c->record.line, cells, cells > 1 ? "s" : "", layout->width);
    return visit(c);
}

static lk_status visit_records(csv_table *c, lk_csv_visitor *visit)
{
    enum { CELLS_BETWEEN_REPORTS = 1 << 16 };
    lk_scoped_records *records = NULL;
    LK_TRY(lk_records_open(c->file->path, c->im->options->encoding, c->file->layout.delimiter,
                           &records));
    const lk_stream *stream = lk_records_stream(records);
    for (int64_t cells = 0;; cells %= CELLS_BETWEEN_REPORTS) {
        LK_TRY(lk_records_next(records, &c->record));
        cells += c->record.cells.count;
        if (cells >= CELLS_BETWEEN_REPORTS || !c->record.cells.count)
            LK_TRY(lk_import_progress(c->im, lk_stream_offset(stream), stream->size));
        if (!c->record.cells.count)
            return LK_OK;
        LK_TRY(visit_record(c, visit));
    }
}

/* Each of the three passes is a third of the work. */
static lk_status visit_files(csv_table *c, lk_csv_visitor *visit)
{
    for (c->file = c->files; c->file < c->files + c->im->count; c->file++) {
        lk_import_begin_stage(c->im, 1.0 / 3 / c->im->count);
        LK_TRY(visit_records(c, visit));
    }
    return LK_OK;
}

static lk_status scan_record(csv_table *c)
{
    for (int64_t i = 0; i < c->names.count; i++) {
        csv_column *col = &c->columns[i];
        const char *text = lk_csv_text(c, i);
        if (!col->has_value && !lk_csv_is_missing(c, col, text) &&
            !lk_cell_marks_missing(text, true)) {
            col->has_value = true;
            col->is_numeric = lk_cell_read(text, c->decimal).kind == LK_CELL_NUMBER;
        }
    }
    return c->file->totals ? lk_csv_totals_add(c->file->totals, &c->record, c->decimal) : LK_OK;
}

lk_status lk_csv_scan(csv_table *c)
{
    const char *totals = c->im->options->totals;
    if (totals && strcmp(totals, "skip") != 0 && strcmp(totals, "keep") != 0)
        return lk_fail(LK_INVALID, "--totals takes skip or keep, not '%s'", totals);
    int searched = totals && strcmp(totals, "keep") == 0 ? 0 : c->im->count;
    LK_EACH (file, c->files, searched)
        if (!(file->totals = lk_csv_totals_create(&c->im->region, file->layout.width)))
            return LK_NO_MEMORY;
    LK_TRY(visit_files(c, scan_record));
    LK_EACH (file, c->files, searched)
        LK_TRY(lk_csv_totals_decide(file->totals, c->im, file->path));
    return LK_OK;
}

static lk_status skip_row(csv_table *c)
{
    if (c->is_writing)
        return LK_OK;
    return LK_APPEND(&c->im->region, c->skipped, c->skipped_count, c->rows + c->skipped_count);
}

static lk_status fill_cell(csv_table *c, int64_t index)
{
    csv_column *col = &c->columns[index];
    const char **text = &lk_names_mutable(&c->record.cells)[c->file->indices[index]];
    bool repeats = strcmp(col->fill, "previous") == 0;
    const char *fill = repeats ? col->previous : col->fill;
    if (lk_csv_is_missing(c, col, *text)) {
        col->filled += fill != NULL;
        *text = fill ? fill : *text;
    } else if (repeats) {
        free(col->previous);
        if (!(col->previous = strdup(*text)))
            return lk_fail(LK_NO_MEMORY, "out of memory");
    }
    return LK_OK;
}

static lk_status note_missing_word(csv_table *c, int64_t index, lk_names *words)
{
    enum { MOST_WORDS = 10 };
    const char *text = lk_csv_text(c, index);
    bool is_new = !c->is_writing && words->count < MOST_WORDS &&
                  lk_csv_is_missing(c, &c->columns[index], text) && lk_names_find(words, text) < 0;
    return is_new ? lk_names_add(&c->im->region, words, text) : LK_OK;
}

static lk_status complete_row(csv_table *c)
{
    bool drops = false;
    for (int64_t i = 0; i < c->names.count; i++) {
        csv_column *col = &c->columns[i];
        if (!col->is_numeric && !col->is_label && strcmp(lk_csv_text(c, i), "NA") == 0)
            LK_TRY(lk_csv_count_cell(c, i, &col->possible_codes));
        LK_TRY(note_missing_word(c, i, &col->missing_words));
        if (col->fill)
            LK_TRY(fill_cell(c, i));
        drops |= c->im->options->drop_missing && lk_csv_is_missing(c, col, lk_csv_text(c, i));
        if (drops)
            LK_TRY(note_missing_word(c, i, &c->dropping_words));
    }
    c->dropped += drops;
    return drops ? skip_row(c) : c->visit_row(c);
}

/* In a wider table an empty row mostly sets others apart, but whoever fills cells wants a series to
 * keep its gaps. With one column, it is the only way to write a missing value. */
static lk_status complete_empty_rows(csv_table *c)
{
    const lk_csv_layout *layout = &c->file->layout;
    lk_record next = c->record;
    int64_t count = layout->is_double_spaced ? next.empty_before / 2 : next.empty_before;
    bool are_examples = layout->width == 1 || c->im->options->fills.count;
    if (!count || next.line == layout->first_line)
        return LK_OK;
    c->empty += are_examples ? 0 : count;
    const char **cells = lk_alloc(next.cells.count, sizeof *cells);
    c->record.cells.items = cells;
    lk_status status = cells ? LK_OK : LK_NO_MEMORY;
    for (c->record.line -= count; status == LK_OK && c->record.line < next.line; c->record.line++) {
        LK_EACH (cell, cells, next.cells.count)
            *cell = "";
        status = are_examples ? complete_row(c) : skip_row(c);
    }
    free(cells);
    c->record = next;
    return status;
}

static lk_status complete_record(csv_table *c)
{
    if (c->file->totals && lk_csv_totals_has(c->file->totals, c->record.line))
        return skip_row(c);
    LK_TRY(complete_empty_rows(c));
    return complete_row(c);
}

lk_status lk_csv_visit_rows(csv_table *c, lk_csv_visitor *visit)
{
    LK_EACH (col, c->columns, c->names.count) {
        free(col->previous);
        col->previous = NULL;
    }
    c->visit_row = visit;
    return visit_files(c, complete_record);
}

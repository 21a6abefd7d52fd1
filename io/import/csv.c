/* CSV becomes one dataset of rows and columns, with the columns' names in an attribute. A first
 * pass finds what each column holds, and a second one writes. */
#include "io/import/csv.h"

#include "io/element.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_CLASSES = 1 << 16 };

typedef struct csv_file {
    const char *path;
    lk_csv_layout layout;
    int64_t *places;                       /* of the chosen columns */
    bool has_point, has_comma, has_groups; /* in numbers that leave no doubt */
} csv_file;

/* The cells of some kind in a column, and the first of them. */
typedef struct sighting {
    int64_t count;
    const char *place, *text;
} sighting;

typedef struct column {
    const char *name, *attribute;
    bool is_label, has_classes; /* by the user's word; by that, or by its cells */
    const char *fill;
    char *previous; /* its last value, if that fills it */
    sighting numbers, words, near_numbers, long_integers, respelled;
    int64_t missing, filled;
    void *known; /* a tree of the classes */
    lk_words classes, numbered;
    int64_t *class_numbers;
} column;

typedef struct conversion {
    lk_importer *im;
    csv_file *files, *file;
    column *columns;
    lk_words names;
    lk_record record;
    char decimal;
    int64_t rows, dropped;
    double low, high;
    bool has_reals;
    lk_dtype dtype;
    lk_row_writer writer;
} conversion;

static const char *cell_text(const conversion *c, int64_t index)
{
    return c->record.cells.items[c->file->places[index]];
}

/* A number of --fill has a decimal point, and tells nothing about the file's marks. */
static lk_cell read_cell(const conversion *c, int64_t index)
{
    const char *text = cell_text(c, index);
    if (text != c->columns[index].fill)
        return lk_cell_read(text, c->decimal);
    lk_cell cell = lk_cell_read(text, '.');
    cell.decimal = 0;
    return cell;
}

/* Under --label, None and NA are classes like any other. */
static bool is_missing(const column *col, const char *text)
{
    return !*text || (!col->is_label && lk_cell_read(text, 0).kind == LK_CELL_MISSING);
}

static const char *cell_place(const conversion *c, int64_t index)
{
    const char *place =
        lk_region_format(&c->im->region, "%s:%" PRId64 ": column %" PRId64 " ('%s')", c->file->path,
                         c->record.line, c->file->places[index] + 1, c->columns[index].name);
    return place ? place : c->file->path;
}

static lk_status sight(const conversion *c, int64_t index, sighting *s)
{
    if (s->count++ == 0) {
        s->place = cell_place(c, index);
        s->text = lk_region_format(&c->im->region, "%.100s", cell_text(c, index));
    }
    return s->text ? LK_OK : LK_NO_MEMORY;
}

static int compare_words(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int compare_ignoring_case(const void *a, const void *b)
{
    return strcasecmp(a, b);
}

static lk_status note_class(const conversion *c, int64_t index)
{
    column *col = &c->columns[index];
    int (*compare)(const void *, const void *) =
        col->is_label ? compare_words : compare_ignoring_case;
    const char *text = cell_text(c, index), *const *known = tfind(text, &col->known, compare);
    if (known || col->classes.count > MOST_CLASSES)
        return known && strcmp(*known, text) != 0 ? sight(c, index, &col->respelled) : LK_OK;
    LK_TRY(lk_words_add(&c->im->region, &col->classes, text));
    return tsearch(col->classes.items[col->classes.count - 1], &col->known, compare)
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "out of memory");
}

static lk_status survey_cell(conversion *c, int64_t index)
{
    column *col = &c->columns[index];
    const char *text = cell_text(c, index);
    lk_cell cell = read_cell(c, index);
    if (cell.kind != LK_CELL_NUMBER && is_missing(col, text)) {
        col->missing++;
        return LK_OK;
    }
    if (col->is_label || cell.kind != LK_CELL_NUMBER)
        LK_TRY(note_class(c, index));
    if (cell.kind == LK_CELL_TEXT && !isalpha((unsigned char)*text) && strpbrk(text, "0123456789"))
        LK_TRY(sight(c, index, &col->near_numbers));
    if (col->is_label || cell.kind != LK_CELL_NUMBER)
        return cell.kind == LK_CELL_TEXT ? sight(c, index, &col->words) : LK_OK;
    c->file->has_point |= cell.decimal == '.';
    c->file->has_comma |= cell.decimal == ',';
    c->file->has_groups |= cell.decimal && cell.is_grouped;
    c->has_reals |= !cell.is_integer;
    c->low = fmin(c->low, cell.value);
    c->high = fmax(c->high, cell.value);
    if (cell.is_integer && (__int128_t)cell.value != cell.integer)
        LK_TRY(sight(c, index, &col->long_integers));
    return sight(c, index, &col->numbers);
}

static lk_status survey_row(conversion *c)
{
    for (int64_t i = 0; i < c->names.count; i++)
        LK_TRY(survey_cell(c, i));
    c->rows++;
    return LK_OK;
}

/* The file's other numbers may tell what the mark in 1,234 means. Where they do not, a point is a
 * decimal point, unless semicolons suggest a language in which it is not. */
static lk_status settle_doubt(const conversion *c, int64_t index, lk_cell *cell)
{
    const csv_file *f = c->file;
    bool is_point = cell->doubtful == '.';
    bool for_decimal = is_point ? f->has_point : f->has_comma,
         against = is_point ? f->has_comma : f->has_point;
    if (!against && (for_decimal || (is_point && f->layout.delimiter != ';')))
        return LK_OK;
    if (!for_decimal && f->has_groups) {
        *cell = lk_cell_read(cell_text(c, index), is_point ? ',' : '.');
        return LK_OK;
    }
    return lk_fail(LK_INVALID,
                   "%s holds '%s', whose '%c' could mark decimals or thousands; name the "
                   "decimal mark with --decimal ',' or --decimal '.'",
                   cell_place(c, index), cell_text(c, index), cell->doubtful);
}

static int compare_to_item(const void *word, const void *item)
{
    return strcmp(word, *(const char *const *)item);
}

static lk_status changed(const char *path)
{
    return lk_fail(LK_INVALID, "%s changed while it was read", path);
}

static lk_status read_value(const conversion *c, int64_t index, lk_cell *cell)
{
    const column *col = &c->columns[index];
    const char *text = cell_text(c, index);
    *cell = col->has_classes ? lk_cell_read("", 0) : read_cell(c, index);
    if (!col->has_classes || is_missing(col, text))
        return cell->doubtful ? settle_doubt(c, index, cell) : LK_OK;
    const char **found =
        bsearch(text, col->classes.items, col->classes.count, sizeof *found, compare_to_item);
    if (!found)
        return changed(c->file->path);
    cell->integer = col->class_numbers[found - col->classes.items];
    cell->value = (double)cell->integer;
    return LK_OK;
}

static lk_status write_row(conversion *c)
{
    char *row = lk_writer_next(&c->writer);
    if (c->rows-- == 0)
        return changed(c->file->path);
    for (int64_t i = 0; i < c->names.count; i++) {
        lk_cell cell;
        LK_TRY(read_value(c, i, &cell));
        if (c->dtype == LK_F64)
            ((double *)row)[i] = cell.value;
        else
            lk_write_integer(row, c->dtype, i, cell.integer);
    }
    return lk_writer_advance(&c->writer, 1);
}

static lk_status fill_cell(conversion *c, int64_t index)
{
    column *col = &c->columns[index];
    const char **text = &c->record.cells.items[c->file->places[index]];
    bool repeats = strcmp(col->fill, "previous") == 0;
    const char *fill = repeats ? col->previous : col->fill;
    if (is_missing(col, *text)) {
        col->filled += fill != NULL;
        *text = fill ? fill : *text;
    } else if (repeats) {
        free(col->previous);
        if (!(col->previous = strdup(*text)))
            return lk_fail(LK_NO_MEMORY, "out of memory");
    }
    return LK_OK;
}

static lk_status visit_completed(conversion *c, lk_status (*visit)(conversion *))
{
    bool drops = false;
    for (int64_t i = 0; i < c->names.count; i++) {
        LK_TRY(c->columns[i].fill ? fill_cell(c, i) : LK_OK);
        drops |= c->im->options->drop_missing && is_missing(&c->columns[i], cell_text(c, i));
    }
    c->dropped += drops;
    return drops ? LK_OK : visit(c);
}

static void forget_previous(conversion *c)
{
    LK_EACH (col, c->columns, c->names.count) {
        free(col->previous);
        col->previous = NULL;
    }
}

/* Whoever fills cells wants a series to keep its gaps. */
static lk_status visit_empty_rows(conversion *c, lk_status (*visit)(conversion *))
{
    lk_record next = c->record;
    if (!next.empty_before || !c->im->options->fills.count ||
        next.line == c->file->layout.first_line)
        return LK_OK;
    c->record.cells.items = lk_alloc(next.cells.count, sizeof(const char *));
    lk_status status = c->record.cells.items ? LK_OK : LK_NO_MEMORY;
    for (int64_t row = 0; status == LK_OK && row < next.empty_before; row++) {
        LK_EACH (cell, c->record.cells.items, next.cells.count)
            *cell = "";
        status = visit_completed(c, visit);
    }
    free(c->record.cells.items);
    c->record = next;
    return status;
}

static lk_status visit_record(conversion *c, lk_status (*visit)(conversion *))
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
    LK_TRY(visit_empty_rows(c, visit));
    return visit_completed(c, visit);
}

static lk_status visit_records(conversion *c, lk_records *records, lk_status (*visit)(conversion *))
{
    enum { CELLS_BETWEEN_REPORTS = 1 << 16 };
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

/* Each of the two passes is half of the work. */
static lk_status visit_rows(conversion *c, lk_status (*visit)(conversion *))
{
    for (c->file = c->files; c->file < c->files + c->im->count; c->file++) {
        lk_records *records = NULL;
        lk_import_begin_stage(c->im, 0.5 / c->im->count);
        lk_status status = lk_records_open(c->file->path, c->im->options->encoding,
                                           c->file->layout.delimiter, &records);
        status = status == LK_OK ? visit_records(c, records, visit) : status;
        lk_records_close(records);
        LK_TRY(status);
    }
    forget_previous(c);
    return LK_OK;
}

static lk_status find_column(const csv_file *file, const char *name, bool by_place, int64_t *place)
{
    int64_t width = file->layout.width;
    if (lk_words_choose(&file->layout.names, "column", name, place) == LK_OK)
        return LK_OK;
    if (!by_place || !lk_parse_integer(name, place) || *place < -width || *place >= width)
        return lk_fail(LK_INVALID, "%s %s", file->path, lk_error_message());
    *place += *place < 0 ? width : 0;
    return LK_OK;
}

static lk_status find_chosen(conversion *c, const char *flag, const char *name, column **found)
{
    int64_t place = 0;
    LK_TRY(find_column(c->files, name, true, &place));
    if ((place = lk_words_find(&c->names, c->files->layout.names.items[place])) < 0)
        return lk_fail(LK_INVALID, "%s %s names none of the chosen columns", flag, name);
    *found = &c->columns[place];
    return LK_OK;
}

/* COLUMN=VALUE, or a VALUE for the columns that have no other. */
static lk_status set_fill(conversion *c, const char *text)
{
    const char *equals = strrchr(text, '='), *value = equals ? equals + 1 : text;
    column *named = NULL;
    if (equals) {
        const char *name = lk_region_format(&c->im->region, "%.*s", (int)(equals - text), text);
        LK_TRY(name ? find_chosen(c, "--fill", name, &named) : LK_NO_MEMORY);
    }
    LK_EACH (col, c->columns, c->names.count)
        if (named ? col == named : !col->fill) {
            if (is_missing(col, value))
                return lk_fail(LK_INVALID, "--fill %s gives a value that counts as missing", text);
            col->fill = value;
        }
    return LK_OK;
}

/* The first file names the columns, and the others may have them in any order. */
static lk_status choose_columns(conversion *c)
{
    const lk_import_options *o = c->im->options;
    const lk_words *all = &c->files->layout.names;
    int64_t count = o->columns.count ? o->columns.count : all->count, place = 0;
    if (!(c->columns = lk_region_alloc(&c->im->region, count, sizeof *c->columns)))
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        LK_TRY(find_column(c->files, o->columns.count ? o->columns.items[i] : all->items[i], true,
                           &place));
        LK_TRY(lk_words_add(&c->im->region, &c->names, c->columns[i].name = all->items[place]));
    }
    for (int i = 0; i < o->labels.count; i++) {
        column *label = NULL;
        LK_TRY(find_chosen(c, "--label", o->labels.items[i], &label));
        label->is_label = true;
    }
    for (int i = 0; i < o->fills.count; i++)
        LK_TRY(set_fill(c, o->fills.items[i]));
    for (csv_file *f = c->files; f < c->files + c->im->count; f++) {
        if (!o->columns.count && f->layout.width != count)
            return lk_fail(LK_INVALID, "%s has %" PRId64 " columns, but %s has %" PRId64, f->path,
                           f->layout.width, c->files->path, count);
        if (!(f->places = lk_region_alloc(&c->im->region, count, sizeof *f->places)))
            return LK_NO_MEMORY;
        for (int64_t i = 0; i < count; i++)
            LK_TRY(find_column(f, c->names.items[i], false, &f->places[i]));
    }
    return LK_OK;
}

static lk_status refuse_cell(const column *col, const sighting *s, const char *why)
{
    return lk_fail(LK_INVALID,
                   "%s holds '%s', %s. Mend it, choose other columns with --column, or take this "
                   "one for classes "
                   "with --label %s",
                   s->place, s->text, why, lk_shell_word(col->name).text);
}

static lk_status settle_column(conversion *c, column *col)
{
    if (!col->is_label && col->numbers.count && col->words.count)
        return col->numbers.count >= col->words.count
                   ? refuse_cell(col, &col->words, "which is not a number")
                   : refuse_cell(col, &col->numbers, "a number among words");
    if (!col->is_label && col->near_numbers.count)
        return refuse_cell(col, &col->near_numbers, "which is not a plain number");
    if (col->words.count && col->respelled.count)
        return refuse_cell(col, &col->respelled, "which an earlier row has in other capitals");
    col->has_classes = col->is_label || col->words.count > 0;
    c->has_reals |= col->missing > 0;
    if (col->filled)
        lk_import_notify(c->im, "column '%s': filling in %" PRId64 " of its values", col->name,
                         col->filled);
    if (col->missing)
        lk_import_notify(c->im,
                         "column '%s' lacks %" PRId64 " of its values, which become NaN without "
                         "--fill or --drop-missing",
                         col->name, col->missing);
    if (!col->has_classes)
        return LK_OK;
    if (col->classes.count > MOST_CLASSES)
        return lk_fail(LK_INVALID,
                       "column '%s' has more than %d classes; choose the others with --column",
                       col->name, MOST_CLASSES);
    if (!(col->attribute = lk_region_format(&c->im->region, "classes of %s", col->name)))
        return LK_NO_MEMORY;
    lk_words_sort(&col->classes);
    LK_TRY(lk_import_number_classes(c->im, col->attribute, &col->classes, &col->numbered,
                                    &col->class_numbers));
    c->high = fmax(c->high, (double)col->numbered.count - 1);
    return LK_OK;
}

static lk_status add_dataset(conversion *c)
{
    const column *end = c->columns + c->names.count;
    c->dtype = c->has_reals ? LK_F64 : lk_dtype_of_integers(c->low, c->high);
    for (const column *col = c->columns; c->has_reals && col < end; col++)
        if (col->long_integers.count)
            return refuse_cell(col, &col->long_integers,
                               "which a table with fractions would round");
    LK_TRY(lk_import_add(c->im, &c->im->region, NULL, c->dtype, LK_SHAPE(c->rows, c->names.count),
                         &c->writer));
    if (c->files->layout.has_header)
        LK_TRY(lk_row_file_note(c->im->file, c->writer.dataset, "columns", &c->names));
    for (const column *col = c->columns; col < end; col++)
        LK_TRY(col->has_classes ? lk_row_file_note(c->im->file, c->writer.dataset, col->attribute,
                                                   &col->numbered)
                                : LK_OK);
    return LK_OK;
}

static lk_status convert(conversion *c)
{
    const char *decimal = c->im->options->decimal;
    if (decimal && strcmp(decimal, ".") != 0 && strcmp(decimal, ",") != 0)
        return lk_fail(LK_INVALID, "--decimal takes '.' or ',', not '%s'", decimal);
    c->decimal = (char)(decimal ? *decimal : 0);
    for (int i = 0; i < c->im->count; i++)
        LK_TRY(lk_csv_find_layout(c->im, c->files[i].path = c->im->paths[i], &c->files[i].layout));
    LK_TRY(choose_columns(c));
    LK_TRY(visit_rows(c, survey_row));
    if (c->dropped && !c->rows)
        return lk_fail(LK_INVALID, "every row lacks a value; choose fewer columns with --column, "
                                   "or complete some with --fill");
    if (c->dropped)
        lk_import_notify(c->im, "leaving out %" PRId64 " of %" PRId64 " rows, which lack a value",
                         c->dropped, c->dropped + c->rows);
    for (int64_t i = 0; i < c->names.count; i++)
        LK_TRY(settle_column(c, &c->columns[i]));
    LK_TRY(add_dataset(c));
    LK_TRY(visit_rows(c, write_row));
    return c->rows ? changed(c->files->path) : LK_OK;
}

static void keep(void *word)
{
    (void)word;
}

lk_status lk_import_csv(lk_importer *im)
{
    conversion c = {im, .files = lk_region_alloc(&im->region, im->count, sizeof *c.files)};
    lk_status status = c.files ? convert(&c) : LK_NO_MEMORY;
    forget_previous(&c);
    for (int64_t i = 0; i < c.names.count; i++)
        tdestroy(c.columns[i].known, keep);
    return status;
}

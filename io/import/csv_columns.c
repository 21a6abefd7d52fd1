/* Finds out what each column holds. */
#include "io/import/csv_table.h"

#include "io/dataset/element.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_CLASSES = 1 << 16 };

/* A number of --fill has a decimal point, and tells nothing about the file's marks. */
lk_csv_cell lk_csv_read_cell(const csv_table *c, int64_t index)
{
    const char *text = lk_csv_text(c, index);
    if (text != c->columns[index].fill)
        return lk_cell_read(text, c->decimal);
    lk_csv_cell cell = lk_cell_read(text, '.');
    cell.decimal = 0;
    return cell;
}

/* -999 is also -999.0. */
static bool is_named_as_missing(const csv_table *c, const char *text)
{
    LK_EACH (mark, c->im->options->missing.items, c->im->options->missing.count)
        if (strcmp(*mark, text) == 0 ||
            lk_cell_read(*mark, '.').value == lk_cell_read(text, c->decimal).value)
            return true;
    return false;
}

/* Under --label, NA is a class like any other. */
bool lk_csv_is_missing(const csv_table *c, const csv_column *col, const char *text)
{
    return !*text || is_named_as_missing(c, text) ||
           (!col->is_label && lk_cell_marks_missing(text, col->is_numeric) &&
            lk_names_find(&c->im->options->not_missing, text) < 0);
}

const char *lk_csv_cell_location(const csv_table *c, int64_t index)
{
    const char *location =
        lk_region_format(&c->im->region, "%s:%" PRId64 ": column %" PRId64 " ('%s')", c->file->path,
                         c->record.line, c->file->indices[index] + 1, c->columns[index].name);
    return location ? location : c->file->path;
}

lk_status lk_csv_count_cell(const csv_table *c, int64_t index, occurrences *s)
{
    if (s->count++ == 0) {
        s->location = lk_csv_cell_location(c, index);
        s->text = lk_region_format(&c->im->region, "%.100s", lk_csv_text(c, index));
    }
    return s->text ? LK_OK : LK_NO_MEMORY;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int compare_ignoring_case(const void *a, const void *b)
{
    return strcasecmp(a, b);
}

static lk_status note_class(const csv_table *c, int64_t index)
{
    csv_column *col = &c->columns[index];
    int (*compare)(const void *, const void *) =
        col->has_classes ? compare_strings : compare_ignoring_case;
    const char *text = lk_csv_text(c, index), *const *known = tfind(text, &col->known, compare);
    if (known || col->classes.count > MOST_CLASSES)
        return known && strcmp(*known, text) != 0 ? lk_csv_count_cell(c, index, &col->respelled)
                                                  : LK_OK;
    LK_TRY(lk_names_add(&c->im->region, &col->classes, text));
    return tsearch(col->classes.items[col->classes.count - 1], &col->known, compare)
               ? LK_OK
               : lk_fail(LK_NO_MEMORY, "out of memory");
}

static lk_status classify_cell(csv_table *c, int64_t index)
{
    csv_column *col = &c->columns[index];
    const char *text = lk_csv_text(c, index);
    if (lk_csv_is_missing(c, col, text))
        return lk_csv_count_cell(c, index, &col->missing);
    lk_csv_cell cell = lk_csv_read_cell(c, index);
    if (col->has_classes || cell.kind != LK_CELL_NUMBER)
        LK_TRY(note_class(c, index));
    if (cell.kind == LK_CELL_TEXT && !isalpha((unsigned char)*text) && strpbrk(text, "0123456789"))
        LK_TRY(lk_csv_count_cell(c, index, &col->near_numbers));
    if (col->has_classes || cell.kind != LK_CELL_NUMBER)
        return cell.kind != LK_CELL_NUMBER ? lk_csv_count_cell(c, index, &col->strings) : LK_OK;
    c->file->has_point |= cell.decimal == '.';
    c->file->has_comma |= cell.decimal == ',';
    c->file->has_groups |= cell.decimal && cell.is_grouped;
    c->has_reals |= !cell.is_integer;
    c->low = fmin(c->low, cell.value);
    c->high = fmax(c->high, cell.value);
    if (cell.is_integer && (__int128_t)cell.value != cell.integer)
        LK_TRY(lk_csv_count_cell(c, index, &col->long_integers));
    return lk_csv_count_cell(c, index, &col->numbers);
}

lk_status lk_csv_classify_row(csv_table *c)
{
    for (int64_t i = 0; i < c->names.count; i++)
        LK_TRY(classify_cell(c, i));
    c->rows++;
    return LK_OK;
}

static lk_status refuse_cell(const csv_column *col, const occurrences *s, const char *why)
{
    lk_path name = lk_shell_word(col->name);
    return lk_fail(LK_INVALID,
                   "%s holds '%s', %s. Correct it, leave the column out with --skip %s, keep it as "
                   "the rows' ID with --id %s, or take it for classes with --label %s",
                   s->location, s->text, why, name.text, name.text, name.text);
}

lk_text lk_csv_missing_words(const lk_names *words)
{
    lk_text text = {""};
    LK_EACH (word, words->items, words->count)
        text = lk_text_format("%s%s%s", text.text, *text.text ? ", " : "",
                              **word ? lk_text_format("'%s'", *word).text : "empty cells");
    return text;
}

/* NA is also Namibia, and North America. */
static lk_status check_codes(const csv_table *c, const csv_column *col)
{
    bool are_codes = col->possible_codes.count && col->strings.count &&
                     !is_named_as_missing(c, "NA") && lk_csv_is_missing(c, col, "NA");
    LK_EACH (class, col->classes.items, col->classes.count)
        are_codes &= (col->fill && strcmp(*class, col->fill) == 0) ||
                     (strlen(*class) == 2 && isupper((unsigned char)(*class)[0]) &&
                      isupper((unsigned char)(*class)[1]));
    if (!are_codes)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "%s holds 'NA', which could be a code like '%s', or a missing value; say which "
                   "with --label %s or --missing NA",
                   col->possible_codes.location, col->strings.text, lk_shell_word(col->name).text);
}

static lk_status check_column(const csv_table *c, const csv_column *col)
{
    if (lk_csv_kinds_are_known(c))
        return col->has_classes || !col->strings.count
                   ? LK_OK
                   : lk_fail(LK_INVALID, "%s holds '%s', but the training data has numbers there",
                             col->strings.location, col->strings.text);
    if (!col->is_label && col->numbers.count && col->strings.count)
        return col->numbers.count >= col->strings.count
                   ? refuse_cell(col, &col->strings, "which is not a number")
                   : refuse_cell(col, &col->numbers, "a number among words");
    if (!col->is_label && col->near_numbers.count)
        return refuse_cell(col, &col->near_numbers, "which is not a plain number");
    if (col->strings.count && col->respelled.count)
        return refuse_cell(col, &col->respelled, "which an earlier row has in other capitals");
    return check_codes(c, col);
}

static lk_status finish_column(csv_table *c, csv_column *col)
{
    enum { FEWEST_IDS = 20 };
    lk_path name = lk_shell_word(col->name);
    col->has_classes |= col->strings.count > 0;
    c->has_reals |= col->missing.count > 0;
    if (col->filled)
        lk_import_inform(c->im, "column '%s': filling in %" PRId64 " of its values (%s)", col->name,
                         col->filled, lk_csv_missing_words(&col->missing_words).text);
    if (col->missing.count)
        lk_import_warn(c->im,
                       "column '%s' lacks %" PRId64 " of its values (%s), which become NaN%s. The "
                       "first is '%s' at %s",
                       col->name, col->missing.count,
                       lk_csv_missing_words(&col->missing_words).text,
                       c->im->like ? "" : " without --fill, --drop-missing or --not-missing",
                       col->missing.text, col->missing.location);
    if (!col->has_classes)
        return LK_OK;
    if (col->classes.count > MOST_CLASSES)
        return lk_fail(LK_INVALID,
                       "column '%s' has more than %d classes; leave it out with --skip %s, or keep "
                       "it as the rows' ID with --id %s",
                       col->name, MOST_CLASSES, name.text, name.text);
    if (!col->is_label && !c->im->like && col->classes.count == c->rows && c->rows >= FEWEST_IDS)
        lk_import_warn(c->im,
                       "column '%s' has another class in every row; leave it out with --skip %s, "
                       "or keep it as the rows' ID with --id %s",
                       col->name, name.text, name.text);
    if (!(col->attribute = lk_region_format(&c->im->region, "classes of %s", col->name)))
        return LK_NO_MEMORY;
    lk_names_sort(&col->classes);
    LK_TRY(lk_import_number_classes(c->im, col->attribute, &col->classes, &col->numbered,
                                    &col->class_numbers));
    c->high = fmax(c->high, (double)col->numbered.count - 1);
    return LK_OK;
}

lk_status lk_csv_finish_columns(csv_table *c)
{
    LK_EACH (col, c->columns, c->names.count)
        LK_TRY(check_column(c, col));
    LK_EACH (col, c->columns, c->names.count)
        LK_TRY(finish_column(c, col));
    c->dtype = c->has_reals ? LK_F64 : lk_dtype_of_integers(c->low, c->high);
    LK_EACH (col, c->columns, c->names.count)
        if (c->has_reals && col->long_integers.count)
            return refuse_cell(col, &col->long_integers,
                               "which a table with fractions would round");
    return LK_OK;
}

static void keep(void *word)
{
    (void)word;
}

void lk_csv_free_columns(csv_table *c)
{
    LK_EACH (col, c->columns, c->names.count) {
        free(col->previous);
        tdestroy(col->known, keep);
    }
}

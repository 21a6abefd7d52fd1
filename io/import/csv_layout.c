/* Finds a file's delimiter, its header and the start of its data, from its first records. */
#include "io/import/csv.h"

#include "io/import/csv_options.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SAMPLE_RECORDS = 200, SAMPLE_CELLS = 200000, FEWEST_RECORDS = 20 };

typedef struct sample {
    lk_region *region;
    char delimiter;
    lk_record records[SAMPLE_RECORDS];
    int count;
    int64_t width;  /* that most records have, without columns at the end that are always empty */
    int64_t digits; /* in cells that are numbers, which a wrong delimiter spoils */
    bool *is_numeric;
} sample;

static bool is_kind(const lk_record *record, int64_t column, unsigned kind)
{
    return column < record->cells.count &&
           lk_cell_read(record->cells.items[column], 0).kind == kind;
}

static int64_t count_used(const lk_record *record)
{
    int64_t used = record->cells.count;
    while (used > 0 && !*record->cells.items[used - 1])
        used--;
    return used;
}

static lk_status keep_record(sample *s, lk_record record)
{
    lk_record *kept = &s->records[s->count++];
    *kept = record;
    kept->cells = (lk_names){0};
    for (int64_t i = 0; i < record.cells.count; i++) {
        const char *text = record.cells.items[i];
        if (i == 0 && record.is_comment && (!text[1] ? s->delimiter == ' ' : text[1] == ' '))
            text += 1 + strspn(text + 1, " "); /* NumPy writes its header as a comment */
        if (*text || s->delimiter != ' ')
            LK_TRY(lk_names_add(s->region, &kept->cells, text));
    }
    return LK_OK;
}

/* The later half of the records is most likely to be data. */
static lk_status measure(sample *s)
{
    int most_alike = 0;
    int64_t most_used = 0;
    for (const lk_record *a = s->records; a < s->records + s->count; a++) {
        int alike = 0;
        for (const lk_record *b = s->records; b < s->records + s->count; b++)
            alike += b->cells.count == a->cells.count && !b->is_comment;
        s->width = alike >= most_alike ? a->cells.count : s->width;
        most_alike = (int)lk_imax(most_alike, alike);
        most_used = lk_imax(most_used, count_used(a));
    }
    s->width = lk_imin(s->width, most_used);
    if (!(s->is_numeric = lk_region_alloc(s->region, s->width, sizeof(bool))))
        return LK_NO_MEMORY;
    for (const lk_record *r = s->records + s->count / 2; r < s->records + s->count; r++)
        for (int64_t column = 0; column < s->width; column++)
            if (is_kind(r, column, LK_CELL_NUMBER)) {
                s->is_numeric[column] = true;
                for (const char *c = r->cells.items[column]; *c; c++)
                    s->digits += isdigit((unsigned char)*c) != 0;
            }
    return LK_OK;
}

static lk_status take_sample(const lk_importer *im, const char *path, char delimiter, sample *s)
{
    lk_scoped_records *records = NULL;
    lk_record record = {0};
    lk_region_free(s->region);
    *s = (sample){s->region, .delimiter = delimiter};
    LK_TRY(lk_records_open(path, im->options->encoding, delimiter, &records));
    for (int64_t cells = 0;
         s->count < SAMPLE_RECORDS && (cells < SAMPLE_CELLS || s->count < FEWEST_RECORDS);
         cells += record.cells.count) {
        LK_TRY(lk_records_next(records, &record));
        if (!record.cells.count)
            break;
        LK_TRY(keep_record(s, record));
    }
    return s->count ? measure(s) : lk_fail(LK_INVALID, "%s is empty", path);
}

/* Of delimiters that make equally much of a file into numbers, the rarer in other roles wins. */
static lk_status sample_with_best_delimiter(const lk_importer *im, const char *path, sample *s)
{
    const char *given = im->options->delimiter;
    if (given && strcmp(given, "tab") != 0 && (strlen(given) != 1 || strchr("\"\n", *given)))
        return lk_fail(LK_INVALID, "--delimiter takes one character or `tab`, not '%s'", given);
    if (given)
        return take_sample(im, path, (char)(given[1] ? '\t' : *given), s);
    char best = 0;
    int64_t most_digits = -1;
    for (const char *delimiter = "\t;|,"; *delimiter; delimiter++)
        if (take_sample(im, path, *delimiter, s) == LK_OK && s->width > 1 &&
            s->digits > most_digits) {
            best = *delimiter;
            most_digits = s->digits;
        }
    most_digits = lk_imax(most_digits, s->digits);
    if (take_sample(im, path, ' ', s) == LK_OK && s->width > 1 && s->digits > most_digits &&
        (!best || best == '\t' || !most_digits))
        return LK_OK;
    return take_sample(im, path, (char)(best ? best : ','), s);
}

static bool is_full(const sample *s, const lk_record *record)
{
    return record->cells.count >= s->width && count_used(record) <= s->width &&
           (s->width == 1 || count_used(record) > 1 || is_kind(record, 0, LK_CELL_NUMBER));
}

/* How many strings a record has if any of them is where numbers belong, and otherwise 0. */
static int64_t count_names(const sample *s, const lk_record *record)
{
    int64_t strings = 0, misplaced = 0;
    for (int64_t column = 0; column < s->width; column++) {
        strings += is_kind(record, column, LK_CELL_TEXT);
        misplaced += s->is_numeric[column] && is_kind(record, column, LK_CELL_TEXT);
    }
    return misplaced ? strings : 0;
}

static bool has_numbers(const sample *s, const lk_record *record)
{
    bool any_numeric = false, any_number = false;
    for (int64_t column = 0; column < s->width; column++) {
        any_numeric |= s->is_numeric[column];
        any_number |=
            is_kind(record, column, LK_CELL_NUMBER) || is_kind(record, column, LK_CELL_MISSING);
    }
    return any_number || !any_numeric;
}

static bool recurs(const sample *s, const lk_record *record, int64_t column)
{
    for (const lk_record *later = record + 1; later < s->records + s->count; later++)
        if (column < later->cells.count &&
            strcmp(later->cells.items[column], record->cells.items[column]) == 0)
            return true;
    return false;
}

typedef struct cell_counts {
    int64_t numbers, strings, recurring,
        indices; /* `indices` counts cells that hold their own index */
} cell_counts;

static cell_counts count_cells(const sample *s, const lk_record *record)
{
    cell_counts l = {0};
    int64_t unnamed = !*record->cells.items[0]; /* pandas' index */
    for (int64_t column = 0; column < s->width; column++) {
        bool is_string = is_kind(record, column, LK_CELL_TEXT);
        l.numbers += is_kind(record, column, LK_CELL_NUMBER);
        l.strings += is_string;
        l.recurring += is_string && recurs(s, record, column);
        l.indices += column < unnamed || strcmp(record->cells.items[column],
                                                lk_real_text((double)(column - unnamed)).text) == 0;
    }
    return l;
}

static double number_at(const lk_record *record, int64_t column)
{
    return column < record->cells.count ? lk_cell_read(record->cells.items[column], 0).value : NAN;
}

/* How the numbers of one record follow each other. */
typedef struct progression {
    int64_t count;
    double first, step; /* NaN unless all steps are equal */
    bool rises, falls, is_whole;
} progression;

static progression follow(const sample *s, const lk_record *record)
{
    progression p = {.rises = true, .falls = true, .is_whole = true};
    double last = NAN;
    for (int64_t column = 0; column < s->width; column++) {
        double value = number_at(record, column), step = value - last;
        if (isnan(value))
            continue;
        p.first = p.count == 0 ? value : p.first;
        p.step = p.count <= 1 || fabs(step - p.step) <= 1e-6 * fabs(step) ? step : NAN;
        p.rises &= p.count == 0 || step > 0;
        p.falls &= p.count == 0 || step < 0;
        p.is_whole &= value == floor(value);
        p.count++;
        last = value;
    }
    return p;
}

/* Whether each of its numbers is far outside the range of those below it. */
static bool is_outlier(const sample *s, const lk_record *record)
{
    for (int64_t column = 0; column < s->width; column++) {
        double value = number_at(record, column), low = INFINITY, high = -INFINITY;
        for (const lk_record *r = record + 1; r < s->records + s->count; r++) {
            low = fmin(low, number_at(r, column));
            high = fmax(high, number_at(r, column));
        }
        if (value >= low - 2 * (high - low) && value <= high + 2 * (high - low))
            return false;
    }
    return true;
}

/* Wavelengths, years and station numbers name columns, and are unlike the rows below them. The
 * counts keep it unlikely that a row of data looks so by chance. */
static bool could_be_numeric_header(const sample *s, const lk_record *record)
{
    progression p = follow(s, record);
    int64_t rows = s->records + s->count - record - 1, whole = 0, ordered = 0, even = 0;
    for (const lk_record *r = record + 1; r <= record + rows; r++) {
        progression below = follow(s, r);
        whole += below.is_whole;
        ordered += (p.rises && below.rises) || (p.falls && below.falls);
        even += below.step == p.step;
    }
    if (rows == 0 || p.count < 2)
        return false;
    if (record->starts_quoted && !record[1].starts_quoted && !isnan(number_at(record, 0)))
        return true;
    bool is_ordered = p.rises || p.falls, are_years = p.step == 1 && p.first >= 1000;
    if (is_ordered &&
        ((p.count >= 3 && p.is_whole && !whole) || (p.count >= 7 && 10 * ordered < rows) ||
         (!isnan(p.step) && !even && (are_years || (p.count >= 4 && rows >= 3)))))
        return true;
    return rows >= 3 && (is_ordered || (p.is_whole && p.count >= 3 && p.step != 0)) &&
           is_outlier(s, record);
}

/* R's write.table puts a name or a number before each row, and nothing above those. */
static bool could_have_row_names(const sample *s, const lk_record *first)
{
    if (first == s->records || first == s->records + s->count || first[-1].is_comment ||
        first[-1].cells.count != s->width - 1 || count_used(first - 1) != s->width - 1)
        return false;
    if (s->width == 2 && s->delimiter != ' ' && !first->starts_quoted && number_at(first, 0) != 1)
        return false; /* any title is one cell short */
    for (const lk_record *r = first; r < s->records + s->count; r++) {
        lk_csv_cell name = lk_cell_read(*r->cells.items, 0);
        if (recurs(s, r, 0) ||
            (!r->starts_quoted && name.kind == LK_CELL_NUMBER && !name.is_integer))
            return false;
    }
    return true;
}

static lk_status refuse_short_header(const sample *s, const char *path, const lk_record *record,
                                     bool has_row_names)
{
    lk_set_message("%s:%" PRId64 ": this line could be a title, or a header that does not fit the "
                   "rows; skip it with --header none, or give it their %" PRId64 " cells",
                   path, record->line, s->width);
    if (has_row_names)
        lk_set_message("%s. If each row begins with its name, as in R, give --header %" PRId64,
                       lk_error_message(), record->line);
    return LK_INVALID;
}

static lk_status refuse_ambiguous(const char *path, const lk_record *record, const char *why)
{
    return lk_fail(LK_INVALID,
                   "%s:%" PRId64 ": this line %s; say which with --header %" PRId64
                   " or --header none",
                   path, record->line, why, record->line);
}

/* `first` is the first record that could be data. */
static lk_status find_header(const sample *s, const char *path, const lk_record *first,
                             const lk_record **header)
{
    bool has_row_names = could_have_row_names(s, first);
    if (has_row_names && first->starts_quoted && first[-1].starts_quoted &&
        (s->width > 2 || s->delimiter == ' ')) { /* else it may be a title that needed its quotes */
        *header = first - 1;
        return LK_OK;
    }
    for (const lk_record *r = s->records; r < first; r++) {
        if (!is_full(s, r) || !count_names(s, r))
            continue;
        if (*header && s->width == 1)
            return lk_fail(LK_INVALID,
                           "%s:%" PRId64
                           ": column 1 holds '%s', which could be a header or a bad number; "
                           "name the header's line with --header",
                           path, r->line, *r->cells.items);
        *header = !*header || count_names(s, r) > count_names(s, *header) || (*header)->is_comment
                      ? r
                      : *header;
    }
    if (*header && count_cells(s, *header).numbers)
        return refuse_ambiguous(
            path, *header, "could be a header with numbers for names, or data with a bad cell");
    if (*header || first == s->records + s->count)
        return LK_OK;
    if (first > s->records && !first[-1].is_comment && s->delimiter == ',' && s->width == 2 &&
        first[-1].cells.count == 1 && !strchr(first->cells.items[1], '.'))
        return lk_fail(LK_INVALID,
                       "%s:%" PRId64
                       ": this line could be a title above two columns, or the header of one with "
                       "decimal commas; say which with --header none or --delimiter ';'",
                       path, first[-1].line);
    if (has_row_names)
        return refuse_short_header(s, path, first - 1, true);
    if (first > s->records && !first[-1].is_comment && count_used(first - 1) > 1 &&
        s->delimiter != ' ')
        return is_full(s, first - 1)
                   ? refuse_ambiguous(path, first - 1, "could be a title, or a header")
                   : refuse_short_header(s, path, first - 1, false);
    cell_counts l = count_cells(s, first);
    if (l.indices == s->width && s->width > 1)
        return refuse_ambiguous(path, first, "could be data, or a header that numbers the columns");
    if ((l.strings && !l.recurring && l.numbers) ||
        (!l.recurring && could_be_numeric_header(s, first)))
        return refuse_ambiguous(path, first, "could be data, or a header with numbers for names");
    *header = l.strings && !l.recurring ? first : NULL;
    return LK_OK;
}

static lk_status find_given_header(const sample *s, const char *path, const char *given,
                                   const lk_record **header)
{
    int64_t line = 0;
    if (strcmp(given, "none") == 0)
        return LK_OK;
    if (!lk_parse_integer(given, &line))
        return lk_fail(LK_INVALID, "--header takes a line's number or `none`, not '%s'", given);
    for (*header = s->records; *header < s->records + s->count; ++*header)
        if ((*header)->line == line && (*header)->cells.count >= lk_imax(s->width - 1, 1) &&
            count_used(*header) <= s->width)
            return LK_OK;
    return lk_fail(LK_INVALID,
                   "%s:%s: this line does not have the %" PRId64 " cells of the rows below it",
                   path, given, s->width);
}

/* Python's csv module writes such files on Windows. */
static bool is_double_spaced(const sample *s)
{
    bool is = s->width == 1 && s->count > 2;
    for (int i = 1; i < s->count; i++)
        is &= s->records[i].empty_before > 0;
    return is;
}

/* `given` is as for --header, or NULL. */
static lk_status lay_out(lk_importer *im, const char *path, const sample *s, const char *given,
                         lk_csv_layout *layout)
{
    const lk_record *first = s->records, *end = s->records + s->count, *header = NULL;
    while (first < end && (first->is_comment || !is_full(s, first) || count_names(s, first) ||
                           !has_numbers(s, first)))
        first++;
    LK_TRY(given ? find_given_header(s, path, given, &header)
                 : find_header(s, path, first, &header));
    for (const lk_record *r = s->records; !header && !given && r < first; r++)
        if (!r->is_comment &&
            isdigit((unsigned char)r->cells.items[0][strspn(*r->cells.items, "+-.")]))
            first = r; /* it is no title, so what is wrong with it will be said */
    if (header ? header + 1 == end : first == end)
        return lk_fail(LK_INVALID, "%s has no rows of data", path);
    int64_t top = header ? header->line : first->line;
    if (top > s->records->line)
        lk_import_warn(im, "%s: skipping what stands above line %" PRId64, path, top);
    *layout = (lk_csv_layout){s->delimiter,
                              s->width,
                              header ? top + 1 : top,
                              .has_header = header,
                              .has_row_names = header && header->cells.count < s->width,
                              .is_double_spaced = is_double_spaced(s)};
    for (int64_t column = 0; column < layout->width - layout->has_row_names; column++) {
        const char *name = header ? header->cells.items[column] : "";
        LK_TRY(lk_names_add(&im->region, &layout->names,
                            *name ? name : lk_real_text((double)column).text));
    }
    return lk_names_make_distinct(&im->region, &layout->names, &layout->indices);
}

/* Where the columns' names are known, the right delimiter and line are those that show most. */
static lk_status lay_out_by_names(lk_importer *im, const char *path, sample *s,
                                  lk_csv_layout *layout)
{
    const lk_names *names = &im->options->columns;
    const char delimiters[] = {im->like->delimiter, ',', ';', '\t', '|', ' '};
    lk_string_map *wanted = NULL;
    int64_t most = 0, line = 0;
    char best = ',';
    LK_TRY(lk_names_map(&im->region, names, &wanted));
    LK_EACH (delimiter, &delimiters[0], LK_COUNT(delimiters)) {
        if (!*delimiter || most >= names->count || take_sample(im, path, *delimiter, s) != LK_OK)
            continue;
        for (const lk_record *r = s->records; r < s->records + s->count; r++) {
            int64_t found = 0;
            LK_EACH (cell, r->cells.items, r->cells.count)
                found += lk_string_map_get(wanted, *cell) >= 0;
            if (found > most)
                most = found, line = r->line, best = *delimiter;
        }
    }
    LK_TRY(take_sample(im, path, best, s));
    if (!most)
        return lk_fail(LK_INVALID, "%s has no header with the columns that the model takes: %s",
                       path, lk_names_text(names).text);
    LK_TRY(lay_out(im, path, s, lk_real_text((double)line).text, layout));
    if (layout->has_row_names && !im->like->has_row_names)
        return lk_fail(LK_INVALID, "%s:%" PRId64 ": the header has a cell fewer than the rows",
                       path, line);
    return LK_OK;
}

lk_status lk_csv_find_layout(lk_importer *im, const char *path, lk_csv_layout *layout)
{
    lk_scoped_region region = {0};
    sample s = {.region = &region};
    if (im->like && im->like->by_name)
        return lay_out_by_names(im, path, &s, layout);
    LK_TRY(sample_with_best_delimiter(im, path, &s));
    if (im->like && im->like->width && im->like->width != s.width)
        return lk_fail(LK_INVALID,
                       "%s has %" PRId64 " columns, but needs the %" PRId64
                       " of the training data, which had no header to find them by",
                       path, s.width, im->like->width);
    return lay_out(im, path, &s, im->options->header, layout);
}

/* Finds rows of totals by their labels and by their arithmetic. Only a labelled sum at the end of a
 * file is certain to be no example. */
#include "io/import/csv.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef enum label_kind { NO_LABEL, MENTIONS_TOTAL, IS_TOTAL } label_kind;

/* Of one column, over some of the rows. */
typedef struct sum {
    double total, largest;
    int64_t terms; /* that are not zero */
} sum;

typedef struct candidate {
    int64_t line; /* first, to search by */
    label_kind label;
    bool sums_group, sums_all, is_skipped;
} candidate;

struct lk_csv_totals {
    lk_region *region;
    int64_t width;
    double *values, *first, *heading; /* this row, the first one, and the last candidate */
    sum *all, *group, *after_first;   /* a group ends at each candidate */
    candidate *candidates;
    int64_t count, trailing; /* the latter have no other row below them */
    int64_t rows, first_line, last_line;
    bool last_sums_all;
};

lk_csv_totals *lk_csv_totals_create(lk_region *region, int64_t width)
{
    double *values = lk_region_alloc(region, 3 * width, sizeof *values);
    sum *sums = lk_region_alloc(region, 3 * width, sizeof *sums);
    if (!values || !sums)
        return NULL;
    lk_csv_totals t = {region,
                       width,
                       values,
                       values + width,
                       values + 2 * width,
                       sums,
                       sums + width,
                       .after_first = sums + 2 * width};
    return lk_region_copy(region, &t, 1, sizeof t);
}

static bool is_among(const char *word, size_t length, const char *const *words)
{
    while (*words && (strncasecmp(word, *words, length) != 0 || (*words)[length]))
        words++;
    return *words;
}

static label_kind read_label(const char *text, bool follows_total)
{
    enum { LONGEST_LABEL = 60 };
    static const char *const totals[] = {
        "total",          "totals",    "subtotal",   "sum",   "sums",    "all",
        "overall",        "mean",      "average",    "avg",   "summe",   "gesamt",
        "gesamtergebnis", "insgesamt", "mittelwert", "somme", "moyenne", "totale",
        "totaal",         "suma",      "summa",      "Итого", "合计",    "总计",
        "合計",           NULL};
    static const char *const prefixes[] = {"grand", "sub", NULL};
    static const char *const statistics[] = {"min",   "minimum", "max",   "maximum", "median",
                                             "count", "std",     "stdev", "sd",      NULL};
    static const char separators[] = " :-_.()*";
    bool has_total = false, has_other = false;
    if (strnlen(text, LONGEST_LABEL) == LONGEST_LABEL)
        return NO_LABEL;
    for (size_t length = 0; *(text += strspn(text, separators)); text += length) {
        length = strcspn(text, separators);
        if (is_among(text, length, totals) || (follows_total && is_among(text, length, statistics)))
            has_total = true;
        else
            has_other |= !is_among(text, length, prefixes);
    }
    return !has_total ? NO_LABEL : has_other ? MENTIONS_TOTAL : IS_TOTAL;
}

/* A row without a clear label needs more evidence, since small numbers add up by chance. */
static bool adds_up(const lk_csv_totals *t, const double *row, const sum *sums, label_kind label)
{
    static const int fewest_terms[] = {[NO_LABEL] = 3, [MENTIONS_TOTAL] = 2, [IS_TOTAL] = 1};
    int64_t numbers = 0, matches = 0;
    for (int64_t i = 0; i < t->width; i++) {
        const sum *s = &sums[i];
        numbers += !isnan(row[i]);
        if (s->terms < fewest_terms[label] || (label != IS_TOTAL && !(fabs(row[i]) > s->largest)))
            continue;
        bool is_exact = label != IS_TOTAL && s->total == floor(s->total);
        double rounding = is_exact ? 0 : 1e-3 * fabs(s->total); /* of what a spreadsheet shows */
        if (!(fabs(row[i] - s->total) <= rounding))
            continue;
        if (label == IS_TOTAL && s->terms > 1)
            return true;
        matches++;
    }
    return matches > 0 && 2 * matches >= numbers;
}

static void accumulate(const lk_csv_totals *t, sum *sums)
{
    for (int64_t i = 0; i < t->width; i++) {
        double size = fabs(t->values[i]);
        if (size > 0) {
            sums[i].total += t->values[i];
            sums[i].largest = size > sums[i].largest ? size : sums[i].largest;
            sums[i].terms++;
        }
    }
}

/* Some tables put each total above its rows. */
static void end_group(lk_csv_totals *t)
{
    if (t->count && !t->trailing) {
        candidate *above = &t->candidates[t->count - 1];
        above->sums_group |= adds_up(t, t->heading, t->group, above->label);
    }
    memset(t->group, 0, t->width * sizeof *t->group);
}

static lk_status add_candidate(lk_csv_totals *t, candidate new)
{
    end_group(t);
    memcpy(t->heading, t->values, t->width * sizeof *t->values);
    t->trailing++;
    return LK_APPEND(t->region, t->candidates, t->count, new);
}

lk_status lk_csv_totals_add(lk_csv_totals *t, const lk_record *record, char decimal)
{
    candidate new = {.line = record->line};
    bool has_numbers = false;
    for (int64_t i = 0; i < t->width; i++) {
        lk_csv_cell cell = lk_cell_read(record->cells.items[i], decimal);
        t->values[i] = cell.value;
        has_numbers |= cell.kind == LK_CELL_NUMBER;
        if (cell.kind == LK_CELL_TEXT)
            new.label = lk_imax(new.label, read_label(record->cells.items[i], t->trailing > 0));
    }
    new.sums_all = adds_up(t, t->values, t->all, new.label);
    new.sums_group = new.label != NO_LABEL &&adds_up(t, t->values, t->group, new.label);
    if (has_numbers && new.label != NO_LABEL &&
        (new.label == IS_TOTAL || new.sums_all || new.sums_group))
        return add_candidate(t, new);
    if (t->rows++ == 0) {
        memcpy(t->first, t->values, t->width * sizeof *t->values);
        t->first_line = record->line;
    } else {
        accumulate(t, t->after_first);
    }
    accumulate(t, t->all);
    accumulate(t, t->group);
    t->trailing = 0;
    t->last_line = record->line;
    t->last_sums_all = new.sums_all;
    return LK_OK;
}

typedef struct decision {
    const lk_importer *im;
    const char *path;
    int64_t skipped, first_line;
} decision;

static lk_status skip(decision *d, int64_t line, bool is_certain)
{
    if (!is_certain && !d->im->options->totals)
        return lk_fail(LK_INVALID,
                       "%s:%" PRId64 ": this row could be an example, or the totals of other rows; "
                       "say which with --totals keep or --totals skip",
                       d->path, line);
    d->first_line = d->skipped++ ? lk_imin(d->first_line, line) : line;
    return LK_OK;
}

/* A label that recurs among the rows, and mostly without their sums, is a class like any other. */
static lk_status skip_labeled(lk_csv_totals *t, decision *d)
{
    int64_t inner = t->count - t->trailing, inner_sums = 0;
    LK_EACH (c, t->candidates, inner)
        inner_sums += c->sums_group || c->sums_all;
    bool is_class = inner > 0 && 2 * inner_sums <= inner;
    for (int64_t i = 0; i < t->count; i++) {
        candidate *c = &t->candidates[i];
        bool is_last = i >= inner, is_certain = is_last && c->sums_all && !inner && t->rows > 1;
        c->is_skipped = (t->rows > 1 && !is_class) || (is_last && c->sums_all);
        if (c->is_skipped)
            LK_TRY(skip(d, c->line, is_certain));
    }
    return LK_OK;
}

lk_status lk_csv_totals_decide(lk_csv_totals *t, const lk_importer *im, const char *path)
{
    decision d = {.im = im, .path = path};
    end_group(t);
    t->first_line = adds_up(t, t->first, t->after_first, NO_LABEL) ? t->first_line : 0;
    t->last_line = t->last_sums_all ? t->last_line : 0;
    if (t->first_line)
        LK_TRY(skip(&d, t->first_line, false));
    LK_TRY(skip_labeled(t, &d));
    if (t->last_line)
        LK_TRY(skip(&d, t->last_line, false));
    if (d.skipped)
        lk_import_warn(im, "%s: leaving out %" PRId64 " row%s of totals, from line %" PRId64, path,
                       d.skipped, d.skipped > 1 ? "s" : "", d.first_line);
    return LK_OK;
}

bool lk_csv_totals_has(const lk_csv_totals *t, int64_t line)
{
    const candidate *found =
        t->count ? bsearch(&line, t->candidates, t->count, sizeof *found, lk_compare_integers)
                 : NULL;
    return found ? found->is_skipped : line == t->first_line || line == t->last_line;
}

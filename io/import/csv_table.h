/* The state of one CSV import, which its passes over the rows share. */
#ifndef LK_IO_IMPORT_CSV_TABLE_H
#define LK_IO_IMPORT_CSV_TABLE_H

#include "io/import/csv.h"
#include "io/import/csv_options.h"

typedef struct csv_file {
    const char *path;
    lk_csv_layout layout;
    int64_t *indices; /* of the chosen columns */
    int64_t id_index;
    bool has_point, has_comma, has_groups; /* in numbers that are unambiguous */
    lk_csv_totals *totals;
} csv_file;

/* The cells of some kind in a column, and the first of them. */
typedef struct occurrences {
    int64_t count;
    const char *location, *text;
} occurrences;

typedef struct csv_column {
    const char *name, *attribute;
    bool is_label, has_classes; /* by --label; by that, an earlier import or its cells */
    bool has_value, is_numeric; /* by its first value that cannot mean "missing" */
    const char *fill;
    char *previous; /* its last value, if that fills it */
    occurrences numbers, strings, near_numbers, long_integers, respelled, missing, possible_codes;
    int64_t filled;
    lk_names missing_words; /* in its cells, before any is filled; "" for empty ones */
    void *known;            /* a tree of the classes */
    lk_names classes, numbered;
    lk_string_map *class_numbers;
} csv_column;

typedef struct csv_table {
    lk_importer *im;
    csv_file *files, *file;
    csv_column *columns;
    lk_names names;
    lk_string_map *indices;          /* of those names */
    lk_names skipped_columns, fills; /* as the flags give them, but by name */
    const char *id_column;           /* or NULL */
    lk_names ids;                    /* of the rows that have been written */
    lk_record record;
    lk_status (*visit_row)(struct csv_table *c);
    char decimal;
    int64_t rows, dropped, empty;
    lk_names dropping_words;         /* the missing_words that were not filled */
    int64_t *skipped, skipped_count; /* among the rows of all the files */
    double low, high;
    bool has_reals, is_writing;
    lk_dtype dtype;
    lk_row_writer writer;
} csv_table;

static inline const char *lk_csv_text(const csv_table *c, int64_t index)
{
    return c->record.cells.items[c->file->indices[index]];
}

static inline bool lk_csv_kinds_are_known(const csv_table *c)
{
    return c->im->like && c->im->like->is_recorded;
}

/* csv_choice.c */
lk_status lk_csv_choose_columns(csv_table *c);

/* csv_rows.c. Each call is a pass over all the files. */
typedef lk_status lk_csv_visitor(csv_table *c);

/* Finds the rows of totals, and which columns are numeric. */
lk_status lk_csv_scan(csv_table *c);

/* Visits the rows that are kept, with their missing cells filled. */
lk_status lk_csv_visit_rows(csv_table *c, lk_csv_visitor *visit);

/* csv_columns.c. An `index` is that of a chosen column, in the current record. */
void lk_csv_free_columns(csv_table *c);

bool lk_csv_is_missing(const csv_table *c, const csv_column *col, const char *text);
lk_csv_cell lk_csv_read_cell(const csv_table *c, int64_t index);
const char *lk_csv_cell_location(const csv_table *c, int64_t index);
lk_status lk_csv_count_cell(const csv_table *c, int64_t index, occurrences *s);

/* For a message: "'NA', empty cells". */
lk_text lk_csv_missing_words(const lk_names *words);

/* Notes what the row's cells hold. */
lk_status lk_csv_classify_row(csv_table *c);

/* After the last row: numbers the classes, and chooses the type. */
lk_status lk_csv_finish_columns(csv_table *c);

#endif

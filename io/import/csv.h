/* The parts of reading CSV: records, what a cell holds, and how a file is laid out. */
#ifndef LK_IO_IMPORT_CSV_H
#define LK_IO_IMPORT_CSV_H

#include "io/import/importer.h"

/* csv_records.c: RFC 4180 in any encoding and with any line ends. Spaces around a cell, and
 * records without content, are dropped. */
typedef struct lk_record {
    lk_names cells; /* none at the end of the file */
    int64_t line;
    bool is_comment; /* it begins with a # that is not quoted */
    bool starts_quoted;
    int64_t empty_before; /* the records of as many cells that were dropped just before it */
} lk_record;

typedef struct lk_records lk_records;

/* It must be closed even on failure. The delimiter ' ' stands for any run of blanks. */
lk_status lk_records_open(const char *path, const char *encoding, char delimiter,
                          lk_records **records);
void lk_records_close(lk_records *const *records);
/* The type of a local one that is closed when it goes out of scope. */
#define lk_scoped_records __attribute__((cleanup(lk_records_close))) lk_records

/* The record lasts until the next call. */
lk_status lk_records_next(lk_records *records, lk_record *record);
const lk_stream *lk_records_stream(const lk_records *records);

/* csv_cell.c */
typedef struct lk_csv_cell {
    enum { LK_CELL_EMPTY, LK_CELL_MISSING, LK_CELL_NUMBER, LK_CELL_TEXT } kind;
    bool is_integer;
    int64_t integer;
    double value;
    char decimal;    /* the mark that this number shows to be the decimal one, or 0 */
    bool is_grouped; /* it has marks between its thousands */
    char ambiguous;  /* the mark in 1,234, which could be either; `value` takes it for decimal */
} lk_csv_cell;

/* `decimal` is the mark, if that is known. */
lk_csv_cell lk_cell_read(const char *text, char decimal);

/* Whether it is a word such as NA. Some mean that only in a numeric column. */
bool lk_cell_marks_missing(const char *text, bool among_numbers);

/* csv_layout.c */
typedef struct lk_csv_layout {
    char delimiter;
    int64_t width;
    int64_t first_line; /* of the data */
    bool has_header;
    bool has_row_names;     /* the first cell of each row is no column, as R writes tables */
    bool is_double_spaced;  /* it has one column, and an empty line before each value */
    lk_names names;         /* distinct; a column without one has its index for a name */
    lk_string_map *indices; /* of those names */
} lk_csv_layout;

lk_status lk_csv_find_layout(lk_importer *im, const char *path, lk_csv_layout *layout);

/* csv_totals.c. Add each row of a file, decide, and then ask for each line. */
typedef struct lk_csv_totals lk_csv_totals;

lk_csv_totals *lk_csv_totals_create(lk_region *region, int64_t width);
lk_status lk_csv_totals_add(lk_csv_totals *totals, const lk_record *record, char decimal);

/* Fails at a row that could be an example too, unless the options say to skip such rows. */
lk_status lk_csv_totals_decide(lk_csv_totals *totals, const lk_importer *im, const char *path);
bool lk_csv_totals_has(const lk_csv_totals *totals, int64_t line);

#endif

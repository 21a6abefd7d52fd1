/* The parts of reading CSV: records, what a cell holds, and how a file is laid out. */
#ifndef LK_IO_IMPORT_CSV_H
#define LK_IO_IMPORT_CSV_H

#include "io/import/importer.h"

/* csv_records.c: RFC 4180 in any encoding and with any line ends. Spaces around a cell, and
 * records without content, are dropped. */
typedef struct lk_record {
    lk_words cells; /* none at the end of the file */
    int64_t line;
    bool is_comment;      /* it begins with a # that is not quoted */
    int64_t empty_before; /* the records of as many cells that were dropped just before it */
} lk_record;

typedef struct lk_records lk_records;

/* It must be closed even on failure. The delimiter ' ' stands for any run of blanks. */
lk_status lk_records_open(const char *path, const char *encoding, char delimiter,
                          lk_records **records);
void lk_records_close(lk_records *records);

/* The record lasts until the next call. */
lk_status lk_records_next(lk_records *records, lk_record *record);
const lk_stream *lk_records_stream(const lk_records *records);

/* csv_cell.c */
typedef struct lk_cell {
    enum { LK_CELL_EMPTY, LK_CELL_MISSING, LK_CELL_NUMBER, LK_CELL_TEXT } kind;
    bool is_integer;
    int64_t integer;
    double value;
    char decimal;    /* the mark that this number shows to be the decimal one, or 0 */
    bool is_grouped; /* it has marks between its thousands */
    char doubtful;   /* the mark in 1,234, which could be either; `value` takes it for decimal */
} lk_cell;

/* `decimal` is the mark, if that is known. */
lk_cell lk_cell_read(const char *text, char decimal);

/* csv_layout.c */
typedef struct lk_csv_layout {
    char delimiter;
    int64_t width;
    int64_t first_line; /* of the data */
    bool has_header;
    lk_words names; /* distinct; a column without one has its place for a name */
} lk_csv_layout;

lk_status lk_csv_find_layout(lk_importer *im, const char *path, lk_csv_layout *layout);

#endif

/* Text for people: tables, and names that cannot harm a terminal. */
#ifndef LK_LAUNCH_TABLE_H
#define LK_LAUNCH_TABLE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Names and paths come from files, so control characters are shown as \xNN. Returns the columns
 * that the text takes; with a NULL stream it only counts them. */
int put_text(FILE *stream, const char *text);

/* Whether the stream is a terminal, and neither NO_COLOR nor TERM objects. */
bool takes_styles(FILE *stream);

/* A short string returned by value. */
typedef struct cell {
    char text[512];
} cell;

cell cell_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
cell shape_cell(const int64_t *dims, int rank);

/* Three digits and an SI prefix, as in "47.1 MB". */
cell amount_cell(double amount, const char *unit);
cell duration_cell(double seconds);

enum { MOST_TABLE_COLUMNS = 40 };

typedef struct table {
    int64_t rows;
    int columns;
    const char *alignment; /* l or r for each column; the last goes for the rest */
    bool has_heading;
    cell (*cell_at)(const void *context, int64_t row, int column);
    const void *context;
} table;

void print_table(const table *t);

#endif

/* Results as CSV: a line for each example, and a column for each of its values. */
#ifndef LK_IO_RESULTS_RESULT_CSV_H
#define LK_IO_RESULTS_RESULT_CSV_H

#include "io/fs/strings.h"
#include "io/results/result_file.h"

#include <stdio.h>

/* Where the examples were imported from. */
typedef struct lk_origins {
    lk_names files; /* an image for each index, or none */
    int64_t *gaps;  /* for each row that the import skipped, the index of the next one kept */
    int64_t gap_count;
    const char *id_column; /* or NULL */
    lk_names ids;
    int64_t id_shift; /* from an index to its ID, whose field may start at another row */
} lk_origins;

/* The row of the imported table that has this index in its dataset. */
int64_t lk_origins_row(const lk_origins *origins, int64_t index);
const char *lk_origins_id(const lk_origins *origins, int64_t index);

lk_status lk_csv_put_header(FILE *stream, const lk_results *results, const lk_origins *origins);
void lk_csv_put_example(FILE *stream, const lk_results *results, const lk_origins *origins,
                        int64_t row);

#endif

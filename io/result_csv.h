/* Results as CSV: a line for each example, and a column for each of its values. */
#ifndef LK_IO_RESULT_CSV_H
#define LK_IO_RESULT_CSV_H

#include "io/result_file.h"
#include "io/words.h"

#include <stdio.h>

/* `files` has one for each index, or none. */
void lk_csv_put_header(FILE *stream, const lk_results *results, const lk_words *files);
void lk_csv_put_example(FILE *stream, const lk_results *results, const lk_words *files,
                        int64_t row);

#endif

/* Turns the values of --data into a split. A source without a field serves all the others, and a
 * CSV file is imported into a temporary file on each node. */
#ifndef LK_DIST_EVAL_DATA_FLAGS_H
#define LK_DIST_EVAL_DATA_FLAGS_H

#include "dist/data/splits.h"

typedef struct lk_data_flags {
    lk_region region;
    lk_names csv_files;
    const char *directory; /* of the imports, or NULL */
    bool owns_directory;
} lk_data_flags;

/* Collective, but a failure must still be agreed on. `flags` starts as zeros, and must be closed
 * even on failure. */
lk_status lk_data_flags_open(lk_data_flags *flags, lk_splits *splits, lk_data data,
                             const bool *needed, lk_tree **split);

/* Refuses a `path` for results that is one of the CSV files. `flag` gave it. */
lk_status lk_data_flags_check_output(const lk_data_flags *flags, const char *path,
                                     const char *flag);

/* Removes the imports, so no rank may still be reading. */
void lk_data_flags_close(lk_data_flags *flags);

#endif

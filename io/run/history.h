/* A run's log, thinned as it is read, so that any length takes the same memory. */
#ifndef LK_IO_RUN_HISTORY_H
#define LK_IO_RUN_HISTORY_H

#include "core/base/memory.h"
#include "lockstep/trainer.h"

enum { LK_MOST_BINS = 1024 };

/* What consecutive lines say under one key. */
typedef struct lk_history_bin {
    double sum, low, high;
    int64_t count, non_finite; /* of values that are finite, and of those that are not */
} lk_history_bin;

typedef struct lk_series {
    const char *name;
    lk_history_bin *bins;
    double first, last;
    double integral; /* over the steps, from the first line on */
} lk_series;

/* The lines of one split. Its first series is the step. */
typedef struct lk_split_history {
    int64_t lines, lines_per_bin;
    lk_series *series;
    int count;
} lk_split_history;

typedef struct lk_history {
    lk_split_history train, validation;
    int64_t damaged_lines; /* a last line that is still being written is not one */
    int64_t scored_step;
    lk_scores scores; /* of that validation, whole */
} lk_history;

/* The scores are those of `scored_step`, or of the last validation if that had none. */
lk_status lk_history_read(lk_region *region, const char *directory, int64_t scored_step,
                          lk_history *history);

/* Adds the run directories that lie in this one, up to three levels down. If it is a run itself, or
 * holds none, it adds that directory. */
lk_status lk_find_runs(lk_region *region, const char *directory, lk_names *runs);

#endif

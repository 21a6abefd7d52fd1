/* A split: the sources of all fields side by side, and which examples they make together. */
#ifndef LK_IO_SPLIT_H
#define LK_IO_SPLIT_H

#include "io/source.h"

/* A choice of `held` out of `all`: one at random from each of so many equal stretches. It is in
 * order and takes no memory. */
typedef struct lk_hold_out {
    int64_t all, held; /* none are held if there is no choice */
    uint64_t key;
    bool is_rest; /* the split is those that are not held */
} lk_hold_out;

typedef struct lk_data_split {
    lk_source *sources; /* for each field; one that is not open has no table */
    int count;
    int64_t examples;
    int64_t first_index;      /* the number of example 0 in its source */
    const lk_source *lagging; /* has no windows, but as many rows as windows stride over */

    struct lk_stretch *stretches;
    int64_t stretch_count;
    lk_hold_out tracks;
} lk_data_split;

/* Checks that the open sources agree, and counts the examples that fit them all. */
lk_status lk_split_align(lk_region *region, lk_data_split *split);

/* Narrows an aligned split to a `fraction` of it for validation, or to the rest. */
lk_status lk_split_hold_out(lk_data_split *split, double fraction, uint64_t seed, bool is_rest);

lk_place lk_split_place(const lk_data_split *split, int64_t example);

#endif

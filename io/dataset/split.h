/* A split: the sources of all fields side by side, and which examples they make together. */
#ifndef LK_IO_DATASET_SPLIT_H
#define LK_IO_DATASET_SPLIT_H

#include "io/dataset/source.h"

/* A choice of `held` out of `all`: one at random from each of so many equal intervals. It is in
 * order and takes no memory. */
typedef struct lk_hold_out {
    int64_t all, held; /* none are held if there is no choice */
    uint64_t key;
    bool is_rest;           /* the split is those that are not held */
    const int64_t *members; /* if they were chosen by their groups instead: those that are held */
} lk_hold_out;

/* How a fraction divides the examples. Checkpoints record it, so that the same ones stay held out
 * whatever the job's seed, and when rows are appended. With only its seed it is yet to be drawn. */
typedef struct lk_partition {
    uint64_t seed;
    int64_t training, validation;
    int64_t examples; /* with the windows that are lost between the two; 0 if that is unknown */
} lk_partition;

typedef struct lk_data_split {
    lk_source *sources; /* for each field; one that is not open has no table */
    int count;
    int64_t examples;
    int64_t first_index; /* the number of example 0 in its source */

    struct lk_sequence_range *ranges;
    int64_t range_count;
    struct lk_groups *groups; /* optional */
    struct lk_tiling *tiling; /* if it has one, its examples are tiles */
    lk_hold_out sequences;
    lk_partition partition; /* as it was drawn, if it was */
} lk_data_split;

/* Checks that the open sources agree, and counts the examples that fit them all. */
lk_status lk_split_align(lk_region *region, lk_data_split *split);

/* Narrows an aligned split to a `fraction` of it for validation, or to the rest. It may be called
 * again with another partition. Sequences that a drawn one does not know belong to the rest. */
lk_status lk_split_hold_out(lk_data_split *split, double fraction, lk_partition partition,
                            bool is_rest);

/* The partition that holds out the same trajectories or the same last rows as `drawn` did, when the
 * windows had another length. */
lk_status lk_split_refit(const lk_data_split *split, lk_partition drawn, lk_partition *p);

lk_example_ref lk_split_locate(const lk_data_split *split, int64_t example);

/* Positions along an axis: `window` of every `stride`, from `first` to `end`. */
typedef struct lk_strided_range {
    int64_t first, end, stride, window;
} lk_strided_range;

/* What a split reads of one shard: these rows, less those that the hold-out gives to the other
 * side, and of each row these steps along the window axis. Checkpoints store it as it is. */
typedef struct lk_shard_part {
    lk_strided_range rows, steps;
    int64_t first_sequence; /* that the shard's row 0 would have in the hold-out */
    int64_t all, held;
    uint64_t key; /* with none `held`: a hash of the groups to which some of the rows went */
} lk_shard_part;

/* It has no rows if the field only describes the sequences that other fields' windows slide along.
 */
lk_shard_part lk_split_shard_part(const lk_data_split *split, const lk_source *source,
                                  int64_t shard);

bool lk_shard_part_is_valid(const lk_shard_part *part);

/* The first row of one shard that both read, or -1. */
int64_t lk_shard_parts_overlap(const lk_shard_part *training, const lk_shard_part *validation);

#endif

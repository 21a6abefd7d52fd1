/* A hold-out that keeps together the sequences with one value of a field, such as a patient's. */
#ifndef LK_IO_DATASET_GROUPS_H
#define LK_IO_DATASET_GROUPS_H

#include "io/dataset/split.h"

typedef struct lk_groups {
    int64_t sequences;
    int64_t *values; /* of each sequence, in bits that are equal if the numbers are */
    int64_t *room;   /* for twice as many numbers: the distinct values, and the held sequences */
} lk_groups;

/* Reads the `groups` of an aligned split from one of its sources. */
lk_status lk_split_read_groups(lk_region *region, lk_data_split *split, const lk_source *source);

/* Sorts the distinct values of the first `known` sequences into `room`, and counts them. */
int64_t lk_groups_list(const lk_groups *groups, int64_t known);

/* Refuses a source of groups that has any value of the training data's. */
lk_status lk_groups_check_apart(const lk_source *trained, const lk_source *other);

#endif

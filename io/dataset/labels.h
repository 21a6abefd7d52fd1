/* Labels along an axis of a shard, which are the names of columns or the coordinates of a
 * dimension, and taking its entries in the order of other labels. */
#ifndef LK_IO_DATASET_LABELS_H
#define LK_IO_DATASET_LABELS_H

#include "io/dataset/table.h"

/* The labels of the entries that the shard takes along an axis, out of `all`. */
lk_status lk_chosen_labels(lk_region *region, const lk_shard *shard, int axis, const lk_names *all,
                           lk_names *chosen);

/* Where each wanted label is among `own`. */
typedef struct lk_label_search {
    int64_t *indices; /* -1 for one that is absent or ambiguous */
    int64_t found;
    const char *lacking; /* the first such, or NULL */
} lk_label_search;

lk_status lk_find_labels(lk_region *region, const lk_names *wanted, const lk_names *own,
                         lk_label_search *search);

/* Makes the shard take the entries that a search has found. If the key `columns` had `chosen`
 * others, the table notes one of them. */
lk_status lk_take_labels(lk_region *region, lk_data_table *table, lk_shard *shard, int axis,
                         const lk_label_search *search, const lk_names *wanted,
                         const lk_names *chosen);

/* The strings of a dataset, or its numbers as text; none if it is not a list of either. */
lk_status lk_read_labels(lk_region *region, hid_t dataset, lk_names *labels);

bool lk_same_labels(const lk_names *a, const lk_names *b);

/* Between labels and a list in a job. */
lk_status lk_labels_from_tree(lk_region *region, const lk_tree *list, lk_names *labels);
lk_status lk_labels_to_tree(lk_region *region, const lk_names *labels, lk_tree *list);

#endif

/* What the names of a wildcard's matches say: their order, and which of them belong together. */
#ifndef LK_IO_HDF5_SHARD_NAMES_H
#define LK_IO_HDF5_SHARD_NAMES_H

#include "io/fs/strings.h"

#include <stdbool.h>

/* Bytewise, except that numbers compare by value: x_-1, x_0.25, x_0.5, x_2, x_10. It refuses names
 * whose order depends on what their dots mean. */
lk_status lk_sort_numerically(lk_names *names);

/* The words and numbers that the wildcards stand for in a name. Under *.nc, the names
 * t2m_2019_jan and t2m_2019_feb have the ids "jan" and "feb", and the shared numbers "2019". */
typedef struct lk_shard_label {
    const char *id; /* NULL if no wildcard gave the name */
    const char *shared_numbers;
} lk_shard_label;

/* `names` are all the matches of `pattern`. `labels` must be zeroed. Their text goes into `region`.
 */
lk_status lk_label_shards(lk_region *region, const char *pattern, const lk_names *names,
                          lk_shard_label *labels);

/* For a label that has an id. */
bool lk_label_has_words(lk_shard_label label);

/* False only if the labels show that two shards do not belong together. */
bool lk_labels_agree(lk_shard_label a, lk_shard_label b);

#endif

/* Whether the fields of a split belong together: shard by shard, and window by window. */
#ifndef LK_IO_DATASET_PAIRING_H
#define LK_IO_DATASET_PAIRING_H

#include "io/dataset/split.h"

/* Labels the shards from `first` on, which are the matches of `pattern`. If their names have words
 * that no number orders, such as jan and feb, their time coordinates do. */
lk_status lk_order_matches(lk_data_table *table, const char *pattern, int64_t first);

/* Before a table is laid out: if its shards have the labels of another's, puts them in that order.
 */
lk_status lk_pair_shards(lk_data_table *table, const lk_data_table *other);

/* Refuses shards whose names do not pair up. */
lk_status lk_check_shard_names(const lk_data_table *a, const lk_data_table *b);

/* The same for all fields. It also refuses coordinates or skipped rows that disagree. */
lk_status lk_split_check_shards(const lk_data_split *split);

/* Once each source knows what it `follows`: refuses fields that drift apart in time, and a field
 * that would cut the others short. */
lk_status lk_split_check_windows(const lk_data_split *split);

#endif

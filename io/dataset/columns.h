/* Which columns a table takes from a shard. Files that name their columns may hold them in any
 * order: the table has one list of names, which is its key `column_names` or its first shard's. */
#ifndef LK_IO_DATASET_COLUMNS_H
#define LK_IO_DATASET_COLUMNS_H

#include "io/dataset/table.h"

/* The names along a shard's last axis, if it has any: the attribute `columns`, the members of a
 * record, or the variables of AnnData. */
lk_status lk_columns_read(lk_region *region, hid_t dataset, const lk_shard *shard, lk_names *names);

/* Applies the key `columns` and the table's names to a new shard. `region` is for scratch. A
 * failure's message reads on from the dataset's name. */
lk_status lk_columns_choose(lk_region *region, lk_data_table *table, lk_shard *shard,
                            const lk_names *names);

#endif

/* Ragged shards. The one part of such a shard holds its examples end to end. The shard itself has
 * the shape [examples, the longest length, ...], and reads zeros beyond an example's end. */
#ifndef LK_IO_DATASET_RAGGED_H
#define LK_IO_DATASET_RAGGED_H

#include "io/dataset/table.h"

/* Before a table is laid out: cuts its shards into examples, if it has the key `lengths` or they
 * hold variable-length lists. */
lk_status lk_ragged_cut(lk_data_table *table);

#endif

/* The attribute `units`, in which all shards of a field must agree with its training data. */
#ifndef LK_IO_DATASET_UNITS_H
#define LK_IO_DATASET_UNITS_H

#include "io/dataset/table.h"

/* For the dataset of a new shard's variable number `index`, or 0. A failure's message reads on from
 * the dataset's name. */
lk_status lk_units_match(lk_data_table *table, const lk_shard *leaf, int index, hid_t dataset);

#endif

/* A table has one order of netCDF dimensions: that of its key `dimensions`, or of its first shard.
 * Any other shard is transposed to match. */
#ifndef LK_IO_DATASET_DIMENSIONS_H
#define LK_IO_DATASET_DIMENSIONS_H

#include "io/dataset/scales.h"
#include "io/dataset/table.h"

/* `name` may be NULL, and so may the result. */
const lk_dimension *lk_find_dimension(const lk_data_table *table, const char *name);

/* Opens the scales of a new shard, puts its `axes` in the table's order, and finds its
 * `channel_axis`. The first shard follows the `others`, the tables of earlier fields. `region` is
 * for scratch. */
lk_status lk_dimensions_orient(lk_region *region, lk_data_table *table, lk_shard *shard,
                               hid_t dataset, lk_scales *scales, const lk_source *others,
                               int count);

/* Which of the table's dimensions an axis of that shard is, or -1. */
int lk_dimension_at(const lk_scales *scales, const lk_shard *shard, int axis);

/* The axis of that shard which its file calls so, or -1. */
int lk_find_axis(const lk_scales *scales, const lk_shard *shard, const char *name);

/* Whether two fields are meant to line up point by point, as the keys `static`, `variables`,
 * `channels` and `patch` imply. */
bool lk_are_one_grid(const lk_data_table *a, const lk_data_table *b);

#endif

/* A table has one order of each dimension's coordinates: that of its key `dimensions`, or of its
 * first shard. The entries of any other shard are reordered to match. */
#ifndef LK_IO_DATASET_COORDINATES_H
#define LK_IO_DATASET_COORDINATES_H

#include "io/dataset/dimensions.h"

/* Before the first shard. */
lk_status lk_dimensions_begin(lk_data_table *table);

/* Once a shard's columns are chosen: puts the entries along each axis in the table's order, and
 * notes its `time`. The first shard follows the `others`, the tables of earlier fields. A failure's
 * message reads on from the dataset's name. */
lk_status lk_dimensions_match(lk_region *region, lk_data_table *table, lk_shard *shard,
                              const lk_scales *scales, const lk_source *others, int count);

/* What examples take of an axis of a new shard, once variables are stacked and ragged examples are
 * cut. */
typedef enum lk_axis_use { LK_IN_FULL, LK_IN_PATCHES, LK_IN_PART } lk_axis_use;
lk_axis_use lk_axis_use_of(const lk_tree *spec, const lk_shard *shard, int axis);

/* Refuses two fields that the model would line up, though their coordinates differ. */
lk_status lk_dimensions_check_same_grid(const lk_data_table *a, const lk_data_table *b);

/* Makes a null into the value of `dimensions`, if the table has one. */
lk_status lk_dimensions_list(lk_region *region, const lk_data_table *table, lk_tree *map);

#endif

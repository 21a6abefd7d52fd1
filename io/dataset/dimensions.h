/* netCDF's dimensions, which are HDF5's dimension scales. A table has one order of them, and one of
 * each one's coordinates: those of its key `dimensions`, or of its first shard. Any other shard is
 * transposed and reordered to match. */
#ifndef LK_IO_DATASET_DIMENSIONS_H
#define LK_IO_DATASET_DIMENSIONS_H

#include "io/dataset/table.h"

/* The dimensions of one dataset, by the axes of its array. */
typedef struct lk_scales {
    const char *names[LK_MAX_RANK]; /* NULL for an axis that has none */
    hid_t coordinates[LK_MAX_RANK]; /* open datasets, or 0 */
    int dimensions[LK_MAX_RANK];    /* which of the table's each is, or -1 */
} lk_scales;

/* Before the first shard. */
lk_status lk_dimensions_begin(lk_data_table *table);

/* `name` may be NULL, and so may the result. */
const lk_dimension *lk_find_dimension(const lk_data_table *table, const char *name);

/* The scales must be closed even on failure. Their names go into the region. */
lk_status lk_scales_open(lk_region *region, hid_t dataset, int rank, lk_scales *scales);
void lk_scales_close(lk_scales *scales);

/* Opens the scales of a new shard, puts its `axes` in the table's order, and finds its
 * `channel_axis`. `region` is for scratch. */
lk_status lk_dimensions_orient(lk_region *region, lk_data_table *table, lk_shard *shard,
                               hid_t dataset, lk_scales *scales, const lk_source *others,
                               int count);

/* Once its columns are chosen: puts the entries along each axis in the table's order, and notes the
 * shard's `time`. The first shard follows the `others`, the tables of earlier fields. A failure's
 * message reads on from the dataset's name. */
lk_status lk_dimensions_match(lk_region *region, lk_data_table *table, lk_shard *shard,
                              const lk_scales *scales, const lk_source *others, int count);

/* Refuses two fields that the model would line up, though their coordinates differ. */
lk_status lk_dimensions_check_same_grid(const lk_data_table *a, const lk_data_table *b);

/* Makes a null into the value of `dimensions`, if the table has one. */
lk_status lk_dimensions_list(lk_region *region, const lk_data_table *table, lk_tree *map);

#endif

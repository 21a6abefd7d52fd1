/* netCDF's dimensions are HDF5's dimension scales. These are the scales of one dataset. */
#ifndef LK_IO_DATASET_SCALES_H
#define LK_IO_DATASET_SCALES_H

#include "io/hdf5/hdf5.h"

/* By the axes of its array. */
typedef struct lk_scales {
    const char *names[LK_MAX_RANK]; /* NULL for an axis that has none */
    hid_t coordinates[LK_MAX_RANK]; /* open datasets, or 0 */
    int dimensions[LK_MAX_RANK];    /* which of a table's each is, or -1 */
} lk_scales;

/* They must be closed even on failure. Their names go into the region. */
lk_status lk_scales_open(lk_region *region, hid_t dataset, int rank, lk_scales *scales);
void lk_scales_close(lk_scales *scales);
#define lk_scoped_scales __attribute__((cleanup(lk_scales_close))) lk_scales

#endif

/* netCDF's packing and missing values, as netCDF4-python reads them. */
#ifndef LK_IO_DATASET_PACKING_H
#define LK_IO_DATASET_PACKING_H

#include "core/config/tree.h"
#include "io/hdf5/hdf5.h"

#include <math.h>

typedef struct lk_packing {
    bool applies;
    lk_dtype unpacked; /* the type of the scale and the offset */
    double scale, offset;
    double *missing; /* these and the valid range are stored values */
    int missing_count;
    double valid_min, valid_max;
} lk_packing;

/* Adding -0.0 changes nothing, not even the sign of a zero. */
#define LK_NO_PACKING \
    ((lk_packing){false, LK_F32, 1, -0.0, .valid_min = -INFINITY, .valid_max = INFINITY})

/* `dtype` is the stored type, which `_Unsigned` changes. `spec` is the source's, or NULL. A
 * failure's message reads on from the dataset's name. */
lk_status lk_packing_read(lk_region *region, hid_t dataset, const lk_tree *spec, lk_dtype *dtype,
                          lk_packing *packing);

static inline bool lk_is_missing(const lk_packing *p, double stored)
{
    bool is_missing = stored < p->valid_min || stored > p->valid_max;
    for (int i = 0; i < p->missing_count; i++)
        is_missing |= stored == p->missing[i];
    return is_missing;
}

#endif

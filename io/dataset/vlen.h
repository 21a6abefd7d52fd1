/* A dataset of variable-length lists is read as if the lists lay end to end in a plain array. List
 * i is then the elements from offsets[i] to offsets[i + 1]. */
#ifndef LK_IO_DATASET_VLEN_H
#define LK_IO_DATASET_VLEN_H

#include "io/dataset/array.h"

/* Sets the array's `offsets` and `list_count`, and gives it that shape. It reads all the lists,
 * since HDF5 does not tell their lengths otherwise. A failure's message reads on from its name. */
lk_status lk_vlen_flatten(lk_region *region, hid_t dataset, const lk_tree *spec, lk_array *array);

lk_status lk_vlen_read(hid_t dataset, const lk_array *array, int64_t first, int64_t count,
                       char *elements);

#endif

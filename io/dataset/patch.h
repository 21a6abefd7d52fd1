/* Patches: a field with the key `patch` reads only a box of each example. The `patch` of an
 * lk_example_ref says which. 0 is the central box. Any other number, less one, counts the places
 * where the box fits in row-major order, and wraps around, so a random number gives a random box.
 */
#ifndef LK_IO_DATASET_PATCH_H
#define LK_IO_DATASET_PATCH_H

#include "io/dataset/split.h"

/* The sizes of an example along the axes of the source's patch. */
lk_shape lk_patch_extent(const lk_source *source, const lk_example_ref *ref);

/* Narrows the box of a whole example to its patch, if the source has one. */
void lk_patch_narrow(const lk_source *source, uint64_t patch, lk_hyperslab *box);

/* The `patch` that names a box within an extent. */
uint64_t lk_patch_number(const lk_hyperslab *box, const lk_shape *extent);

/* The first open source that has a patch, or NULL. */
const lk_source *lk_split_find_patched(const lk_data_split *split);

/* Refuses an example that is smaller than the patch, and fields that cannot share one box. */
lk_status lk_split_check_patches(const lk_data_split *split);

#endif

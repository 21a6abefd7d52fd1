/* Where an array's values are stored: in which files, and which of them nowhere. HDF5 reads a
 * missing source of a virtual dataset, or a chunk that was never written, without complaint. */
#ifndef LK_IO_DATASET_STORAGE_H
#define LK_IO_DATASET_STORAGE_H

#include "io/dataset/array.h"

/* Sets the array's `files`, `sources` and `has_gaps`, and for a virtual dataset takes `chunk` and
 * `filters` from its sources. A failure's message reads on from the array's name. */
lk_status lk_storage_open(lk_region *region, hid_t dataset, lk_array *array);

/* Refuses a box of the array with values that were never written and have no fill value. */
lk_status lk_storage_check_written(const lk_array *array, const lk_hyperslab *box);

/* How many of the array's files a box of it lies in. */
int64_t lk_storage_count_files(const lk_array *array, const lk_hyperslab *box);

/* Refuses if one of those is no longer the file that was opened. */
lk_status lk_storage_check_unchanged(const lk_array *array, const lk_hyperslab *box);

#endif

/* Inside io/: a checkpoint's job and attributes, and the checksums that guard them. */
#ifndef LK_IO_RUN_CHECKPOINT_HEADER_H
#define LK_IO_RUN_CHECKPOINT_HEADER_H

#include "io/hdf5/hdf5.h"
#include "io/run/checkpoint.h"

/* Sets `is_damaged` if it fails through a fault of the file. Being newer is none. */
lk_status lk_header_read(hid_t file, const char *path, lk_region *region, lk_header *header,
                         bool *is_damaged);
bool lk_header_write(hid_t file, const lk_header *header);

uint32_t lk_crc32_of(const lk_tensor *array);

/* An object without a checksum has been edited on purpose, and passes. */
lk_status lk_check_crc32(hid_t object, const char *path, const char *what, uint32_t actual);
bool lk_write_crc32(hid_t object, uint32_t sum);

#endif

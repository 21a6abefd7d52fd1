/* HDF5's filters. The common ones are undone here, since HDF5 does so under its one global lock. */
#ifndef LK_IO_HDF5_FILTERS_H
#define LK_IO_HDF5_FILTERS_H

#include "core/base/memory.h"
#include "core/base/text.h"

#include <hdf5.h>

/* The filters of a dataset, in the order that they were applied. */
typedef struct lk_filters {
    int count;
    H5Z_filter_t ids[H5Z_MAX_NFILTERS];
    bool are_ours; /* lk_filters_undo knows them all */
} lk_filters;

/* Teaches HDF5 the LZF filter, which h5py has built in. */
void lk_filters_register(void);

lk_filters lk_filters_of(hid_t creation);
lk_text lk_filter_name(H5Z_filter_t id);

/* The well-known filters that HDF5 can decode here. */
lk_text lk_filters_available(void);

/* A stored chunk of `size` bytes in buffers[0]. Both buffers have room for it, and for its elements
 * with a checksum. */
typedef struct lk_stored_chunk {
    lk_buffer *buffers;
    int64_t size, element_bytes;
    uint32_t skipped; /* a bit for each filter that was not applied to it */
} lk_stored_chunk;

/* Leaves the elements in buffers[0] and returns their size, or 0 if a filter fails. */
int64_t lk_filters_undo(const lk_filters *filters, lk_stored_chunk chunk);

#endif

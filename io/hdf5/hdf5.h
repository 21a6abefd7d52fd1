/* Inside io/: HDF5 with our types and our errors. */
#ifndef LK_IO_HDF5_HDF5_H
#define LK_IO_HDF5_HDF5_H

#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "io/fs/file.h"
#include "io/fs/strings.h"

#include <hdf5.h>

/* Adds HDF5's own reason to the message. Call it straight after the call that failed. */
void lk_hdf5_explain(void);
#define lk_hdf5_fail(status, ...) (lk_set_message(__VA_ARGS__), lk_hdf5_explain(), (status))

/* Releases an id of any kind; ignores a negative one. */
void lk_hdf5_close(hid_t id);

static inline void lk_hdf5_close_at(const hid_t *id)
{
    lk_hdf5_close(*id);
}

/* The type of a local id that is released when it goes out of scope. */
#define lk_scoped_id __attribute__((cleanup(lk_hdf5_close_at))) hid_t

/* New access properties. It also readies HDF5 for this thread, so it comes before other calls. */
hid_t lk_hdf5_access(void);
lk_status lk_hdf5_open(const char *path, hid_t *file);

/* Opens a dataset of any type. A failure names the nearest one, or the link that is broken. */
lk_status lk_hdf5_open_dataset(hid_t file, const char *file_name, const char *path, hid_t *dataset);

/* Whether a file has HDF5's signature, even if it cannot be opened. */
bool lk_hdf5_recognizes(const char *path);

/* Whether two threads may call HDF5 at once, which depends on how it was built. */
bool lk_hdf5_is_threadsafe(void);

bool lk_hdf5_exists(hid_t file, const char *path);

/* Makes the groups above it too. A failure gives a negative id, and leaves HDF5's reason. */
hid_t lk_hdf5_create(hid_t file, const char *path, hid_t type, lk_shape shape,
                     H5D_alloc_time_t allocation);

/* The element with the indices `at`. False if it cannot be read as a number. */
bool lk_hdf5_read_number(hid_t dataset, const int64_t *at, double *value);

/* Writes a contiguous box of the dataset's own type. A failure says that it cannot write `what`. */
lk_status lk_hdf5_write_box(hid_t dataset, const int64_t *start, const lk_shape *shape,
                            const void *values, const char *what);

/* Reads a chunk as it is stored, and the mask of the filters that were skipped for it. */
bool lk_hdf5_read_chunk(hid_t dataset, const hsize_t *start, uint32_t *skipped, void *bytes,
                        size_t size);

hid_t lk_hdf5_native_type(lk_dtype dtype);
hid_t lk_hdf5_space(const lk_shape *shape);

/* A dataset's first LK_MAX_RANK axes. A null dataspace is one axis of size 0. */
lk_shape lk_hdf5_shape(hid_t dataset);
/* Of a dataset with one axis, and 0 for any other. */
int64_t lk_hdf5_length(hid_t dataset);

void lk_hdf5_select(hid_t space, H5S_seloper_t operation, const int64_t *start,
                    const lk_shape *shape);

/* Whether its creator chose a value for what is never written. */
bool lk_hdf5_has_fill_value(hid_t dataset);

/* UTF-8, to be closed. h5py reads one of size H5T_VARIABLE as a str. */
hid_t lk_hdf5_string_type(size_t size);

/* Adds those of a compound or an enum type. */
lk_status lk_hdf5_member_names(lk_region *region, hid_t type, lk_names *names);

/* Finds the narrowest type for plain numbers and returns NULL, or else says what the type holds. */
const char *lk_hdf5_choose_dtype(hid_t type, lk_dtype *dtype);

/* For a path that exists. One that cannot be opened counts, so that it is not skipped silently. */
bool lk_hdf5_could_be_dataset(hid_t location, const char *path);

/* Adds the path of each dataset under `group`, which ends in a slash. */
lk_status lk_hdf5_list(lk_region *region, hid_t file, const char *group, lk_names *paths);

#endif

/* Inside io/: HDF5 with our types and our errors. */
#ifndef LK_IO_HDF5_H
#define LK_IO_HDF5_H

#include "core/memory.h"
#include "core/tensor.h"
#include "io/file.h"

#include <hdf5.h>

/* Adds HDF5's own reason to the message. Call it straight after the call that failed. */
void lk_hdf5_explain(void);
#define lk_hdf5_fail(status, ...) (lk_set_message(__VA_ARGS__), lk_hdf5_explain(), (status))

/* Releases an id of any kind; ignores a negative one. */
void lk_hdf5_close(hid_t id);

/* Access properties without file locks, which many cluster file systems lack. */
hid_t lk_hdf5_access(void);
lk_status lk_hdf5_open(const char *path, hid_t *file);

/* Opens a draft for writing: an empty one as a new file, and a copy to add to it. */
lk_status lk_hdf5_open_draft(const lk_draft *draft, bool is_new, hid_t *file);

/* Closes the file, if it is open, and publishes or removes the draft as lk_draft_finish does. */
lk_status lk_hdf5_finish_draft(const lk_draft *draft, hid_t file, lk_status status);

/* A dataset of numbers. */
typedef struct lk_dataset {
    hid_t id;
    hid_t memory_type;
    lk_dtype dtype; /* the narrowest that holds its values */
    lk_shape shape;
} lk_dataset;

bool lk_hdf5_exists(hid_t file, const char *path);
lk_status lk_dataset_open(hid_t file, const char *file_name, const char *path, lk_dataset *dataset);
lk_status lk_dataset_create(hid_t file, const char *path, lk_dtype dtype, lk_shape shape,
                            lk_dataset *dataset);
void lk_dataset_close(lk_dataset *dataset);

/* Rows along the first axis. These return HDF5's status. */
herr_t lk_dataset_read_rows(const lk_dataset *dataset, int64_t first, int64_t count, void *rows);
herr_t lk_dataset_write_rows(const lk_dataset *dataset, int64_t first, int64_t count,
                             const void *rows);

hid_t lk_hdf5_native_type(lk_dtype dtype);

/* Offers the path of each dataset under `group` to `visit`, until that fails. */
typedef lk_status lk_dataset_visitor(void *context, const char *path);
lk_status lk_hdf5_list(hid_t file, const char *group, lk_dataset_visitor *visit, void *context);

#endif

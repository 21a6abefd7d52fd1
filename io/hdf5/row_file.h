/* A new HDF5 file whose datasets are filled row by row. It appears only once it is whole. */
#ifndef LK_IO_HDF5_ROW_FILE_H
#define LK_IO_HDF5_ROW_FILE_H

#include "io/fs/lock.h"
#include "io/hdf5/hdf5.h"

typedef struct lk_row_file {
    lk_region region;
    lk_atomic_file atomic;
    hid_t id;
    hid_t *datasets; /* those that have a number */
    int count;
    bool extends;
    lk_run_lock *lock;
    lk_file_stamp original;
} lk_row_file;

/* The file must be finished even if this fails. */
lk_status lk_row_file_begin(const char *path, lk_row_file **file);

/* The same, starting with a copy of the file at `path` if there is one. It waits for any other
 * process that is extending that file. */
lk_status lk_row_file_extend(const char *path, lk_waiting *waiting, void *context,
                             lk_row_file **file);

/* Removes a dataset of an extended file. It refuses a group. */
lk_status lk_row_file_remove(lk_row_file *file, const char *name);

/* Datasets are numbered in the order that they are added. */
lk_status lk_row_file_add(lk_row_file *file, const char *name, lk_dtype dtype, lk_shape shape);
lk_status lk_row_file_write(lk_row_file *file, int dataset, int64_t first, int64_t count,
                            const void *rows);

/* The same for a box, which may have only part of its rows. */
lk_status lk_row_file_write_box(lk_row_file *file, int dataset, const int64_t *start,
                                const lk_shape *shape, const void *values);

/* Closes the last datasets once they are whole, so that there can be any number. The next one that
 * is added gets the number `kept`. Returns `status` unless that is LK_OK. */
lk_status lk_row_file_close_datasets(lk_row_file *file, int kept, lk_status status);

/* A dataset of strings, which takes no number, in a group that exists. */
lk_status lk_row_file_add_strings(lk_row_file *file, const char *name, const lk_names *strings);

/* The longest list of strings that any dataset in the file has as this attribute. */
lk_names lk_row_file_find_strings(lk_row_file *file, lk_region *region, const char *name);

enum { LK_WHOLE_FILE = -1 };

/* Give a dataset, or the whole file, an attribute. */
lk_status lk_row_file_set_strings(lk_row_file *file, int dataset, const char *name,
                                  const lk_names *strings);
lk_status lk_row_file_set_integers(lk_row_file *file, int dataset, const char *name,
                                   const int64_t *integers, int64_t count);

/* Publishes the file if `status` is LK_OK, and frees it either way. Accepts NULL. */
lk_status lk_row_file_finish(lk_row_file *file, lk_status status);

#endif

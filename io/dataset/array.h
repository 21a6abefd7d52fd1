/* An array is a dataset as it is stored. Its file is not kept open, so there can be any number. */
#ifndef LK_IO_DATASET_ARRAY_H
#define LK_IO_DATASET_ARRAY_H

#include "io/dataset/element.h"
#include "io/dataset/hyperslab.h"
#include "io/hdf5/filters.h"

/* A file that some of an array's values depend on, as it was when the array was opened. */
typedef struct lk_array_file {
    const char *path;
    lk_file_stamp stamp;
    lk_hyperslab box; /* the bounds of those values */
} lk_array_file;

typedef struct lk_array {
    const char *name; /* FILE:/dataset */
    const char *file, *path;
    lk_element element;
    lk_shape shape; /* in elements */
    lk_shape chunk; /* all ones if it has none */
    lk_filters filters;
    bool is_from_matlab;
    bool is_one_of_many; /* shards, which are too many to keep open */
    int64_t sources;     /* of a virtual dataset */
    bool has_gaps;       /* that were never written, and have no fill value */
    lk_array_file *files;
    int64_t file_count;
    uint64_t *hashes;             /* of all its strings, if it holds those */
    int64_t *offsets, list_count; /* see vlen.h */

    enum { LK_BY_PREAD, LK_BY_CHUNK, LK_BY_HDF5 } route;
    const char *home; /* for pread: the file that has its bytes, at the end of any links */
    int64_t address;
} lk_array;

/* `spec` and the message are as for lk_element_open. Its element must be closed even on failure. */
lk_status lk_array_open(lk_region *region, hid_t dataset, const char *file, const char *path,
                        const lk_tree *spec, lk_array *array);

/* An array of strings can be read only after this. */
lk_status lk_array_hash_strings(lk_region *region, lk_array *array);

/* Opens its dataset again. The file stays open for as long as that does. */
lk_status lk_array_open_dataset(const lk_array *array, hid_t *dataset);

/* Takes `chunk` and `filters` from a dataset's creation properties. */
lk_status lk_array_read_chunking(hid_t creation, lk_array *array);

#endif

/* An array is a dataset as it is stored. Its file is not kept open, so there can be any number. */
#ifndef LK_IO_ARRAY_H
#define LK_IO_ARRAY_H

#include "io/box.h"
#include "io/element.h"
#include "io/filters.h"

typedef struct lk_array {
    const char *name; /* FILE:/dataset */
    const char *file, *path;
    lk_element element;
    lk_shape shape; /* in elements */
    lk_shape chunk; /* all ones if it has none */
    lk_filters filters;
    bool is_from_matlab;
    int64_t sources; /* of a virtual dataset */

    enum { LK_BY_PREAD, LK_BY_CHUNK, LK_BY_HDF5 } route;
    const char *home; /* for pread: the file that has its bytes, at the end of any links */
    int64_t address;
} lk_array;

/* `members` and the message are as for lk_element_open. It must be closed even on failure. */
lk_status lk_array_open(lk_region *region, hid_t dataset, const char *file, const char *path,
                        const lk_tree *members, lk_array *array);
void lk_array_close(lk_array *array);

#endif

/* What a file says that the numbers in a dataset stand for. */
#ifndef LK_IO_DATASET_CATEGORIES_H
#define LK_IO_DATASET_CATEGORIES_H

#include "io/hdf5/hdf5.h"

typedef enum lk_category_kind {
    LK_IMPORTED,    /* the attributes `classes` and `classes of COLUMN` */
    LK_ENUM,        /* an enum type other than bool, or such a member of a record */
    LK_CATEGORICAL, /* of AnnData */
} lk_category_kind;

typedef struct lk_categories {
    const char *column; /* NULL if they are for all */
    lk_category_kind kind;
    bool is_ordered; /* the file's author chose their numbers */
    lk_names names;
    int64_t *codes; /* of each name, ascending */
} lk_categories;

/* `path` is the dataset's. */
lk_status lk_categories_read(lk_region *region, hid_t dataset, const char *path,
                             lk_categories **found, int *count);

/* Where the numbers are if `path` is a categorical of AnnData, which is a group; or else `path`.
 * NULL if there is no memory. */
const char *lk_categories_find_codes(lk_region *region, hid_t file, const char *path);

#endif

/* What one element of a dataset means: a number, an array of them or a record of members, perhaps
 * packed in netCDF's way. HDF5 puts its numbers into the host's formats, and the rest is done here.
 */
#ifndef LK_IO_DATASET_ELEMENT_H
#define LK_IO_DATASET_ELEMENT_H

#include "io/dataset/packing.h"

typedef struct lk_member {
    const char *name; /* in a record */
    lk_dtype dtype;
    int64_t offset, count;
} lk_member;

typedef struct lk_element {
    hid_t stored, host; /* its type in the file, and as it is read */
    int64_t stored_bytes, bytes;
    bool is_native;    /* the two are the same */
    bool has_pointers; /* into the file, so that only HDF5 can read it */
    bool is_record;
    bool is_text;       /* it is a string, which is read as an i64 hash */
    bool is_vlen;       /* the dataset holds lists of such elements */
    lk_member *members; /* one, unless it is a record */
    int member_count;

    lk_shape shape; /* of its values; a record's members are joined into one axis */
    lk_dtype dtype; /* the narrowest that holds them */
    lk_packing packing;
} lk_element;

/* `spec` is the source's, or NULL. Names in its `columns` pick a record's members. A failure's
 * message reads on from the dataset's name. The element must be closed either way. */
lk_status lk_element_open(lk_region *region, hid_t dataset, const lk_tree *spec,
                          lk_element *element);
void lk_element_close(lk_element *element);

/* Whether a dataset only stands for a netCDF dimension that has no coordinates. Its attribute NAME
 * then begins with this. */
#define LK_BARE_DIMENSION "This is a netCDF dimension but not a netCDF variable"
bool lk_is_bare_dimension(hid_t dataset);

/* Whether elements, as they are read, are their values in that type already. */
bool lk_element_is(const lk_element *element, lk_dtype dtype);

/* Gives the values of `count` elements, less `subtract`; false if an integer overflows. */
bool lk_element_unpack(const lk_element *element, const char *elements, int64_t count,
                       double subtract, lk_dtype dtype, void *values);

/* The narrowest type that holds the values of both. */
lk_dtype lk_dtype_joined(lk_dtype a, lk_dtype b);

/* The narrowest type that holds a type's values less a number. */
lk_dtype lk_dtype_shifted(lk_dtype dtype, double subtract);

/* The narrowest type that holds this range. */
lk_dtype lk_dtype_of_integers(double low, double high);

/* The range of a type of integers. */
double lk_dtype_lowest(lk_dtype dtype);
double lk_dtype_highest(lk_dtype dtype);

/* Cuts `value` down to the type, which is one of integers. */
void lk_write_integer(void *data, lk_dtype dtype, int64_t index, int64_t value);

#endif

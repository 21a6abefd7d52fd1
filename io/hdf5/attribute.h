/* The attributes of an HDF5 object, and lists of strings. */
#ifndef LK_IO_HDF5_ATTRIBUTE_H
#define LK_IO_HDF5_ATTRIBUTE_H

#include "io/hdf5/hdf5.h"

/* How many values it has, or 0 if there is no such attribute. */
int64_t lk_attribute_size(hid_t object, const char *name);

/* False unless it has exactly `count` values that convert to `type`. */
bool lk_attribute_read(hid_t object, const char *name, hid_t type, int64_t count, void *values);

/* False on failure, with HDF5's reason in the message. */
bool lk_attribute_write(hid_t object, const char *name, hid_t type, lk_shape shape,
                        const void *values);

/* None if there is no such attribute of strings. */
lk_names lk_attribute_strings(lk_region *region, hid_t object, const char *name);

/* "" unless the attribute is one string. */
const char *lk_attribute_text(lk_region *region, hid_t object, const char *name);

/* Whether the attribute is that one string, in any case. */
bool lk_attribute_is(hid_t object, const char *name, const char *string);

/* The strings in a dataset or an open attribute; none if it holds something else. A lack of
 * memory is a deferred error, here and in the three functions above. */
lk_names lk_hdf5_read_strings(lk_region *region, hid_t object);

#endif

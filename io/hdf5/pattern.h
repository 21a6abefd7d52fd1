/* The names of sources: FILE:/dataset, with wildcards in either part, and lists of such names. */
#ifndef LK_IO_HDF5_PATTERN_H
#define LK_IO_HDF5_PATTERN_H

#include "core/config/tree.h"
#include "io/hdf5/hdf5.h"

/* The colon in FILE:/dataset, or NULL. A file's own path may have colons too. */
const char *lk_source_separator(const char *text);

/* Both sort bytewise, and take a name without wildcards, or one that exists, for itself. The
 * objects are datasets, unless they `are_groups`. */
lk_status lk_match_files(lk_region *region, const char *name, lk_names *files);
lk_status lk_match_objects(lk_region *region, hid_t file, const char *name, bool are_groups,
                           lk_names *paths);

#endif

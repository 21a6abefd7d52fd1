/* A page gets passed on, so it must not say where files lie. */
#ifndef LK_IO_REPORT_PATHS_H
#define LK_IO_REPORT_PATHS_H

#include "io/fs/strings.h"

/* The files that a page has named. It starts as zeros, and its region must be freed. */
typedef struct lk_short_paths {
    lk_region region;
    lk_names seen;
} lk_short_paths;

/* Takes a path or a FILE:/DATASET. An absolute one becomes relative if it is below the working
 * directory, and otherwise "…/NAME". Another file of that name becomes "…2/NAME", so that different
 * files still look different. Returns NULL when memory runs out. */
const char *lk_shorten_path(lk_short_paths *paths, const char *path);

#endif

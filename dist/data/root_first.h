/* Opening data so that each file's metadata is read once in a job, and not once for each rank. */
#ifndef LK_DIST_DATA_ROOT_FIRST_H
#define LK_DIST_DATA_ROOT_FIRST_H

#include "dist/comm/world.h"

/* Collective. Calls `open` on rank 0, and then on the others, which are sent what that has read.
 * `open` must not be collective itself. */
lk_status lk_open_root_first(lk_world *world, lk_status (*open)(void *context), void *context);

#endif

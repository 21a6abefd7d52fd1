/* Passes a file without a name to the other ranks of a node. It goes through a Unix socket, so the
 * ranks may be in containers of their own, if those share the node's network. */
#ifndef LK_DIST_COMM_SHARED_FILE_H
#define LK_DIST_COMM_SHARED_FILE_H

#include "dist/comm/world.h"

/* Collective. The first rank of each node gives a descriptor or -1, and the others give -1. If one
 * of them cannot have the file, all end with -1, and the first has a message. */
lk_status lk_world_share_file(lk_world *world, int *descriptor);

/* Collective. Tries that on this rank's node. */
lk_status lk_world_can_share_files(lk_world *world, bool *can);

#endif

/* An MPI shared-memory window: a segment for each rank, which the others on its node can read,
 * and one that they have in common. */
#ifndef LK_DIST_COMM_SHARED_WINDOW_H
#define LK_DIST_COMM_SHARED_WINDOW_H

#include "dist/comm/world_internal.h"

typedef struct lk_shared_window lk_shared_window;

/* Collective, as is closing. Fails on all ranks if any node cannot provide its window. */
lk_status lk_shared_window_open(lk_world *world, lk_window_size size, lk_shared_window **opened);
void lk_shared_window_close(lk_shared_window *window);

/* This rank's segment, which starts as zeros. */
void *lk_shared_window_own(const lk_shared_window *window);
void *lk_shared_window_common(const lk_shared_window *window);
bool lk_shared_window_contains(const lk_shared_window *window, const void *address);

/* The address in another rank's segment that matches one in this rank's. One in the common
 * segment is the same for all. */
const void *lk_shared_window_peer_address(const lk_shared_window *window, const void *own,
                                          int node_rank);

/* A barrier for the node's ranks, after which each sees what the others wrote before it. */
lk_status lk_shared_window_barrier(lk_shared_window *window, lk_wait wait);

#endif

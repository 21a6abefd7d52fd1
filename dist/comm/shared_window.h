/* An MPI shared-memory window: a segment for each rank, which the others on its node can read. */
#ifndef LK_DIST_COMM_SHARED_WINDOW_H
#define LK_DIST_COMM_SHARED_WINDOW_H

#include "dist/comm/world_internal.h"

typedef struct lk_segments lk_segments;

/* Both are collective. The first fails on all ranks if any node cannot provide its window. */
lk_status lk_segments_open(lk_world *world, int64_t bytes, lk_segments **opened);
void lk_segments_close(lk_segments *segments);

/* This rank's segment, which starts as zeros. */
void *lk_segments_own(const lk_segments *segments);
bool lk_segments_hold(const lk_segments *segments, const void *address);

/* The place in another rank's segment that matches one in this rank's. */
const void *lk_segments_twin(const lk_segments *segments, const void *own, int node_rank);

/* A barrier for the node's ranks, after which each sees what the others wrote before it. */
lk_status lk_segments_meet(lk_segments *segments, lk_wait wait);

#endif

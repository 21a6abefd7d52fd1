/* Divides a node's cores among its ranks, by their affinity masks. */
#ifndef LK_DIST_COMM_AFFINITY_H
#define LK_DIST_COMM_AFFINITY_H

#include "dist/comm/world.h"

/* Collective. How many threads this rank should run, and a warning if cores lie idle. */
lk_status lk_world_count_threads(lk_world *world, int *threads, lk_text *warning);

/* Collective. Open MPI binds each of one or two ranks to a single core. Unless that was asked for,
 * this gives the calling thread all of the job's cores on its node. */
lk_status lk_world_undo_default_binding(lk_world *world);

/* This rank's host, and the cores that it may run on. */
lk_text lk_describe_binding(void);

#endif

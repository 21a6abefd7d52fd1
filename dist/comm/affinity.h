/* Divides a node's cores among its ranks, by their affinity masks and CPU quotas. */
#ifndef LK_DIST_COMM_AFFINITY_H
#define LK_DIST_COMM_AFFINITY_H

#include "core/base/topology.h"
#include "dist/comm/memory_limits.h"
#include "dist/comm/world.h"

typedef struct lk_core_share {
    int threads;       /* that the rank should run */
    bool is_exclusive; /* no other rank may run on its cores, and no quota rations them */
    lk_text warning;   /* if cores lie idle */
} lk_core_share;

/* The share of one of a node's ranks, from the masks and quotas of all. */
lk_core_share lk_divide_cores(const lk_topology *topology, const cpu_set_t *masks,
                              const lk_cgroup_limit *quotas, int ranks, int rank);

/* Collective. This rank's share. */
lk_status lk_world_divide_cores(lk_world *world, lk_core_share *share);

/* Collective. Open MPI binds each of one or two ranks to a single core. Unless that was asked for,
 * this gives the calling thread all of the job's cores on its node. */
lk_status lk_world_undo_default_binding(lk_world *world);

/* This rank's host, and the cores that it may run on. */
lk_text lk_describe_binding(void);

#endif

/* The cores and NUMA nodes of this machine. A CPU, as in an affinity mask, is a hardware thread. */
#ifndef LK_CORE_BASE_TOPOLOGY_H
#define LK_CORE_BASE_TOPOLOGY_H

#include "core/base/error.h"

#include <sched.h>
#include <stdbool.h>

/* For each CPU, the first CPU of its core and of its NUMA node. */
typedef struct lk_topology {
    int core[CPU_SETSIZE], numa_node[CPU_SETSIZE];
} lk_topology;

lk_status lk_topology_load(lk_topology *topology);

/* The same, but it asks hwloc only once, which is slow on a large node. */
lk_status lk_topology_of_machine(lk_topology *topology);

/* The cores that `own`, one of `masks`, amounts to. The masks that touch a core divide it. */
double lk_topology_share(const lk_topology *topology, const cpu_set_t *own, const cpu_set_t *masks,
                         int count);

/* The CPUs of `own` in the NUMA node of a thread. Consecutive threads fill one node after another,
 * in proportion to their CPUs. */
cpu_set_t lk_topology_place(const lk_topology *topology, const cpu_set_t *own, int thread,
                            int threads);

#endif

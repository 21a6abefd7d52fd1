/* How much memory and processor time the system lets this process have. No limit is infinity. */
#ifndef LK_DIST_COMM_MEMORY_LIMITS_H
#define LK_DIST_COMM_MEMORY_LIMITS_H

#include <stdint.h>

double lk_physical_memory(void);

typedef struct lk_cgroup_limit {
    union {
        double bytes, cores;
    };
    uint64_t id; /* the same for the processes of a node that share the limit */
} lk_cgroup_limit;

/* The `membership` and `mount` of this process, where a test has copies of them. */
#define LK_OWN_CGROUPS "/proc/self/cgroup", "/sys/fs/cgroup"

/* The lowest limit of a process's cgroups and their ancestors, in version 1 or 2. A quota may be a
 * fraction of a core. A cpuset is no quota: it shows in the affinity mask. */
lk_cgroup_limit lk_cgroup_memory_limit(const char *membership, const char *mount);
lk_cgroup_limit lk_cgroup_cpu_quota(const char *membership, const char *mount);

/* The node's memory, or the limit of this process's cgroup if that is lower. */
double lk_usable_memory(void);

/* What this process may still map. */
typedef struct lk_address_space {
    double any; /* under `ulimit -v` */
    double own; /* also under `ulimit -d`, which does not count the memory of other processes */
} lk_address_space;

lk_address_space lk_free_address_space(void);

enum { LK_THREADS_MARGIN = 32 << 20 }; /* of that, for the stacks of threads that start later */

#endif

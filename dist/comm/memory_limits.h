/* How much memory the system lets this process have. Sizes are bytes, and infinite for no limit. */
#ifndef LK_DIST_COMM_MEMORY_LIMITS_H
#define LK_DIST_COMM_MEMORY_LIMITS_H

#include <stdint.h>

double lk_physical_memory(void);

typedef struct lk_cgroup_limit {
    double bytes;
    uint64_t id; /* the same for the processes of a node that share the limit */
} lk_cgroup_limit;

/* The lowest limit of this process's cgroups and their ancestors, in version 1 or 2. The paths are
 * normally /proc/self/cgroup and /sys/fs/cgroup. */
lk_cgroup_limit lk_cgroup_memory_limit(const char *membership, const char *mount);

/* What this process may still map under `ulimit -v` and `ulimit -d`. */
double lk_free_address_space(void);

#endif

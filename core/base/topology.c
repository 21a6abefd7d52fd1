#include "core/base/topology.h"

#include <hwloc.h>

#include <errno.h>
#include <pthread.h>
#include <string.h>

static void label(hwloc_topology_t machine, hwloc_obj_type_t type, int *firsts)
{
    for (hwloc_obj_t part = NULL; (part = hwloc_get_next_obj_by_type(machine, type, part));)
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (hwloc_bitmap_isset(part->cpuset, cpu))
                firsts[cpu] = hwloc_bitmap_first(part->cpuset);
}

lk_status lk_topology_load(lk_topology *topology)
{
    hwloc_topology_t machine = NULL;
    if (hwloc_topology_init(&machine) != 0)
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot start hwloc");
    /* That component would move the calling thread over every CPU, to read its cpuid. */
    hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED); /* others' CPUs */
    lk_status status = hwloc_topology_load(machine) == 0
                           ? LK_OK
                           : lk_fail(LK_FAILED, "hwloc cannot find the cores: %s", strerror(errno));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        topology->core[cpu] = cpu;
        topology->numa_node[cpu] = 0;
    }
    if (status == LK_OK) {
        label(machine, HWLOC_OBJ_CORE, topology->core);
        label(machine, HWLOC_OBJ_NUMANODE, topology->numa_node);
    }
    hwloc_topology_destroy(machine);
    return status;
}

lk_status lk_topology_of_machine(lk_topology *topology)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static lk_topology known;
    static lk_status loaded = LK_FAILED;
    pthread_mutex_lock(&lock);
    lk_status status = loaded = loaded == LK_OK ? LK_OK : lk_topology_load(&known);
    *topology = known;
    pthread_mutex_unlock(&lock);
    return status;
}

static cpu_set_t labels_of(const int *firsts, const cpu_set_t *mask)
{
    cpu_set_t labels;
    CPU_ZERO(&labels);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, mask))
            CPU_SET(firsts[cpu], &labels);
    return labels;
}

double lk_topology_share(const lk_topology *topology, const cpu_set_t *own, const cpu_set_t *masks,
                         int count)
{
    int users[CPU_SETSIZE] = {0};
    for (int i = 0; i < count; i++) {
        cpu_set_t cores = labels_of(topology->core, &masks[i]);
        for (int core = 0; core < CPU_SETSIZE; core++)
            users[core] += CPU_ISSET(core, &cores) != 0;
    }
    double share = 0;
    cpu_set_t cores = labels_of(topology->core, own);
    for (int core = 0; core < CPU_SETSIZE; core++)
        share += CPU_ISSET(core, &cores) ? 1.0 / users[core] : 0;
    return share;
}

cpu_set_t lk_topology_place(const lk_topology *topology, const cpu_set_t *own, int thread,
                            int threads)
{
    cpu_set_t nodes = labels_of(topology->numa_node, own), place = *own;
    int before = thread * CPU_COUNT(own) / threads;
    for (int node = 0; node < CPU_SETSIZE && before >= 0; node++) {
        if (!CPU_ISSET(node, &nodes))
            continue;
        CPU_ZERO(&place);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, own) && topology->numa_node[cpu] == node)
                CPU_SET(cpu, &place);
        before -= CPU_COUNT(&place);
    }
    return place;
}

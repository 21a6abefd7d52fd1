/* Places threads and memory on NUMA nodes. A thread is bound to a node and not to a core, so the
 * system can still move it away from a core that something else is using. */
#include "core/base/topology.h"
#include "core/cpu/cpu.h"

#include <string.h>

typedef struct placement {
    lk_topology topology;
    cpu_set_t own;
    int threads;
} placement;

static void bind_thread(const void *context, int64_t task, int thread)
{
    const placement *p = context;
    cpu_set_t place = lk_topology_place(&p->topology, &p->own, thread, p->threads);
    if (task > 0)
        sched_setaffinity(0, sizeof place, &place); /* if it fails, the old mask serves */
}

lk_status lk_cpu_bind_threads(lk_device *device)
{
    lk_cpu *cpu = (lk_cpu *)device;
    placement p = {.threads = cpu->threads};
    if (cpu->threads == 1 || sched_getaffinity(0, sizeof p.own, &p.own) != 0)
        return LK_OK;
    LK_TRY(lk_topology_of_machine(&p.topology));
    cpu_set_t first = lk_topology_place(&p.topology, &p.own, 0, p.threads);
    cpu->spans_numa_nodes = !CPU_EQUAL(&first, &p.own);
    if (cpu->spans_numa_nodes)
        lk_thread_pool_run_on_each(cpu->pool, bind_thread, &p);
    return LK_OK;
}

typedef struct clearing {
    char *memory;
    int64_t bytes, threads;
} clearing;

/* Kernels cut a buffer into the same stretches, so each thread finds its part of it nearby. */
static void clear_stretch(const void *context, int64_t task, int thread)
{
    const clearing *c = context;
    int64_t start = c->bytes * task / c->threads, end = c->bytes * (task + 1) / c->threads;
    (void)thread;
    memset(c->memory + start, 0, end - start);
}

void lk_cpu_touch(const lk_cpu *cpu, void *memory, int64_t bytes)
{
    enum { SMALL = 1 << 20 };
    if (cpu->spans_numa_nodes && bytes >= SMALL)
        lk_thread_pool_run_on_each(cpu->pool, clear_stretch,
                                   &(clearing){memory, bytes, cpu->threads});
    else
        memset(memory, 0, bytes);
}

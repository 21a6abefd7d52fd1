/* Divides a node's cores among its ranks, by their affinity masks. */
#include "dist/world.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A core that several ranks may run on counts for a share of one. */
static int count_share(const cpu_set_t *own, const cpu_set_t *masks, int ranks)
{
    double share = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int users = 0;
        for (int rank = 0; CPU_ISSET(cpu, own) && rank < ranks; rank++)
            users += CPU_ISSET(cpu, &masks[rank]) != 0;
        share += users ? 1.0 / users : 0;
    }
    return (int)lk_most(1, (int64_t)(share + 1e-6));
}

/* The launcher, which is the parent, may use what the job was given. */
static void describe_idle_cores(const cpu_set_t *masks, int ranks, lk_text *notice)
{
    cpu_set_t used, given;
    CPU_ZERO(&used);
    for (int rank = 0; rank < ranks; rank++)
        CPU_OR(&used, &used, &masks[rank]);
    if (getenv("OMPI_COMM_WORLD_SIZE") && sched_getaffinity(getppid(), sizeof given, &given) == 0 &&
        CPU_COUNT(&used) < CPU_COUNT(&given))
        snprintf(notice->text, sizeof notice->text,
                 "mpirun has bound this node's ranks to %d of its %d cores; to use all, add "
                 "--bind-to none",
                 CPU_COUNT(&used), CPU_COUNT(&given));
}

lk_status lk_world_count_threads(lk_world *world, int *threads, lk_text *notice)
{
    int ranks = lk_world_node_size(world);
    cpu_set_t own, *masks = lk_alloc(ranks, sizeof *masks);
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        CPU_ZERO(&own);
    lk_status status = lk_world_agree(world, masks ? LK_OK : LK_NO_MEMORY);
    if (status == LK_OK)
        status = lk_world_share_on_node(world, &own, sizeof own, masks);
    if (status == LK_OK && masks) {
        *threads = count_share(&own, masks, ranks);
        describe_idle_cores(masks, ranks, notice);
    }
    free(masks);
    return status;
}

lk_text lk_describe_binding(void)
{
    lk_text line = {""};
    cpu_set_t own;
    gethostname(line.text, sizeof line.text / 2);
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        return line;
    const char *separator = ", cores ";
    for (int first = 0, last = 0; first < CPU_SETSIZE; first = ++last) {
        if (!CPU_ISSET(first, &own))
            continue;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, &own))
            last++;
        size_t used = strlen(line.text);
        snprintf(line.text + used, sizeof line.text - used, last > first ? "%s%d-%d" : "%s%d",
                 separator, first, last);
        separator = ",";
    }
    return line;
}

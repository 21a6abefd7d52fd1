#include "dist/comm/affinity.h"

#include "dist/comm/world_internal.h"

#include <errno.h>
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
    return (int)lk_imax(1, (int64_t)(share + 1e-6));
}

/* The masks of the ranks on this node, and of their parent, which may use all of the job's cores.
 */
typedef struct affinities {
    cpu_set_t own, used, launcher;
    int share;
} affinities;

static lk_status gather_affinities(lk_world *world, affinities *a)
{
    int ranks = lk_world_node_size(world);
    lk_scoped_region region = {0};
    cpu_set_t *masks = NULL;
    *a = (affinities){0};
    sched_getaffinity(0, sizeof a->own, &a->own);
    sched_getaffinity(getppid(), sizeof a->launcher, &a->launcher);
    LK_TRY(lk_world_collect_on_node(world, &region, &a->own, sizeof a->own, (void **)&masks));
    for (int rank = 0; rank < ranks; rank++)
        CPU_OR(&a->used, &a->used, &masks[rank]);
    a->share = count_share(&a->own, masks, ranks);
    return LK_OK;
}

/* Unlike the environment, MPI's tool interface also sees mca-params.conf. It takes 0.2 s. */
static bool has_binding_policy(void)
{
    char policy[4096] = "";
    int index = 0, length = 0;
    MPI_T_cvar_handle handle;
    if (MPI_T_init_thread(MPI_THREAD_SERIALIZED, &(int){0}) != MPI_SUCCESS)
        return false;
    if (MPI_T_cvar_get_index("hwloc_base_binding_policy", &index) == MPI_SUCCESS &&
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &length) == MPI_SUCCESS) {
        if (length < (int)sizeof policy)
            MPI_T_cvar_read(handle, policy);
        MPI_T_cvar_handle_free(&handle);
    }
    MPI_T_finalize();
    return *policy;
}

/* Mapping by slot or by node only says where ranks start. Any other mapping also binds them. */
static bool mapping_binds(const char *policy)
{
    const char *colon = strrchr(policy, ':'), *unit = colon ? colon + 1 : policy;
    return strcasecmp(unit, "slot") != 0 && strcasecmp(unit, "node") != 0;
}

/* Whether Open MPI bound this process though nobody asked it to. */
static bool is_bound_by_default(void)
{
    static const char *const requests[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                           "OMPI_MCA_hwloc_base_bind_to_core",
                                           "OMPI_MCA_hwloc_base_bind_to_socket",
                                           "OMPI_MCA_hwloc_base_cpu_list",
                                           "OMPI_MCA_hwloc_base_cpu_set",
                                           "OMPI_MCA_hwloc_base_slot_list",
                                           "OMPI_MCA_rmaps_base_cpus_per_proc",
                                           "OMPI_MCA_rmaps_base_cpus_per_rank",
                                           "OMPI_MCA_rmaps_ppr_n_persocket",
                                           "OMPI_MCA_rmaps_rank_file_path",
                                           "OMPI_MCA_orte_rankfile"};
    const char *command = getenv("OMPI_COMMAND");
    const char *mapping = getenv("OMPI_MCA_rmaps_base_mapping_policy");
    if (!getenv("OMPI_MCA_orte_bound_at_launch") || (mapping && mapping_binds(mapping)))
        return false;
    /* A wrapper, such as numactl or a script, may have chosen the cores. */
    if (!command || strcmp(command, program_invocation_short_name) != 0)
        return false;
    for (int i = 0; i < LK_COUNT(requests); i++)
        if (getenv(requests[i]))
            return false;
    return !has_binding_policy();
}

lk_status lk_world_undo_default_binding(lk_world *world)
{
    affinities a;
    LK_TRY(gather_affinities(world, &a));
    if (!CPU_EQUAL(&a.used, &a.launcher) && is_bound_by_default())
        sched_setaffinity(0, sizeof a.launcher, &a.launcher); /* if it fails, the old mask serves */
    return LK_OK;
}

lk_status lk_world_count_threads(lk_world *world, int *threads, lk_text *warning)
{
    affinities a;
    LK_TRY(gather_affinities(world, &a));
    *threads = a.share;
    if (getenv("OMPI_COMM_WORLD_SIZE") && CPU_COUNT(&a.used) < CPU_COUNT(&a.launcher))
        *warning = lk_text_format(
            "this node's ranks are bound to %d of its %d cores; to use all, give mpirun "
            "--bind-to none",
            CPU_COUNT(&a.used), CPU_COUNT(&a.launcher));
    return LK_OK;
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
        line = lk_text_format(last > first ? "%s%s%d-%d" : "%s%s%d", line.text, separator, first,
                              last);
        separator = ",";
    }
    return line;
}

#include "dist/comm/affinity.h"

#include "dist/comm/world_internal.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

lk_core_share lk_divide_cores(const lk_topology *topology, const cpu_set_t *masks,
                              const lk_cgroup_limit *quotas, int ranks, int rank)
{
    double share = lk_topology_share(topology, &masks[rank], masks, ranks);
    int under_quota = 0;
    for (int other = 0; other < ranks; other++)
        under_quota += quotas[other].id == quotas[rank].id;
    double paid = fmin(share, quotas[rank].cores / under_quota);
    return (lk_core_share){.threads = (int)fmax(1, paid + 1e-6),
                           .is_exclusive =
                               paid == lk_topology_share(topology, &masks[rank], &masks[rank], 1)};
}

/* The masks of the ranks on this node, and of their parent, which may use all of the job's cores.
 */
typedef struct affinities {
    cpu_set_t *masks, used, launcher;
} affinities;

static lk_status gather_affinities(lk_world *world, lk_region *region, affinities *a)
{
    cpu_set_t own = {0};
    *a = (affinities){0};
    sched_getaffinity(0, sizeof own, &own);
    sched_getaffinity(getppid(), sizeof a->launcher, &a->launcher);
    LK_TRY(lk_world_collect_on_node(world, region, &own, sizeof own, (void **)&a->masks));
    for (int rank = 0; rank < lk_world_node_size(world); rank++)
        CPU_OR(&a->used, &a->used, &a->masks[rank]);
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
    lk_scoped_region region = {0};
    affinities a;
    LK_TRY(gather_affinities(world, &region, &a));
    if (!CPU_EQUAL(&a.used, &a.launcher) && is_bound_by_default())
        sched_setaffinity(0, sizeof a.launcher, &a.launcher); /* if it fails, the old mask serves */
    return LK_OK;
}

lk_status lk_world_divide_cores(lk_world *world, lk_core_share *share)
{
    lk_scoped_region region = {0};
    affinities a;
    lk_topology topology;
    lk_cgroup_limit quota = lk_cgroup_cpu_quota(LK_OWN_CGROUPS), *quotas = NULL;
    LK_TRY(gather_affinities(world, &region, &a));
    LK_TRY(lk_world_collect_on_node(world, &region, &quota, sizeof quota, (void **)&quotas));
    LK_TRY(lk_world_agree(world, lk_topology_of_machine(&topology)));
    *share = lk_divide_cores(&topology, a.masks, quotas, lk_world_node_size(world),
                             lk_world_node_rank(world));
    int used = (int)lk_topology_share(&topology, &a.used, &a.used, 1);
    int offered = (int)lk_topology_share(&topology, &a.launcher, &a.launcher, 1);
    if (getenv("OMPI_COMM_WORLD_SIZE") && used < offered)
        share->warning = lk_text_format(
            "this node's ranks are bound to %d of its %d cores; to use all, give mpirun "
            "--bind-to none",
            used, offered);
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

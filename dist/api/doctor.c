/* Reports what a launch has to work with, and tries an all-reduce as training would run it. */
#include "core/cpu/open.h"
#include "core/cuda/open.h"
#include "core/graph/ops.h"
#include "core/plan/plan.h"
#include "dist/comm/affinity.h"
#include "dist/comm/launcher.h"
#include "dist/comm/memory_limits.h"
#include "dist/comm/nccl.h"
#include "dist/comm/shared_file.h"
#include "dist/data/cache.h"
#include "dist/runtime/runtime.h"
#include "io/fs/file.h"
#include "io/fs/lock.h"
#include "io/hdf5/describe.h"

#include <math.h>

enum { ELEMENTS = 4 << 20, ROUNDS = 5 };

typedef struct report {
    lk_runtime *rt;
    lk_line_sink *sink;
    void *context;
} report;

LK_PRINTF(3) static void say(const report *r, const char *subject, const char *format, ...)
{
    char text[LK_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (r->rt->is_root)
        r->sink(r->context, subject, text);
}

static void describe_libraries(const report *r)
{
    int version = 0;
    say(r, "Lockstep", "%s", lk_version());
    say(r, "MPI", "%s", lk_mpi_library().text);
    say(r, "Launcher", "%s", lk_mpi_launchers().text);
    lk_cpu_describe(r->sink, r->context);
    lk_io_describe(r->sink, r->context);
    lk_cuda_describe(r->sink, r->context);
    if (lk_nccl_load(&version) == LK_OK)
        say(r, "NCCL", "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    else
        say(r, "NCCL", "%s", lk_error_message());
}

/* As rank 0 sees it. */
static lk_status describe_node(const report *r)
{
    double limit = lk_cgroup_memory_limit(LK_OWN_CGROUPS).bytes;
    double quota = lk_cgroup_cpu_quota(LK_OWN_CGROUPS).cores;
    const char *scratch = lk_temporary_directory();
    bool can_share = false;
    LK_TRY(lk_world_can_share_files(r->rt->world, &can_share));
    say(r, "Memory", "%.3g GB%s", lk_usable_memory() / 1e9,
        limit < lk_physical_memory() ? ", the limit of the cgroup" : " on the node");
    say(r, "CPU quota", "%s", isinf(quota) ? "none" : lk_text_format("%.3g cores", quota).text);
    say(r, "Data cache", "%.3g GB by default, %s",
        (double)lk_cache_bytes(&(lk_settings){.cache_bytes = -1}) / 1e9,
        can_share ? "shared by a node's ranks"
                  : "divided among a node's ranks, which cannot share files");
    if (lk_is_in_memory(scratch))
        say(r, "Scratch", "none by default, since %s is in memory", scratch);
    else
        say(r, "Scratch", "%s", scratch);
    say(r, "Run lock", "%s", lk_run_lock_describe().text);
    return LK_OK;
}

static lk_status describe_ranks(const report *r)
{
    lk_world *world = r->rt->world;
    for (int rank = 0; rank < lk_world_size(world); rank++) {
        char line[2 * sizeof(lk_text) + 2];
        snprintf(line, sizeof line, "%s: %s", lk_describe_binding().text,
                 r->rt->device->description.text);
        if (r->rt->is_root || rank == lk_world_rank(world))
            LK_TRY(lk_world_send_to_root(world, rank, line, sizeof line));
        say(r, "Rank", "%d on %s", rank, line);
    }
    return LK_OK;
}

static lk_status try_device(const report *r)
{
    static const lk_dtype dtypes[] = {LK_F32, LK_BF16};
    lk_device *device = r->rt->device;
    if (!device->backend->self_test || lk_debugging("no_self_test"))
        return LK_OK;
    for (int i = 0; i < LK_COUNT(dtypes); i++) {
        double start = lk_now();
        LK_TRY(lk_world_agree(r->rt->world, device->backend->self_test(device, dtypes[i], false)));
        say(r, "Self-test", "passed in %s, in %.1f s", lk_dtypes[dtypes[i]].name, lk_now() - start);
    }
    return LK_OK;
}

/* Every rank gives its number plus one, in every element. */
static lk_status plan_all_reduce(lk_runtime *rt, void **values, lk_plan **plan)
{
    *values = lk_mpi_queue_memory(rt->mpi_queue);
    if (!*values)
        LK_TRY(lk_device_allocate(rt->device, ELEMENTS * sizeof(float), values));
    lk_scoped_graph g = {0};
    lk_value x = lk_input(&g, *values, LK_F32, LK_SHAPE(ELEMENTS));
    lk_assign(&g, x, lk_constant(&g, LK_F32, rt->rank + 1));
    lk_exchange(&g, x, LK_ALL_REDUCE);
    return lk_plan_create(rt->device, &g, plan);
}

static lk_status time_all_reduce(lk_runtime *rt, const float *values, lk_plan *plan, float *last,
                                 double *seconds)
{
    for (int round = 0; round < ROUNDS; round++) {
        double start = lk_now();
        LK_TRY(lk_plan_run(plan));
        LK_TRY(lk_device_download(rt->device, last, values + ELEMENTS - 1, sizeof *last));
        *seconds = fmin(*seconds, lk_now() - start);
    }
    return LK_OK;
}

static lk_status try_all_reduce(const report *r)
{
    lk_runtime *rt = r->rt;
    void *values = NULL;
    lk_plan *plan = NULL;
    float sum = 0;
    double seconds = INFINITY, ranks = rt->ranks, bytes = ELEMENTS * sizeof(float);
    LK_TRY(lk_runtime_connect(rt, (lk_mpi_queue_options){.shared.own = ELEMENTS * sizeof(float)}));
    bool is_shared = lk_mpi_queue_memory(rt->mpi_queue);
    lk_status status = lk_world_agree(rt->world, plan_all_reduce(rt, &values, &plan));
    if (status == LK_OK)
        status =
            lk_world_leave_on_failure(rt->world, time_all_reduce(rt, values, plan, &sum, &seconds));
    if (status == LK_OK)
        status =
            lk_world_agree(rt->world, fabs(sum / (ranks * (ranks + 1) / 2) - 1) < 1e-5
                                          ? LK_OK
                                          : lk_fail(LK_FAILED, "an all-reduce came out wrong"));
    if (status == LK_OK && ranks > 1)
        say(r, "All-reduce", "correct; %.0f MB through %s in %.3g ms, which is %.3g GB/s",
            bytes / 1e6,
            rt->nccl    ? "NCCL"
            : is_shared ? "MPI with shared memory"
                        : "MPI",
            1e3 * seconds, bytes / seconds / 1e9);
    else if (status == LK_OK)
        say(r, "All-reduce", "needs two ranks or more; run this under mpirun or srun");
    lk_runtime_disconnect(rt);
    lk_plan_free(plan);
    lk_device_release(rt->device, is_shared ? NULL : values);
    return status;
}

lk_status lk_doctor(lk_world *world, const lk_resources *resources, lk_line_sink *sink,
                    void *context)
{
    LK_TRY(LK_REQUIRE(world));
    LK_TRY(LK_REQUIRE(sink));
    __attribute__((cleanup(lk_runtime_close))) lk_runtime rt = lk_runtime_of(world, resources);
    report r = {&rt, sink, context};
    if (rt.is_root) /* first, since this is most wanted when the device cannot be had */
        describe_libraries(&r);
    LK_TRY(describe_node(&r));
    LK_TRY(lk_runtime_open_device(&rt, resources));
    LK_TRY(describe_ranks(&r));
    LK_TRY(try_device(&r));
    return try_all_reduce(&r);
}

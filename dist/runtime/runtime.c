#include "dist/runtime/runtime.h"

#include "core/cpu/open.h"
#include "core/cuda/open.h"
#include "dist/comm/affinity.h"
#include "dist/comm/cancel.h"
#include "dist/comm/nccl.h"

#include <math.h>
#include <string.h>

lk_runtime lk_runtime_of(lk_world *world, const lk_resources *resources)
{
    lk_resources given = resources ? *resources : (lk_resources){0};
    return (lk_runtime){.world = world,
                        .rank = lk_world_rank(world),
                        .ranks = lk_world_size(world),
                        .is_root = lk_world_rank(world) == 0,
                        .created_at = lk_now(),
                        .threads = given.threads,
                        .listener = given.listener,
                        .interrupt = given.interrupt};
}

void lk_runtime_close(lk_runtime *rt)
{
    lk_runtime_disconnect(rt);
    lk_device_close(rt->device);
}

static lk_status open_cpu(lk_runtime *rt, const char *kind)
{
    enum { MAX_THREADS = 1024 };
    lk_core_share share;
    if (rt->threads < 0 || rt->threads > MAX_THREADS)
        return lk_fail(LK_INVALID, "the number of threads must be from 1 to %d, not %d",
                       MAX_THREADS, rt->threads);
    LK_TRY(lk_world_divide_cores(rt->world, &share));
    int threads = rt->threads ? rt->threads : share.threads;
    lk_status status =
        strcmp(kind, "cpu") == 0
            ? lk_cpu_open(threads, &rt->device)
            : lk_fail(LK_INVALID, "unknown device '%s'; choose from auto, cpu, cuda", kind);
    /* Fewer threads than cores may mean that other jobs have the rest, and we know not which. */
    if (status == LK_OK && share.is_exclusive && threads >= share.threads)
        status = lk_cpu_bind_threads(rt->device);
    LK_TRY(lk_world_agree(rt->world, status));
    if (*share.warning.text && (!rt->threads || rt->threads > share.threads))
        lk_warn(rt, "%s", share.warning.text);
    return LK_OK;
}

/* A scheduler may show each rank just one GPU; counting round robin then finds that one. */
static lk_status open_gpu(lk_runtime *rt)
{
    int node_rank = lk_world_node_rank(rt->world);
    lk_status status = lk_world_agree(rt->world, lk_cuda_open(node_rank, &rt->device));
    if (status != LK_OK) /* only a lack of memory is no fault of the launch */
        return status == LK_NO_MEMORY ? status : LK_INVALID;
    rt->is_on_gpu = true;
    rt->device->warn = rt->is_root ? rt->listener.notice : NULL;
    rt->device->warn_context = rt->listener.context;
    return LK_OK;
}

/* All ranks take GPUs, or none does. Going on without one that is there would waste the job. */
static lk_status open_any(lk_runtime *rt)
{
    double ranks_with_gpu = lk_cuda_sees_gpu();
    LK_TRY(lk_world_all_reduce(rt->world, &ranks_with_gpu, LK_F64, 1));
    if (ranks_with_gpu == 0)
        return open_cpu(rt, "cpu");
    lk_status status = open_gpu(rt);
    if (status == LK_OK)
        return LK_OK;
    if (ranks_with_gpu < rt->ranks)
        return lk_fail(status, "only %.0f of %d ranks see a GPU: %s; --device cpu runs without any",
                       ranks_with_gpu, rt->ranks, lk_error_message());
    return lk_fail(status,
                   "there is a GPU, but it cannot be used: %s; --device cpu runs without it",
                   lk_error_message());
}

lk_status lk_runtime_open_device(lk_runtime *rt, const lk_resources *resources)
{
    const char *kind = resources && resources->device ? resources->device : "auto";
    if (strcmp(kind, "auto") == 0)
        return open_any(rt);
    if (strcmp(kind, "cuda") != 0)
        return open_cpu(rt, kind);
    lk_status status = open_gpu(rt);
    if (status != LK_OK)
        lk_set_message("cannot use the device cuda: %s", lk_error_message());
    return status;
}

lk_status lk_runtime_self_test(const lk_runtime *rt, lk_dtype dtype)
{
    if (!rt->device->backend->self_test || lk_debugging("no_self_test"))
        return LK_OK;
    return rt->device->backend->self_test(rt->device, dtype, true);
}

lk_status lk_runtime_share_warnings(const lk_runtime *rt)
{
    for (int kind = 0; rt->is_on_gpu && kind < LK_FALLBACK_COUNT; kind++) {
        char *own = rt->device->fallbacks[kind].text;
        if (lk_world_agree(rt->world, *own ? lk_fail(LK_INVALID, "%s", own) : LK_OK) == LK_OK)
            continue;
        if (lk_world_has_left(rt->world))
            return LK_FAILED;
        if (!*own) {
            snprintf(own, sizeof(lk_text), "%s", lk_error_message());
            lk_warn(rt, "%s", own);
        }
    }
    return LK_OK;
}

static lk_status check_distinct_gpus(const lk_runtime *rt)
{
    enum { SIZE = sizeof rt->device->identity };
    int ranks = lk_world_node_size(rt->world), users = 0;
    lk_scoped_region region = {0};
    char *identities = NULL;
    LK_TRY(lk_world_collect_on_node(rt->world, &region, rt->device->identity, SIZE,
                                    (void **)&identities));
    for (int rank = 0; rank < ranks; rank++)
        users += memcmp(identities + rank * SIZE, rt->device->identity, SIZE) == 0;
    return lk_world_agree(
        rt->world, users == 1
                       ? LK_OK
                       : lk_fail(LK_INVALID, "%d ranks share one GPU, which NCCL refuses", users));
}

static lk_status connect_by_mpi(lk_runtime *rt, lk_mpi_queue_options options)
{
    if (rt->is_on_gpu) /* a GPU's buffers cannot lie in the node's shared memory */
        options.shared = (lk_window_size){0};
    options.warn = rt->is_root ? rt->listener.notice : NULL;
    options.warn_context = rt->listener.context;
    LK_TRY(lk_mpi_queue_open(rt->world, options, &rt->mpi_queue));
    rt->device->collective = lk_mpi_queue_collective(rt->mpi_queue);
    return LK_OK;
}

lk_status lk_runtime_connect(lk_runtime *rt, lk_mpi_queue_options options)
{
    /* On one rank NCCL has nothing to do, but a test on a single GPU can still call it. */
    if (rt->ranks == 1 && !lk_debugging("collectives"))
        return LK_OK;
    if (!rt->is_on_gpu || lk_debugging("no_nccl"))
        return connect_by_mpi(rt, options);
    if (check_distinct_gpus(rt) != LK_OK ||
        lk_world_agree(rt->world, lk_nccl_load(&(int){0})) != LK_OK) {
        lk_warn(rt, "gradients go through MPI by way of the host, which is slow: %s",
                lk_error_message());
        return connect_by_mpi(rt, options);
    }
    if (options.compresses && lk_world_node_count(rt->world) > 1)
        lk_warn(rt, "distributed.compression is left out, because NCCL would add in bf16");
    return lk_nccl_open(rt->world, rt->device, &rt->nccl);
}

void lk_runtime_disconnect(lk_runtime *rt)
{
    lk_nccl_close(rt->nccl);
    lk_mpi_queue_close(rt->mpi_queue);
    rt->nccl = NULL;
    rt->mpi_queue = NULL;
    if (rt->device)
        rt->device->collective = (lk_collective){0};
}

void lk_runtime_watch_interrupt(const lk_runtime *rt)
{
    lk_world_arm_cancel(rt->world, (lk_stop_cause){rt->interrupt, .deadline = INFINITY});
}

lk_status lk_runtime_ignore_interrupt(const lk_runtime *rt, lk_status status)
{
    lk_world_disarm_cancel(rt->world);
    if (status == LK_STOPPED)
        return lk_fail(LK_FAILED, "stopped before the end; nothing was written");
    return status;
}

/* Chooses every rank's device, and how the devices sum: NCCL between GPUs, and MPI otherwise. */
#include "core/cuda/open.h"
#include "dist/nccl.h"
#include "dist/trainer.h"

#include <string.h>

static lk_status open_cpu(lk_trainer *t, const char *kind, int wanted_threads)
{
    enum { MOST_THREADS = 1024 };
    int threads = 0;
    lk_text idle_cores = {""};
    if (wanted_threads < 0 || wanted_threads > MOST_THREADS)
        return lk_fail(LK_INVALID, "the number of threads must be from 1 to %d, not %d",
                       MOST_THREADS, wanted_threads);
    LK_TRY(lk_world_count_threads(t->world, &threads, &idle_cores));
    LK_TRY(lk_world_agree(
        t->world, lk_device_open(kind, wanted_threads ? wanted_threads : threads, &t->device)));
    if (*idle_cores.text && (!wanted_threads || wanted_threads > threads))
        lk_notify(t, "%s", idle_cores.text);
    return LK_OK;
}

/* A scheduler may show each rank just one GPU; counting round robin then finds that one. */
static lk_status open_gpu(lk_trainer *t)
{
    lk_status status =
        lk_world_agree(t->world, lk_device_open("cuda", lk_world_node_rank(t->world), &t->device));
    if (status != LK_OK) {
        lk_device_close(t->device);
        t->device = NULL;
    }
    return status;
}

/* All ranks take GPUs, or none does. */
static lk_status open_any(lk_trainer *t, int threads)
{
    double ranks_with_gpu = lk_cuda_sees_gpu();
    LK_TRY(lk_world_sum(t->world, &ranks_with_gpu, LK_F64, 1));
    if (ranks_with_gpu > 0 && open_gpu(t) == LK_OK)
        return LK_OK;
    if (ranks_with_gpu > 0)
        lk_notify(t, "using the CPU, although there is a GPU: %s", lk_error_message());
    return open_cpu(t, "cpu", threads);
}

static lk_status check_gpus_apart(lk_trainer *t)
{
    enum { SIZE = sizeof t->device->identity };
    int ranks = lk_world_node_size(t->world), users = 0;
    char(*identities)[SIZE] = lk_region_alloc(&t->region, ranks, SIZE);
    LK_TRY(lk_world_agree(t->world, identities ? LK_OK : LK_NO_MEMORY));
    LK_TRY(lk_world_share_on_node(t->world, t->device->identity, SIZE, identities));
    for (int rank = 0; identities && rank < ranks; rank++)
        users += memcmp(identities[rank], t->device->identity, SIZE) == 0;
    return lk_world_agree(
        t->world, users > 1
                      ? lk_fail(LK_INVALID, "%d ranks share one GPU, which NCCL refuses", users)
                      : LK_OK);
}

static lk_status sum_with_mpi(void *world, void *data, lk_dtype dtype, int64_t count)
{
    return lk_world_sum(world, data, dtype, count);
}

static lk_status connect(lk_trainer *t)
{
    /* On one rank NCCL has nothing to do, but a test on a single GPU can still call it. */

    if (lk_world_size(t->world) == 1 && !lk_debugging("collectives"))
        return LK_OK;
    t->device->collective = (lk_collective){.sum = sum_with_mpi, .context = t->world};
    if (!t->device->collective_stream)
        return LK_OK;
    if (check_gpus_apart(t) == LK_OK && lk_world_agree(t->world, lk_nccl_load(&(int){0})) == LK_OK)
        return lk_nccl_open(t->world, t->device, &t->nccl);
    lk_notify(t, "gradients go through MPI by way of the host, which is slow: %s",
              lk_error_message());
    return LK_OK;
}

lk_status lk_devices_open(lk_trainer *t, const lk_resources *resources)
{
    const char *kind = resources->device ? resources->device : "auto";
    if (strcmp(kind, "auto") == 0)
        LK_TRY(open_any(t, resources->threads));
    else if (strcmp(kind, "cuda") != 0)
        LK_TRY(open_cpu(t, kind, resources->threads));
    else if (open_gpu(t) != LK_OK)
        return lk_fail(LK_INVALID, "cannot use the device cuda: %s", lk_error_message());
    return connect(t);
}

void lk_devices_disconnect(lk_trainer *t)
{
    lk_nccl_close(t->nccl);
    t->nccl = NULL;
    if (t->device)
        t->device->collective = (lk_collective){0};
}

/* Chooses every rank's device, and how the devices sum: NCCL between GPUs, and MPI otherwise. */
#include "core/cuda/open.h"
#include "dist/api/trainer.h"
#include "dist/comm/nccl.h"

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
        lk_warn(t, "%s", idle_cores.text);
    return LK_OK;
}

static void warn(void *trainer, const char *text)
{
    const lk_trainer *t = trainer;
    lk_warn(t, "%s", text);
}

/* A scheduler may show each rank just one GPU; counting round robin then finds that one. */
static lk_status open_gpu(lk_trainer *t)
{
    LK_TRY(
        lk_world_agree(t->world, lk_device_open("cuda", lk_world_node_rank(t->world), &t->device)));
    t->device->warn = warn;
    t->device->warn_context = t;
    return LK_OK;
}

/* All ranks take GPUs, or none does. Going on without one that is there would waste the job. */
static lk_status open_any(lk_trainer *t, int threads)
{
    double ranks_with_gpu = lk_cuda_sees_gpu();
    LK_TRY(lk_world_all_reduce(t->world, &ranks_with_gpu, LK_F64, 1));
    if (ranks_with_gpu == 0)
        return open_cpu(t, "cpu", threads);
    return open_gpu(t) == LK_OK
               ? LK_OK
               : lk_fail(LK_INVALID,
                         "there is a GPU, but it cannot be used: %s; --device cpu runs without it",
                         lk_error_message());
}

lk_status lk_devices_prepare(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    lk_device *device = t->device;
    device->tf32 = lk_get_flag(model->train, "tf32");
    if (!device->backend->self_test || lk_debugging("no_self_test"))
        return LK_OK;
    return device->backend->self_test(
        device, lk_is_half(model->autocast) ? model->autocast : model->dtype, true);
}

lk_status lk_devices_share_warnings(lk_trainer *t)
{
    for (int kind = 0; t->device->collective_stream && kind < LK_FALLBACK_COUNT; kind++) {
        char *own = t->device->fallbacks[kind].text;
        if (lk_world_agree(t->world, *own ? lk_fail(LK_INVALID, "%s", own) : LK_OK) == LK_OK)
            continue;
        if (lk_world_has_left(t->world))
            return LK_FAILED;
        if (!*own) {
            snprintf(own, sizeof(lk_text), "%s", lk_error_message());
            warn(t, own);
        }
    }
    return LK_OK;
}

static lk_status check_gpus_apart(lk_trainer *t)
{
    enum { SIZE = sizeof t->device->identity };
    int ranks = lk_world_node_size(t->world), users = 0;
    char(*identities)[SIZE] = lk_region_alloc(&t->region, ranks, SIZE);
    LK_TRY(lk_world_agree(t->world, identities ? LK_OK : LK_NO_MEMORY));
    LK_TRY(lk_world_all_gather_on_node(t->world, t->device->identity, SIZE, identities));
    for (int rank = 0; identities && rank < ranks; rank++)
        users += memcmp(identities[rank], t->device->identity, SIZE) == 0;
    return lk_world_agree(
        t->world, users > 1
                      ? lk_fail(LK_INVALID, "%d ranks share one GPU, which NCCL refuses", users)
                      : LK_OK);
}

static void note_exchange(void *trainer, lk_exchange_kind kind, double start, double end)
{
    static const char *const names[] = {
        [LK_REDUCE_SCATTER] = "reduce", [LK_ALL_GATHER] = "gather", [LK_ALL_REDUCE] = "sum"};
    lk_trainer *t = trainer;
    lk_tracer_note(&t->tracer, LK_TRACK_EXCHANGES, names[kind & LK_ALL_REDUCE], t->launched_step,
                   start, end);
}

static lk_status connect_by_mpi(lk_trainer *t, int64_t shared_bytes)
{
    lk_mpi_queue_options options = {shared_bytes, t->job.settings.compresses, note_exchange, t};
    LK_TRY(lk_mpi_queue_open(t->world, options, &t->courier));
    t->device->collective = lk_mpi_queue_collective(t->courier);
    for (const lk_text *fallback = lk_mpi_queue_fallbacks(t->courier); *fallback->text; fallback++)
        lk_warn(t, "%s", fallback->text);
    return LK_OK;
}

lk_status lk_devices_connect(lk_trainer *t, int64_t shared_bytes)
{
    /* On one rank NCCL has nothing to do, but a test on a single GPU can still call it. */
    if (lk_world_size(t->world) == 1 && !lk_debugging("collectives"))
        return LK_OK;
    if (!t->device->collective_stream)
        return connect_by_mpi(t, shared_bytes);
    if (lk_debugging("no_nccl"))
        return connect_by_mpi(t, 0);
    if (check_gpus_apart(t) != LK_OK ||
        lk_world_agree(t->world, lk_nccl_load(&(int){0})) != LK_OK) {
        lk_warn(t, "gradients go through MPI by way of the host, which is slow: %s",
                lk_error_message());
        return connect_by_mpi(t, 0);
    }
    if (t->job.settings.compresses && lk_world_node_count(t->world) > 1)
        lk_warn(t, "distributed.compression is left out, because NCCL would add in bf16");
    return lk_nccl_open(t->world, t->device, &t->nccl);
}

lk_status lk_devices_open(lk_trainer *t, const lk_resources *resources)
{
    const char *kind = resources->device ? resources->device : "auto";
    if (strcmp(kind, "auto") == 0)
        return open_any(t, resources->threads);
    if (strcmp(kind, "cuda") != 0)
        return open_cpu(t, kind, resources->threads);
    return open_gpu(t) == LK_OK
               ? LK_OK
               : lk_fail(LK_INVALID, "cannot use the device cuda: %s", lk_error_message());
}

void lk_devices_disconnect(lk_trainer *t)
{
    lk_nccl_close(t->nccl);
    lk_mpi_queue_close(t->courier);
    t->nccl = NULL;
    t->courier = NULL;
    if (t->device)
        t->device->collective = (lk_collective){0};
}

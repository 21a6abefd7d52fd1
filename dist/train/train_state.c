/* Where a run's numbers live: how they are divided among the ranks, and their room on the device.
 */
#include "dist/api/trainer.h"

#include "dist/comm/memory_limits.h"
#include "dist/train/memory_check.h"

static int64_t bytes_of(const lk_trainer *t, int64_t elements)
{
    return lk_round_up(elements * lk_dtypes[t->job.model->dtype].size, LK_ALIGNMENT);
}

lk_status lk_state_allocate(lk_trainer *t, bool for_training)
{
    const lk_model *model = t->job.model;
    lk_train_buffers *memory = &t->memory;
    int64_t tally_bytes = model->accumulator_capacity * (int64_t)sizeof(double);
    LK_TRY(lk_devices_prepare(t));
    LK_TRY(lk_device_allocate(t->device, sizeof(lk_step_scalars), (void **)&memory->scalars));
    LK_TRY(lk_device_allocate(t->device, tally_bytes, (void **)&memory->accumulators));
    LK_TRY(lk_device_allocate(t->device, tally_bytes, (void **)&memory->shift_estimate));
    t->tally = lk_region_alloc(&t->region, tally_bytes, 1);
    t->scores = lk_region_alloc(&t->region, 1 + model->metric_count, sizeof(lk_score));
    t->scored = lk_region_alloc(&t->region, model->field_count + model->layer_count, sizeof(bool));
    t->fresh = lk_region_alloc(&t->region, model->parameter_count, sizeof(bool));
    if (!t->tally || !t->scores || !t->scored || !t->fresh)
        return LK_NO_MEMORY;
    lk_model_mark_criterion_inputs(model, t->scored);
    lk_model_needs(model, t->scored);
    if (for_training)
        return LK_OK;
    LK_TRY(lk_layout_create(&t->region, model, (lk_placement){.ranks = 1}, &t->layout));
    return lk_device_allocate(t->device, bytes_of(t, t->layout.parameters_size),
                              &memory->parameters);
}

static lk_status allocate_or_carve(lk_trainer *t, char **room, int64_t bytes, void **memory)
{
    if (!*room)
        return lk_device_allocate(t->device, bytes, memory);
    *memory = *room;
    *room += bytes;
    return LK_OK;
}

static lk_status allocate_buffers(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    const lk_buffer_layout *d = &t->layout;
    lk_train_buffers *memory = &t->memory;
    char *window = lk_mpi_queue_memory(t->courier);
    t->shares_sums = window;
    t->shares_parameters = window && d->sharded;
    LK_TRY(
        allocate_or_carve(t, &window, bytes_of(t, t->layout.gradients_size), &memory->gradients));
    window = d->sharded ? window : NULL;
    LK_TRY(
        allocate_or_carve(t, &window, bytes_of(t, t->layout.parameters_size), &memory->parameters));
    for (int i = 0; i < model->moment_count; i++)
        LK_TRY(lk_device_allocate(t->device, bytes_of(t, d->buckets * d->shard_size),
                                  &memory->moments[i]));
    int64_t counts = (1 + lk_layout_count_rows(&t->layout)) * model->loss_count;
    return lk_device_allocate(t->device, counts * (int64_t)sizeof(double),
                              (void **)&memory->counts);
}

/* Each allocation alone may well succeed, and the system then kill the process that touches it. */
static lk_status check_fit(const lk_trainer *t)
{
    const lk_model *model = t->job.model;
    const lk_buffer_layout *d = &t->layout;
    bool on_host = !t->device->collective_stream;
    int users = on_host ? lk_world_node_size(t->world) : 1;
    int64_t elements = t->layout.parameters_size + t->layout.gradients_size +
                       model->moment_count * d->buckets * d->shard_size;
    double needed = (double)bytes_of(t, elements) * users;
    double room =
        on_host ? lk_physical_memory() : (double)t->device->backend->free_bytes(t->device);
    return needed <= room ? LK_OK
                          : lk_fail(LK_NO_MEMORY,
                                    "out of memory: parameters, gradients and moments take %.3g GB "
                                    "on %d rank%s, but the %s has %.3g GB",
                                    needed / 1e9, users, users > 1 ? "s" : "",
                                    on_host ? "node" : "GPU", room / 1e9);
}

lk_status lk_state_allocate_for_training(lk_trainer *t)
{
    lk_placement placement = {lk_world_rank(t->world), lk_world_size(t->world),
                              .on_gpus = t->device->collective_stream != NULL,
                              .on_one_node = lk_world_node_count(t->world) == 1,
                              .shard_optimizer = t->job.settings.shard_optimizer};
    lk_status status = lk_layout_create(&t->region, t->job.model, placement, &t->layout);
    LK_TRY(lk_world_agree(t->world, status == LK_OK ? check_fit(t) : status));
    if (!t->job.is_embedded)
        LK_TRY(lk_check_host_memory(t));
    LK_TRY(lk_devices_connect(
        t, bytes_of(t, t->layout.gradients_size) +
               (t->layout.sharded ? bytes_of(t, t->layout.parameters_size) : 0)));
    return lk_world_agree(t->world, allocate_buffers(t));
}

void lk_state_release(lk_trainer *t)
{
    const lk_train_buffers *memory = &t->memory;
    void *const blocks[] = {t->shares_parameters ? NULL : memory->parameters,
                            t->shares_sums ? NULL : memory->gradients,
                            memory->scalars,
                            memory->counts,
                            memory->accumulators,
                            memory->shift_estimate,
                            t->flaws};
    for (int i = 0; i < LK_COUNT(blocks); i++)
        lk_device_release(t->device, blocks[i]);
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        lk_device_release(t->device, memory->moments[i]);
    for (int i = 0; i < LK_MAX_TERMS; i++)
        lk_device_release(t->device, t->terms[i]);
    lk_snapshot_free(t);
    lk_region_free(&t->score_arrays);
}

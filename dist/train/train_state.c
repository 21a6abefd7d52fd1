#include "dist/train/train_state.h"

#include "dist/comm/memory_limits.h"
#include "nn/train/lbfgs_graphs.h"

#include <stdlib.h>
#include <string.h>

static lk_status allocate_doubles(const lk_train_state *s, int64_t count, double **memory)
{
    return lk_device_allocate(s->runtime->device, count * (int64_t)sizeof(double), (void **)memory);
}

lk_status lk_state_create(lk_train_state *s, const lk_runtime *runtime, const lk_model *model,
                          lk_placement placement)
{
    s->runtime = runtime;
    s->model = model;
    s->needs_init = lk_region_alloc(&s->region, model->parameter_count, sizeof(bool));
    s->staging = lk_alloc(runtime->ranks > 1 ? LK_STAGING_BYTES : 1, 1);
    if (!s->needs_init || !s->staging)
        return LK_NO_MEMORY;
    LK_TRY(lk_layout_create(&s->region, model, placement, &s->layout));
    LK_TRY(allocate_doubles(s, model->accumulator_capacity, &s->buffers.accumulators));
    LK_TRY(allocate_doubles(s, model->accumulator_capacity, &s->buffers.shift_estimate));
    return lk_device_allocate(runtime->device, sizeof(lk_step_scalars),
                              (void **)&s->buffers.scalars);
}

void lk_state_free(lk_train_state *s)
{
    if (!s->runtime)
        return;
    const lk_train_buffers *b = &s->buffers;
    void *const blocks[] = {b->shares_parameters ? NULL : b->parameters,
                            s->shares_gradients ? NULL : b->gradients,
                            b->average,
                            b->history,
                            b->lbfgs_numbers,
                            b->scalars,
                            b->counts,
                            b->accumulators,
                            b->shift_estimate};
    for (int i = 0; i < LK_COUNT(blocks); i++)
        lk_device_release(s->runtime->device, blocks[i]);
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        lk_device_release(s->runtime->device, b->moments[i]);
    free(s->staging);
    lk_region_free(&s->region);
}

static lk_status allocate(const lk_train_state *s, int64_t elements, void **memory)
{
    return lk_device_allocate(s->runtime->device, lk_layout_bytes(&s->layout, elements), memory);
}

/* Of the ranks that share a memory. */
static double state_bytes(const lk_buffer_layout *l, int ranks, bool trains)
{
    if (!trains)
        return (double)lk_layout_bytes(l, l->parameters_size) * ranks;
    int64_t elements = l->parameters_size + l->gradients_size + lk_layout_optimizer_size(l);
    return (double)lk_layout_bytes(l, elements) * ranks -
           (double)lk_shared_bytes_of(l).common * (ranks - 1);
}

static lk_status check_room(const lk_train_state *s, bool trains, int users, const char *limit,
                            double room)
{
    const lk_runtime *rt = s->runtime;
    double needed = state_bytes(&s->layout, users, trains);
    if (needed <= room)
        return LK_OK;
    lk_scoped_region region = {0};
    lk_buffer_layout sharded;
    LK_TRY(lk_layout_create(&region, s->model,
                            (lk_placement){rt->rank, rt->ranks, .shard_parameters = true},
                            &sharded));
    const char *advice = s->model->history_size ? ""
                         : state_bytes(&sharded, users, trains) <= room
                             ? "; distributed.shard_parameters: true would make room for them"
                             : "; divide them among more ranks with distributed.shard_parameters";
    return lk_fail(LK_NO_MEMORY, "out of memory: %s take %.3g GB on %d rank%s, but %s %.3g GB%s",
                   trains ? "parameters, gradients and moments" : "the parameters", needed / 1e9,
                   users, users > 1 ? "s" : "", limit, fmax(room, 0) / 1e9, advice);
}

/* Each allocation alone may well succeed, and the system then kill the process that touches it. */
lk_status lk_state_check_fit(const lk_train_state *s, bool trains)
{
    const lk_runtime *rt = s->runtime;
    if (rt->is_on_gpu)
        return check_room(s, trains, 1, "the GPU has",
                          (double)rt->device->backend->free_bytes(rt->device));
    return check_room(s, trains, lk_world_node_size(rt->world), "the node has",
                      lk_physical_memory());
}

lk_status lk_state_allocate_for_inference(lk_train_state *s)
{
    LK_TRY(lk_state_check_fit(s, false));
    if (!s->runtime->is_on_gpu) {
        LK_TRY(check_room(s, false, 1, "the job's cgroup allows", lk_usable_memory()));
        LK_TRY(check_room(s, false, 1, "ulimit -v or -d leaves",
                          lk_free_address_space().own - LK_THREADS_MARGIN));
    }
    return allocate(s, s->layout.parameters_size, &s->buffers.parameters);
}

/* Without a sharded optimizer, every rank would write all parameters. */
lk_window_size lk_shared_bytes_of(const lk_buffer_layout *l)
{
    return (lk_window_size){.own = l->shards_gradients ? 0 : lk_layout_bytes(l, l->gradients_size),
                            .common = l->sharded ? lk_layout_bytes(l, l->parameters_size) : 0};
}

lk_status lk_state_allocate_for_training(lk_train_state *s)
{
    const lk_buffer_layout *l = &s->layout;
    lk_train_buffers *b = &s->buffers;
    char *window = lk_mpi_queue_memory(s->runtime->mpi_queue);
    s->shares_gradients = window;
    b->shares_parameters = window && l->sharded;
    b->only_reads = b->shares_parameters && lk_world_node_rank(s->runtime->world) > 0;
    if (s->shares_gradients)
        b->gradients = window;
    else
        LK_TRY(allocate(s, l->gradients_size, &b->gradients));
    if (b->shares_parameters)
        b->parameters = lk_mpi_queue_common_memory(s->runtime->mpi_queue);
    else
        LK_TRY(allocate(s, l->parameters_size, &b->parameters));
    for (int i = 0; i < s->model->moment_count; i++)
        LK_TRY(allocate(s, l->moment_size, &b->moments[i]));
    if (lk_layout_average_size(l))
        LK_TRY(allocate(s, lk_layout_average_size(l), &b->average));
    if (lk_layout_history_size(l)) {
        LK_TRY(allocate(s, lk_layout_history_size(l), &b->history));
        LK_TRY(lk_device_allocate(s->runtime->device, lk_lbfgs_number_bytes(s->model),
                                  (void **)&b->lbfgs_numbers));
    }
    return allocate_doubles(s, (1 + lk_layout_count_rows(l)) * s->model->loss_count, &b->counts);
}

void lk_state_set_needs_init(lk_train_state *s, bool needs_init)
{
    memset(s->needs_init, needs_init, s->model->parameter_count * sizeof(bool));
}

lk_status lk_state_check_statistics(const lk_train_state *s, const bool *needed)
{
    const lk_model *model = s->model;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (p->role == LK_DATASET_STAT && s->needs_init[p - model->parameters] &&
            (!needed || needed[model->field_count + (p->layer - model->layers)]))
            return lk_fail(LK_INVALID,
                           "there is no training set to measure '%s' on; set that parameter first",
                           p->name);
    return LK_OK;
}

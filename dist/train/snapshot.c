#include "dist/train/snapshot.h"

#include "core/plan/plan.h"
#include "dist/comm/watchdog.h"
#include "dist/data/sampler.h"
#include "dist/train/pretrained.h"
#include "io/job/settings.h"

#include <stdlib.h>
#include <string.h>

/* A buffer of which every rank has all. */
typedef struct whole_buffer {
    int index; /* in the snapshot */
    char *device;
    int64_t bytes; /* that are in use */
} whole_buffer;

enum { WHOLE_BUFFERS = 3 };

static whole_buffer whole_buffer_at(const lk_train_state *s, int i)
{
    const lk_train_buffers *b = &s->buffers;
    int64_t vector = lk_layout_bytes(&s->layout, s->layout.trained_size);
    int64_t rows = 2 * lk_lbfgs_stored_pairs(s->model, &s->progress.lbfgs);
    const whole_buffer all[WHOLE_BUFFERS] = {
        {0, b->parameters, lk_state_parameter_bytes(s)},
        {LK_SNAPSHOT_AVERAGE, b->average, b->average ? vector : 0},
        {LK_SNAPSHOT_HISTORY, b->history, b->history ? rows * vector : 0}};
    return all[i];
}

static lk_status add_buffer(lk_train_state *s, int index, int64_t elements)
{
    s->snapshot.buffers[index] = lk_alloc(lk_layout_bytes(&s->layout, elements), 1);
    return s->snapshot.buffers[index] ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_snapshot_reset(lk_train_state *s)
{
    const lk_buffer_layout *l = &s->layout;
    lk_snapshot_free(&s->snapshot);
    for (int i = 0; i <= s->moment_count; i++)
        LK_TRY(add_buffer(s, i, i ? lk_layout_bucketed_size(l) : l->parameters_size));
    if (s->buffers.average)
        LK_TRY(add_buffer(s, LK_SNAPSHOT_AVERAGE, lk_layout_average_size(l)));
    return s->buffers.history ? add_buffer(s, LK_SNAPSHOT_HISTORY, lk_layout_history_size(l))
                              : LK_OK;
}

void lk_snapshot_restart_average(lk_train_state *s, const lk_parameter *p)
{
    char *average = s->snapshot.buffers[LK_SNAPSHOT_AVERAGE];
    lk_tensor values = lk_layout_parameter(&s->layout, s->snapshot.buffers[0], p);
    if (average && p->role == LK_TRAINED)
        memcpy(lk_layout_parameter(&s->layout, average, p).data, values.data,
               lk_tensor_bytes(&values));
}

lk_status lk_snapshot_initialize(lk_train_state *s)
{
    lk_device *device = s->runtime->device;
    LK_TRY(lk_snapshot_reset(s));
    if (!s->is_edited) {
        lk_graph g = {0};
        lk_build_init(&g, &s->layout, &s->buffers);
        LK_TRY(lk_graph_run_once(device, &g));
        lk_state_set_needs_init(s, true);
    }
    LK_TRY(lk_device_download(device, s->snapshot.buffers[0], s->buffers.parameters,
                              lk_state_parameter_bytes(s)));
    LK_EACH (p, s->model->parameters, s->model->parameter_count)
        lk_snapshot_restart_average(s, p);
    return LK_OK;
}

/* A rank whose device fails goes on with the messages, and all hear of it at the end. */
typedef struct snapshot_transfer {
    lk_train_state *state;
    char *staging;         /* for one bucket, on the other ranks */
    int64_t bucket, shard; /* bytes */
    lk_status status;
} snapshot_transfer;

static char *on_host(const snapshot_transfer *t, int buffer, int64_t offset)
{
    return t->state->runtime->is_root ? t->state->snapshot.buffers[buffer] + offset : t->staging;
}

static void upload(snapshot_transfer *t, void *to, const void *host, int64_t bytes)
{
    if (t->status == LK_OK)
        t->status = lk_device_upload(t->state->runtime->device, to, host, bytes);
}

static void download(snapshot_transfer *t, void *host, const void *from, int64_t bytes)
{
    if (t->status == LK_OK)
        t->status = lk_device_download(t->state->runtime->device, host, from, bytes);
}

static lk_status broadcast_whole(snapshot_transfer *t, whole_buffer r)
{
    for (int64_t done = 0; done < r.bytes; done += t->bucket) {
        int64_t size = lk_imin(t->bucket, r.bytes - done);
        LK_TRY(lk_world_broadcast(t->state->runtime->world, on_host(t, r.index, done), size));
        upload(t, r.device + done, on_host(t, r.index, done), size);
    }
    return LK_OK;
}

static lk_status broadcast(snapshot_transfer *t)
{
    lk_train_state *s = t->state;
    lk_world *world = s->runtime->world;
    LK_TRY(lk_world_broadcast(world, &s->progress, sizeof s->progress));
    upload(t, &s->buffers.scalars->updates, &(double){(double)s->progress.updates}, sizeof(double));
    s->has_gradient = false;
    s->multiplied_pairs = 0;
    for (int i = 0; i < WHOLE_BUFFERS; i++)
        LK_TRY(broadcast_whole(t, whole_buffer_at(s, i)));
    for (int i = 0; i < s->moment_count; i++)
        for (int64_t bucket = 0; bucket < s->layout.buckets; bucket++) {
            char *whole = on_host(t, 1 + i, bucket * t->bucket);
            LK_TRY(lk_world_broadcast(world, whole, t->bucket));
            upload(t, (char *)s->buffers.moments[i] + bucket * t->shard,
                   whole + lk_layout_bytes(&s->layout, s->layout.shard_start), t->shard);
        }
    return LK_OK;
}

static lk_status gather_bucket(snapshot_transfer *t, int moment, int64_t bucket)
{
    const lk_train_state *s = t->state;
    const lk_runtime *rt = s->runtime;
    for (int rank = 0; rank < (s->layout.sharded ? rt->ranks : 1); rank++) {
        char *shard = on_host(t, 1 + moment, bucket * t->bucket + rank * t->shard);
        if (rank == rt->rank)
            download(t, shard, (char *)s->buffers.moments[moment] + bucket * t->shard, t->shard);
        if (rank == rt->rank || rt->is_root)
            LK_TRY(lk_world_send_to_root(rt->world, rank, shard, t->shard));
    }
    return LK_OK;
}

static lk_status gather(snapshot_transfer *t)
{
    const lk_train_state *s = t->state;
    for (int i = 0; s->runtime->is_root && i < WHOLE_BUFFERS; i++) {
        whole_buffer r = whole_buffer_at(s, i);
        if (r.bytes)
            download(t, s->snapshot.buffers[r.index], r.device, r.bytes);
    }
    for (int i = 0; i < s->moment_count; i++)
        for (int64_t bucket = 0; bucket < s->layout.buckets; bucket++) {
            LK_TRY(gather_bucket(t, i, bucket));
            lk_world_beat(s->runtime->world);
        }
    return LK_OK;
}

/* `status` tells whether this rank is ready. */
static lk_status copy_state(lk_train_state *s, lk_status (*direction)(snapshot_transfer *t),
                            lk_status status)
{
    enum { WITHOUT_BUCKETS = 1 << 20 }; /* bytes at a time, if nothing is trained */
    const lk_buffer_layout *l = &s->layout;
    snapshot_transfer t = {
        s, .bucket = l->buckets ? lk_layout_bytes(l, l->bucket_size) : WITHOUT_BUCKETS,
        .shard = lk_layout_bytes(l, l->shard_size)};
    if (!s->runtime->is_root && !(t.staging = lk_alloc(t.bucket, 1)))
        status = LK_NO_MEMORY;
    status = lk_world_agree(s->runtime->world, status);
    if (status == LK_OK)
        status = direction(&t);
    free(t.staging);
    return status == LK_OK ? lk_world_agree(s->runtime->world, t.status) : status;
}

lk_status lk_snapshot_broadcast(lk_train_state *s)
{
    lk_status status = copy_state(s, broadcast, LK_OK);
    s->has_values = status == LK_OK;
    lk_snapshot_free(&s->snapshot);
    return status;
}

lk_status lk_snapshot_take(lk_train_state *s)
{
    return copy_state(s, gather, s->runtime->is_root ? lk_snapshot_reset(s) : LK_OK);
}

lk_status lk_state_ensure_values(lk_train_state *s)
{
    const lk_runtime *rt = s->runtime;
    if (s->has_values)
        return LK_OK;
    s->progress = (lk_progress){.examples = 1,
                                .shuffle_version = LK_SHUFFLE_VERSION,
                                .loss_scale = LK_FIRST_LOSS_SCALE,
                                .job_version = LK_JOB_VERSION};
    LK_TRY(lk_world_agree(rt->world, rt->is_root ? lk_snapshot_initialize(s) : LK_OK));
    lk_state_set_needs_init(s, true);
    LK_TRY(lk_world_agree(rt->world, rt->is_root ? lk_state_load_job_init(s) : LK_OK));
    LK_TRY(lk_world_broadcast(rt->world, s->needs_init, s->model->parameter_count));
    return lk_snapshot_broadcast(s);
}

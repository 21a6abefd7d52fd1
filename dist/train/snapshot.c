#include "dist/train/snapshot.h"

#include "core/plan/plan.h"
#include "dist/comm/watchdog.h"
#include "dist/data/sampler.h"
#include "io/job/settings.h"

#include <stdlib.h>

lk_status lk_snapshot_reset(lk_train_state *s)
{
    const lk_buffer_layout *l = &s->layout;
    lk_snapshot_free(&s->snapshot);
    for (int i = 0; i <= s->moment_count; i++) {
        int64_t elements = i ? lk_layout_bucketed_size(l) : l->parameters_size;
        if (!(s->snapshot.buffers[i] = lk_alloc(lk_layout_bytes(l, elements), 1)))
            return LK_NO_MEMORY;
    }
    return LK_OK;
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
    return lk_device_download(device, s->snapshot.buffers[0], s->buffers.parameters,
                              lk_state_parameter_bytes(s));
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

static lk_status broadcast(snapshot_transfer *t)
{
    lk_train_state *s = t->state;
    lk_world *world = s->runtime->world;
    LK_TRY(lk_world_broadcast(world, &s->progress, sizeof s->progress));
    upload(t, &s->buffers.scalars->updates, &(double){(double)s->progress.updates}, sizeof(double));
    for (int64_t done = 0, bytes = lk_state_parameter_bytes(s); done < bytes; done += t->bucket) {
        int64_t size = lk_imin(t->bucket, bytes - done);
        LK_TRY(lk_world_broadcast(world, on_host(t, 0, done), size));
        upload(t, (char *)s->buffers.parameters + done, on_host(t, 0, done), size);
    }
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
    if (s->runtime->is_root)
        download(t, s->snapshot.buffers[0], s->buffers.parameters, lk_state_parameter_bytes(s));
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
    return lk_snapshot_broadcast(s);
}

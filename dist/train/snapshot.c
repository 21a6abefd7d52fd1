/* The snapshot is the whole state in rank 0's host memory, on its way between a file and the
 * devices of all ranks. The others never hold more than a bucket of it on their hosts. */
#include "dist/api/trainer.h"

#include <stdlib.h>

static int64_t bytes_of(const lk_trainer *t, int64_t elements)
{
    return elements * lk_dtypes[t->job.model->dtype].size;
}

lk_status lk_snapshot_allocate(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    for (int i = 0; i <= (t->memory.gradients ? model->moment_count : 0); i++) {
        int64_t bytes =
            bytes_of(t, i ? lk_layout_bucketed_size(&t->layout) : t->layout.parameters_size);
        if (!t->snapshot[i] && !(t->snapshot[i] = lk_alloc(bytes, 1)))
            return LK_NO_MEMORY;
    }
    return LK_OK;
}

void lk_snapshot_free(lk_trainer *t)
{
    for (int i = 0; i < LK_COUNT(t->snapshot); i++) {
        free(t->snapshot[i]);
        t->snapshot[i] = NULL;
    }
}

/* A rank whose device fails goes on with the messages, and all hear of it at the end. */
typedef struct move {
    lk_trainer *t;
    char *staging;
    int64_t bucket, shard; /* bytes */
    lk_status status;
} move;

static char *on_host(const move *m, int index, int64_t offset)
{
    return m->t->is_root ? m->t->snapshot[index] + offset : m->staging;
}

static void upload(move *m, void *to, const void *host, int64_t bytes)
{
    m->status = m->status == LK_OK ? lk_device_upload(m->t->device, to, host, bytes) : m->status;
}

static void download(move *m, void *host, const void *from, int64_t bytes)
{
    m->status =
        m->status == LK_OK ? lk_device_download(m->t->device, host, from, bytes) : m->status;
}

static lk_status spread(move *m)
{
    lk_trainer *t = m->t;
    const lk_model *model = t->job.model;
    LK_TRY(lk_world_broadcast(t->world, &t->progress, sizeof t->progress));
    upload(m, &t->memory.scalars->updates, &(double){(double)t->progress.updates}, sizeof(double));
    for (int64_t done = 0, bytes = bytes_of(t, t->layout.parameters_size); done < bytes;
         done += m->bucket) {
        int64_t size = lk_imin(m->bucket, bytes - done);
        LK_TRY(lk_world_broadcast(t->world, on_host(m, 0, done), size));
        upload(m, (char *)t->memory.parameters + done, on_host(m, 0, done), size);
    }
    for (int i = 0; t->memory.gradients && i < model->moment_count; i++)
        for (int64_t bucket = 0; bucket < t->layout.buckets; bucket++) {
            char *whole = on_host(m, 1 + i, bucket * m->bucket);
            LK_TRY(lk_world_broadcast(t->world, whole, m->bucket));
            upload(m, (char *)t->memory.moments[i] + bucket * m->shard,
                   whole + bytes_of(t, t->layout.shard_start), m->shard);
        }
    return LK_OK;
}

static lk_status collect_bucket(move *m, int moment, int64_t bucket)
{
    const lk_trainer *t = m->t;
    const lk_buffer_layout *d = &t->layout;
    for (int rank = 0; rank < (d->sharded ? d->ranks : 1); rank++) {
        char *slice = on_host(m, 1 + moment, bucket * m->bucket + rank * m->shard);
        if (rank == d->rank)
            download(m, slice, (char *)t->memory.moments[moment] + bucket * m->shard, m->shard);
        if (rank == d->rank || t->is_root)
            LK_TRY(lk_world_send_to_root(t->world, rank, slice, m->shard));
    }
    return LK_OK;
}

static lk_status collect(move *m)
{
    const lk_trainer *t = m->t;
    const lk_model *model = t->job.model;
    if (t->is_root)
        download(m, t->snapshot[0], t->memory.parameters, bytes_of(t, t->layout.parameters_size));
    for (int i = 0; t->memory.gradients && i < model->moment_count; i++)
        for (int64_t bucket = 0; bucket < t->layout.buckets; bucket++) {
            LK_TRY(collect_bucket(m, i, bucket));
            lk_world_beat(t->world);
        }
    return LK_OK;
}

static lk_status carry_out(lk_trainer *t, lk_status (*way)(move *m))
{
    enum { WITHOUT_BUCKETS = 1 << 20 }; /* bytes at a time, if nothing is trained */
    const lk_buffer_layout *d = &t->layout;
    move m = {t, .bucket = d->buckets ? bytes_of(t, d->bucket_size) : WITHOUT_BUCKETS,
              .shard = bytes_of(t, d->shard_size)};
    m.staging = t->is_root ? NULL : lk_alloc(m.bucket, 1);
    lk_status status = lk_world_agree(t->world, t->is_root  ? lk_snapshot_allocate(t)
                                                : m.staging ? LK_OK
                                                            : LK_NO_MEMORY);
    if (status == LK_OK)
        status = way(&m);
    free(m.staging);
    return status == LK_OK ? lk_world_agree(t->world, m.status) : status;
}

lk_status lk_snapshot_spread(lk_trainer *t)
{
    lk_status status = carry_out(t, spread);
    t->has_values = status == LK_OK;
    lk_snapshot_free(t);
    return status;
}

lk_status lk_snapshot_take(lk_trainer *t)
{
    return carry_out(t, collect);
}

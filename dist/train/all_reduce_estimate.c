#include "dist/train/all_reduce_estimate.h"

#include "dist/comm/schedule.h"
#include "dist/data/sampler.h"
#include "nn/train/layout.h"

#include <math.h>

#define LINK_RATE 12.5e9     /* bytes in a second */
#define MEMORY_RATE 5e9      /* the same, that a rank adds or copies */
#define ROUND_SECONDS 1.5e-5 /* the latency, and the processor's time for a round's messages */
#define NAP_SECONDS 6e-4     /* the most that a wait loses while the backward pass runs */
#define EFFICIENCY 0.9

enum { BARRIERS = 3 }; /* on the node, for each bucket */

/* One rank's part in the all-reduce of a bucket. Amounts count slices. */
typedef struct traffic {
    double rounds, messages; /* between nodes, in both halves */
    double scattered, gathered, added_on_node;
} traffic;

static double count_slices(lk_transfers transfers)
{
    double slices = 0;
    LK_EACH (t, transfers.items, transfers.count)
        slices += t->end - t->first;
    return slices;
}

static lk_status count_traffic(int ranks, int node_size, traffic *t)
{
    lk_scoped_region scratch = {0};
    lk_exchange_schedule schedule;
    int *node_of = lk_region_alloc(&scratch, ranks, sizeof *node_of);
    if (!node_of)
        return LK_NO_MEMORY;
    for (int rank = 0; rank < ranks; rank++)
        node_of[rank] = rank / node_size;
    LK_TRY(lk_exchange_schedule_create(&scratch, 0, ranks, node_of, &schedule));
    *t = (traffic){.added_on_node = count_slices(schedule.rounds->taken)};
    LK_EACH (round, schedule.rounds + 1, schedule.round_count - 1) {
        t->rounds += 2;
        t->messages += round->given.count + round->taken.count;
        t->scattered += count_slices(round->given);
        t->gathered += count_slices(round->taken);
    }
    return LK_OK;
}

/* Of the computation: the backward pass of the last micro-batch. */
static double overlapping_share(const lk_settings *settings, int ranks)
{
    lk_local_batch own =
        lk_local_batch_of(settings->batch_size, settings->micro_batch_size, 0, ranks);
    return 2.0 / 3 / (double)lk_count_micro_batches(&own);
}

static lk_all_reduce_estimate estimate(const lk_settings *settings, const lk_buffer_layout *l,
                                       int node_size, traffic t)
{
    int64_t slice = l->bucket_size / l->ranks;
    double buckets = (double)l->buckets, slice_bytes = (double)lk_layout_bytes(l, slice);
    double passes = (double)lk_ceil_div(slice, lk_chunk_length(l->ranks));
    double packing = settings->compresses && l->model->dtype == LK_F32 ? 0.5 : 1;
    double sent =
        node_size * slice_bytes * (packing * t.scattered + (l->sharded ? 1 : packing) * t.gathered);
    double bucket = sent / LINK_RATE +
                    (2 * t.added_on_node + t.gathered) * slice_bytes / MEMORY_RATE +
                    passes * t.rounds * ROUND_SECONDS;

    /* The last bucket is never overlapped, and nor is the all-gather of a sharded optimizer. */
    double early = l->sharded ? 0.5 : 1, lost = 1 / EFFICIENCY - 1;
    double naps = (passes * t.rounds + (node_size > 1 ? BARRIERS : 0)) * NAP_SECONDS;
    double hidden = overlapping_share(settings, l->ranks) * bucket / (bucket + naps);
    double never_hidden = bucket * (early + (1 - early) * buckets);
    return (lk_all_reduce_estimate){l->ranks / node_size,
                                    l->buckets,
                                    l->bucket_size,
                                    buckets * passes * node_size * t.messages,
                                    buckets * sent,
                                    buckets * bucket,
                                    fmax(never_hidden / lost, buckets * bucket / (lost + hidden))};
}

lk_status lk_estimate_all_reduces(lk_job *job, int ranks, lk_summary *summary)
{
    static const int node_sizes[] = {128, 32, 8, 2, 1};
    lk_placement placement = {.ranks = ranks, .shard_optimizer = job->settings.shard_optimizer};
    lk_buffer_layout layout;
    lk_all_reduce_estimate *all = lk_region_alloc(&job->region, LK_COUNT(node_sizes), sizeof *all);
    LK_TRY(all ? lk_layout_create(&job->region, job->model, placement, &layout) : LK_NO_MEMORY);
    summary->all_reduces = all;
    if (job->model->bitwise || job->settings.shards_parameters || layout.buckets == 0)
        return LK_OK;
    LK_EACH (size, &node_sizes[0], LK_COUNT(node_sizes)) {
        traffic t;
        if (ranks <= *size || ranks % *size != 0)
            continue;
        LK_TRY(count_traffic(ranks, *size, &t));
        all[summary->all_reduce_count++] = estimate(&job->settings, &layout, *size, t);
    }
    return LK_OK;
}

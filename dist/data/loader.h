/* A feed brings a rank's share of each batch of one split to the device. Plans are bound to a
 * feed's buffers and to its fields' stored types, so it also keeps them. */
#ifndef LK_DIST_DATA_LOADER_H
#define LK_DIST_DATA_LOADER_H

#include "core/plan/plan.h"
#include "dist/data/prefetch.h"
#include "io/dataset/split.h"
#include "lockstep/trainer.h"
#include "nn/model/model.h"

/* A rank's share of a batch, on the host. */
typedef struct lk_staged {
    lk_example_ref *places;
    char **fields;
} lk_staged;

typedef struct lk_loader {
    lk_trainer *trainer;
    lk_region region;
    const lk_tree *split;
    lk_data_split
        data; /* with a source for each of the job's fields, which is open if it is needed */
    int64_t examples;

    lk_local_batch share;    /* of the batch that was read last */
    const lk_staged *staged; /* that share */
    int64_t *indices;        /* the places of its examples in their source */
    lk_tensor *fields;       /* one piece of it, on the device */
    int64_t piece_on_device;
    int64_t largest_share, largest_piece; /* on any rank */

    bool is_loaded;
    int64_t cached_bytes;
    lk_staged *slots;
    lk_reader **readers;
    int reader_count;
    lk_prefetcher *ahead; /* NULL if all is in memory */

    struct lk_cached_plan *plans;
    bool is_given; /* it is the start of an lk_memory_loader */
} lk_loader;

/* dist/data/memory_loader.c: what such a feed does differently. */
lk_status lk_memory_loader_upload(lk_loader *feed, int64_t piece);
void lk_memory_loader_release(lk_loader *feed);

/* Opens the sources of the fields that are flagged in `needed`, or of all if that is NULL. On
 * failure the feed must still be closed. */
lk_status lk_loader_open(lk_trainer *t, lk_tree *split, const bool *needed, lk_loader **opened);
void lk_loader_close(lk_loader *feed);

/* Once there is a model: checks the shapes against it, and allocates the buffers on the device. */
lk_status lk_loader_prepare(lk_loader *feed);

/* dist/data/file_loader.c. Collective, before the first read: caches what it can, and gets ready
 * to read ahead of the rest. */
lk_status lk_loader_load(lk_loader *feed);

lk_local_batch lk_loader_share(const lk_loader *feed, int64_t examples, int rank);

/* Reads the share of the batch of `examples` from `position` on. The share is set even on failure.
 */
lk_status lk_loader_read(lk_loader *feed, const lk_sampler *order, int64_t position,
                         int64_t examples);
lk_status lk_loader_upload(lk_loader *feed, int64_t piece);

/* Builds a graph over a batch, or returns false if there is nothing to do. */
typedef bool lk_graph_builder(lk_graph *g, const lk_batch *batch, int variant, void *context);

/* The plan that `build` makes for so many rows, made on first use; NULL if there is nothing to do.
 */
lk_status lk_loader_plan(lk_loader *feed, lk_graph_builder *build, int variant, int64_t rows,
                         void *context, lk_plan **plan);

#endif

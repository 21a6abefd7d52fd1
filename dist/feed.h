/* A feed brings a rank's share of each batch of one split to the device. Plans are bound to a
 * feed's buffers and to its fields' stored types, so it also keeps them. */
#ifndef LK_DIST_FEED_H
#define LK_DIST_FEED_H

#include "core/plan.h"
#include "dist/order.h"
#include "io/source.h"
#include "lockstep/trainer.h"
#include "nn/model.h"

typedef struct lk_feed {
    lk_trainer *trainer;
    lk_region region;
    const lk_tree *split;
    lk_source **sources; /* for each of the job's fields; NULL for one that is not needed */
    int64_t examples;

    lk_share share;    /* of the batch that was read last */
    int64_t *indices;  /* of its examples */
    char **staged;     /* the whole share, on the host */
    lk_tensor *fields; /* one piece of it, on the device */
    int64_t piece_on_device;
    int64_t largest_share, largest_piece; /* on any rank */

    struct lk_cached_plan *plans;
} lk_feed;

/* Opens the sources of the fields that are flagged in `needed`, or of all if that is NULL. On
 * failure the feed must still be closed. */
lk_status lk_feed_open(lk_trainer *t, lk_tree *split, const bool *needed, lk_feed **opened);
void lk_feed_close(lk_feed *feed);

/* Once there is a model: checks the data against it and allocates the buffers. Sources that fit in
 * *cache_bytes are held in memory and taken off it; NULL is for data that is read only once. */
lk_status lk_feed_prepare(lk_feed *feed, int64_t *cache_bytes);

lk_share lk_feed_share(const lk_feed *feed, int64_t examples, int rank);

/* Reads the share of the batch of `examples` from `position` on. The share is set even on failure.
 */
lk_status lk_feed_read(lk_feed *feed, const lk_order *order, int64_t position, int64_t examples);
lk_status lk_feed_upload(lk_feed *feed, int64_t piece);

/* Builds a graph over a batch, or returns false if there is nothing to do. */
typedef bool lk_graph_builder(lk_graph *g, const lk_batch *batch, int variant, void *context);

/* The plan that `build` makes for so many rows, made on first use; NULL if there is nothing to do.
 */
lk_status lk_feed_plan(lk_feed *feed, lk_graph_builder *build, int variant, int64_t rows,
                       void *context, lk_plan **plan);

#endif

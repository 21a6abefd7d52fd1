/* Plans by their kind and their number of rows, each made on first use. A plan holds addresses, so
 * the cache must be cleared when the buffers or the types of its batches change. */
#ifndef LK_DIST_RUNTIME_PLAN_CACHE_H
#define LK_DIST_RUNTIME_PLAN_CACHE_H

#include "core/plan/plan.h"
#include "dist/runtime/runtime.h"
#include "nn/train/buffers.h"

/* Builds a graph over a batch, or returns false if there is nothing to do. */
typedef bool lk_graph_builder(lk_graph *g, const lk_batch *batch, int variant, void *context);

/* `context` is passed to the builder, and is no part of the key. */
typedef struct lk_plan_kind {
    lk_graph_builder *build;
    int variant;
    void *context;
} lk_plan_kind;

/* With only its runtime set, it is empty. */
typedef struct lk_plan_cache {
    const lk_runtime *runtime;
    struct lk_cached_plan *first;
    lk_region region;
} lk_plan_cache;

/* Gives NULL if there is nothing to do. If the plan does not fit the device, the message names a
 * train.micro_batch_size that would. */
lk_status lk_plan_cache_get(lk_plan_cache *cache, lk_plan_kind kind, lk_batch batch,
                            lk_plan **plan);

void lk_plan_cache_clear(lk_plan_cache *cache);

#endif

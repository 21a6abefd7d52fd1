#include "dist/runtime/plan_cache.h"

#include "dist/comm/cancel.h"
#include "dist/comm/memory_limits.h"

#include <inttypes.h>

typedef struct lk_cached_plan {
    lk_plan_kind kind;
    int64_t rows;
    lk_plan *plan;
    struct lk_cached_plan *next;
} lk_cached_plan;

static bool build(const lk_device *device, lk_plan_kind kind, lk_batch batch, lk_graph *g)
{
    *g = (lk_graph){.attention = device->unfused ? NULL : &device->attention,
                    .rewrites = !device->unfused,
                    .alone = !device->collective.all_reduce};
    return kind.build(g, &batch, kind.variant, kind.context);
}

/* Less what libraries and threads take later. */
static double free_bytes(const lk_runtime *rt)
{
    double bytes = 0.9 * (double)rt->device->backend->free_bytes(rt->device);
    return rt->is_on_gpu ? bytes : fmin(bytes, lk_free_address_space().own - LK_THREADS_MARGIN);
}

/* Adds to the message of a plan that found no room how many rows would. */
static void suggest_rows(const lk_runtime *rt, lk_plan_kind kind, lk_batch batch)
{
    lk_device *device = rt->device;
    lk_text cause =
        lk_text_format("%s for %" PRId64 " examples at once", lk_error_message(), batch.rows);
    double room = free_bytes(rt);
    for (int64_t wanted = batch.rows; batch.rows > 0;) {
        lk_graph g;
        int64_t bytes = 0;
        build(device, kind, batch, &g);
        lk_status status = lk_plan_measure(device, &g, &bytes);
        lk_graph_free(&g);
        if (status == LK_OK && (double)bytes <= room && batch.rows < wanted)
            break;
        double factor =
            status == LK_OK && (double)bytes > room ? fmin(room / (double)bytes, 0.9) : 0.5;
        batch.rows = batch.rows > 1 ? lk_imax(1, (int64_t)((double)batch.rows * factor)) : 0;
    }
    if (batch.rows > 0)
        lk_set_message("%s; train.micro_batch_size: %" PRId64 " would fit", cause.text, batch.rows);
    else
        lk_set_message("%s; not even one example fits", cause.text);
}

static lk_status make_plan(const lk_runtime *rt, lk_plan_kind kind, lk_batch batch, lk_plan **plan)
{
    lk_device *device = rt->device;
    lk_graph g;
    lk_status status = build(device, kind, batch, &g) ? lk_plan_create(device, &g, plan) : g.status;
    lk_graph_free(&g);
    if (status == LK_NO_MEMORY && batch.rows > 0)
        suggest_rows(rt, kind, batch);
    return status;
}

lk_status lk_plan_cache_get(lk_plan_cache *cache, lk_plan_kind kind, lk_batch batch, lk_plan **plan)
{
    for (const lk_cached_plan *c = cache->first; c; c = c->next)
        if (c->kind.build == kind.build && c->kind.variant == kind.variant &&
            c->rows == batch.rows) {
            *plan = c->plan;
            return LK_OK;
        }
    LK_TRY(lk_world_check_cancelled(cache->runtime->world));
    lk_cached_plan *added = lk_region_alloc(&cache->region, 1, sizeof *added);
    if (!added)
        return LK_NO_MEMORY;
    *added = (lk_cached_plan){kind, batch.rows, .next = cache->first};
    LK_TRY(make_plan(cache->runtime, kind, batch, &added->plan));
    cache->first = added;
    *plan = added->plan;
    return LK_OK;
}

void lk_plan_cache_clear(lk_plan_cache *cache)
{
    for (; cache->first; cache->first = cache->first->next)
        lk_plan_free(cache->first->plan);
    lk_region_free(&cache->region);
}

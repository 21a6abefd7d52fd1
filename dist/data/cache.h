/* Decides where a loader's data is read from, and makes the copies: in memory if it fits the cache,
 * and else in a scratch file if its own files are slow. The ranks of a node share one copy, and the
 * work of decoding it. */
#ifndef LK_DIST_DATA_CACHE_H
#define LK_DIST_DATA_CACHE_H

#include "dist/data/loader.h"
#include "io/job/settings.h"

/* distributed.cache, which the loaders of a job share. A loader's part is free once it closes. */
typedef struct lk_cache_budget {
    const lk_settings *settings;
    int64_t used_bytes;
    bool has_warned; /* of a slow file */
    bool has_warned_of_threads;
} lk_cache_budget;

/* distributed.cache, whose default depends on the memory that this process may use. */
int64_t lk_cache_bytes(const lk_settings *settings);

/* Collective. */
lk_status lk_loader_cache(lk_loader *loader);

/* For a node whose `threads` decode into a scratch file, with so much `room` left in its cache. */
int64_t lk_scratch_tile_bytes(int64_t room, int64_t threads);

#endif

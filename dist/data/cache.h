/* Decides where a feed's data is read from, and makes the copies: in memory if it fits the cache,
 * and else in a scratch file if its own files are slow. The ranks of a node share one copy, and the
 * work of decoding it. */
#ifndef LK_DIST_DATA_CACHE_H
#define LK_DIST_DATA_CACHE_H

#include "dist/data/loader.h"

/* Collective. */
lk_status lk_loader_cache(lk_loader *feed);

/* For a node whose `threads` decode into a scratch file, with so much `room` left in its cache. */
int64_t lk_scratch_tile_bytes(int64_t room, int64_t threads);

#endif

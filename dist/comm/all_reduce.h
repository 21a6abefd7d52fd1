/* All-reduce, reduce-scatter and all-gather of arrays in host memory, in the node's shared window
 * or anywhere else. */
#ifndef LK_DIST_COMM_ALL_REDUCE_H
#define LK_DIST_COMM_ALL_REDUCE_H

#include "core/device/collective.h"
#include "dist/comm/shared_window.h"

typedef struct lk_all_reducer lk_all_reducer;

typedef struct lk_exchange_request {
    lk_exchange_kind kind;
    char *data;
    lk_dtype dtype;
    int64_t count; /* unless it is an all-reduce, a multiple of the ranks */
} lk_exchange_request;

/* `window` may be NULL. Lossy exchanges travel as bf16 if `compresses` is set. */
lk_status lk_all_reducer_create(lk_world *world, lk_shared_window *window, bool compresses,
                                lk_all_reducer **reducer);
void lk_all_reducer_free(lk_all_reducer *r);

/* Collective. It allocates nothing. */
lk_status lk_all_reducer_run(lk_all_reducer *r, lk_exchange_request request, lk_wait wait);

#endif

/* Exchanges of arrays in the host's memory: in two levels for those in the node's window, and by
 * messages alone for others. */
#ifndef LK_DIST_COMM_ALL_REDUCE_H
#define LK_DIST_COMM_ALL_REDUCE_H

#include "core/device/collective.h"
#include "dist/comm/shared_window.h"

typedef struct lk_exchanger lk_exchanger;

typedef struct lk_exchange_order {
    lk_exchange_kind kind;
    char *data;
    lk_dtype dtype;
    int64_t count; /* for half of a sum, a multiple of the ranks */
} lk_exchange_order;

/* `segments` may be NULL. Lossy exchanges travel as bf16 if `compresses` is set. */
lk_status lk_exchanger_create(lk_world *world, lk_shared_window *segments, bool compresses,
                              lk_exchanger **exchanger);
void lk_exchanger_free(lk_exchanger *x);

/* Collective. It allocates nothing. */
lk_status lk_exchanger_run(lk_exchanger *x, lk_exchange_order order, lk_wait wait);

#endif

/* Rank 0 reads and writes the state of all ranks, one parameter at a time, so that no rank holds
 * more than that besides its own. It makes its calls first, while the others serve them:
 *
 *     lk_state_serve(state, is_root ? load(state, path) : LK_OK)
 */
#ifndef LK_DIST_TRAIN_STATE_TRANSFER_H
#define LK_DIST_TRAIN_STATE_TRANSFER_H

#include "dist/train/train_state.h"

/* The arrays that a trained parameter has. Any other has only the first. */
enum {
    LK_STATE_VALUE,
    LK_STATE_MOMENT, /* plus its index */
    LK_STATE_AVERAGE = LK_STATE_MOMENT + LK_MAX_MOMENTS,
    LK_STATE_HISTORY, /* plus the row */
};

/* On rank 0: copies one of a parameter's arrays to the host. */
lk_status lk_state_get(lk_train_state *state, int array, const lk_parameter *p, void *host);

/* On rank 0: the reverse. A new value also restarts its average. */
lk_status lk_state_put(lk_train_state *state, int array, const lk_parameter *p, const void *host);

/* On rank 0: zeroes the optimizer's state. */
lk_status lk_state_reset_optimizer(lk_train_state *state);

/* On rank 0: the same, and draws the initial parameters, unless the program has set some. */
lk_status lk_state_initialize(lk_train_state *state);

/* Collective. Serves rank 0's calls until it comes here too, and then agrees on its status. */
lk_status lk_state_serve(lk_train_state *state, lk_status status);

/* Collective. The same, after which all ranks have values, and rank 0's progress. */
lk_status lk_state_serve_loading(lk_train_state *state, lk_status status);

#endif

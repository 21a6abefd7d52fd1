/* The data of `eval` or `predict`, and the state that runs on it. Examples may have any shapes that
 * the parameters fit. A resized copy of the model then borrows those parameters. */
#ifndef LK_DIST_EVAL_PASS_DATA_H
#define LK_DIST_EVAL_PASS_DATA_H

#include "dist/data/splits.h"
#include "dist/eval/data_flags.h"
#include "dist/train/train_state.h"

typedef struct lk_pass_data {
    const lk_field *target; /* optional, and set before opening: see lk_split_request */
    lk_data_flags flags;
    lk_loader *loader;
    const lk_train_state *state; /* the caller's, or else `resized` */
    lk_train_state resized;
    lk_model *model; /* of that, or NULL */
} lk_pass_data;

/* Collective, but a failure must still be agreed on. For the `needed` outputs, and for the losses
 * and metrics if it `is_scored`. It starts as zeros, must not move, and must be closed even on
 * failure. */
lk_status lk_pass_data_open(lk_pass_data *d, const lk_train_state *state, lk_splits *splits,
                            lk_data data, const bool *needed, bool is_scored);

/* Collective. Starts the loader. */
lk_status lk_pass_data_start(lk_pass_data *data);

/* Accepts zeros. */
void lk_pass_data_close(lk_pass_data *data);

#endif

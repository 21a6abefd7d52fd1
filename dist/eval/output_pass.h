/* A pass with a column for each of some outputs of the model. */
#ifndef LK_DIST_EVAL_OUTPUT_PASS_H
#define LK_DIST_EVAL_OUTPUT_PASS_H

#include "dist/eval/pass.h"

typedef struct lk_output_pass {
    lk_pass pass;
    const lk_output_id *outputs;
    lk_shape *shapes; /* of one example of each */
    lk_value *values; /* of each, in the graph that is being built */
    int count;        /* it may be lowered until the pass runs */
} lk_output_pass;

/* Finds the shapes. The caller then adds each output's column. End the pass even on failure. */
lk_status lk_output_pass_open(lk_output_pass *p, const lk_train_state *state, lk_loader *loader,
                              const lk_output_id *outputs, int count);

/* Adds the column of the next output. It gets its type, its shape and its `tile_axes` here. */
lk_status lk_output_pass_add(lk_output_pass *p, lk_column column);

#endif

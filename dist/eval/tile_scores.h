/* Scores examples that the model sees as tiles. Rank 0 puts together what the losses and metrics
 * read of one example at a time, so that scores of whole examples, such as Dice, stay those. */
#ifndef LK_DIST_EVAL_TILE_SCORES_H
#define LK_DIST_EVAL_TILE_SCORES_H

#include "dist/eval/output_pass.h"

typedef struct lk_tile_scorer {
    lk_output_pass operands; /* first, so that its pass leads here */
    lk_buffer *examples;     /* of each operand */
    lk_tensor *tensors;      /* the same on the device, by their outputs */
    double *totals;

    lk_result_file *file; /* optional: for each example's `loss` and `index` */
    lk_result result;
    double loss;
    int64_t index;
} lk_tile_scorer;

/* It starts as zeros, must not move, and must be ended even on failure. `path` may be NULL. */
lk_status lk_tile_scorer_open(lk_tile_scorer *scorer, const lk_train_state *state,
                              lk_loader *loader, const lk_job *job, const char *path);

/* Collective. Leaves the sums of all examples in `totals`. */
lk_status lk_tile_scorer_run(lk_tile_scorer *scorer);

/* Publishes the file if `status` is LK_OK. */
lk_status lk_tile_scorer_end(lk_tile_scorer *scorer, lk_status status);

#endif

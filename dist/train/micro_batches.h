/* Runs plans over a rank's micro-batches of one step. The builders' context is the stepper. */
#ifndef LK_DIST_TRAIN_MICRO_BATCHES_H
#define LK_DIST_TRAIN_MICRO_BATCHES_H

#include "dist/train/step.h"

typedef struct lk_step_context {
    lk_stepper *stepper;
    int64_t examples;     /* in the global batch */
    lk_local_batch batch; /* this rank's part */
    int64_t rounds; /* its micro-batches, and empty ones while other ranks gather parameters */
    lk_step_inputs inputs;
    bool plan_only; /* a dry run, which makes the plans and runs none */
} lk_step_context;

lk_step_context lk_step_context_of(lk_stepper *stepper, lk_step_request request);

/* Reads this rank's part of the batch that follows `from`, from files. */
lk_status lk_step_read(const lk_step_context *step, const lk_progress *from);

lk_status lk_step_upload_inputs(const lk_step_context *step);
lk_status lk_step_run_micro_batch(lk_step_context *step, lk_graph_builder *build, int variant,
                                  int64_t micro_batch);

/* Under train.bitwise: joins the all-gathers of the rounds that this rank has no micro-batch for.
 */
lk_status lk_step_run_idle_rounds(lk_step_context *step);

/* Counts, runs forward and backward, and sums over the ranks. */
lk_status lk_step_compute_gradients(lk_step_context *step);

/* Finds the divisors of the losses, where masks or targets decide them. */
lk_status lk_step_count(lk_step_context *step);

#endif

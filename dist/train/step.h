/* One training step: count, then forward and backward for each micro-batch, then the all-reduce,
 * then the update. Every rank runs the same collectives in the same order, with or without examples
 * or errors. */
#ifndef LK_DIST_TRAIN_STEP_H
#define LK_DIST_TRAIN_STEP_H

#include "dist/comm/tree_sum.h"
#include "dist/data/loader.h"
#include "dist/runtime/plan_cache.h"
#include "dist/runtime/telemetry.h"
#include "dist/train/train_state.h"
#include "io/job/settings.h"

/* The plans and buffers that steps need. Its owner sets the first three, and the plans' runtime. */
typedef struct lk_stepper {
    lk_train_state *state;
    const lk_settings *settings;
    lk_telemetry *telemetry;
    lk_loader *loader;

    lk_plan_cache plans; /* that read the loader's buffers */
    lk_plan *update, *constraints, *average;
    struct lk_lbfgs *lbfgs;                  /* NULL for any other optimizer */
    void *partial_sums[LK_MAX_PARTIAL_SUMS]; /* further gradient buffers, for train.bitwise */
    lk_buffer tree_scratch;                  /* on the host, for the same */
    double *nonfinite;                       /* on the device, for lk_step_find_nonfinite */
    int64_t largest_local_batch;             /* of any rank, if the loader is one from memory */
    int64_t launched;                        /* the last step that was */
} lk_stepper;

/* Accepts a stepper of zeros. */
void lk_stepper_free(lk_stepper *stepper);

/* Also for the same loader, once its buffers have moved. */
void lk_stepper_set_loader(lk_stepper *stepper, lk_loader *loader);

/* Makes the plans for a global batch of so many examples, so that its step cannot fail for memory.
 * A loader from memory must hold this rank's part. */
lk_status lk_stepper_plan_batch(lk_stepper *stepper, int64_t examples);

/* The same for every batch that the rest of a run over files will have. */
lk_status lk_stepper_plan_run(lk_stepper *stepper);

/* What the caller decides of a step. */
typedef struct lk_step_request {
    const lk_progress *from; /* the step follows it */
    int64_t examples;        /* in the global batch */
    lk_step_inputs inputs;   /* the rate and the control flags */
    bool is_timed;
} lk_step_request;

/* Collective. Queues a step, or under L-BFGS takes it. A rank with a `pending_error`, from before
 * or from reading its batch, still takes part, and the outcome says so. */
lk_status lk_step_launch(lk_stepper *stepper, lk_step_request request, lk_status *pending_error);

/* Waits for the step that follows the state's progress. If that has failed, it has changed nothing,
 * and neither has one that was launched after it. */
lk_status lk_step_wait(lk_stepper *stepper, lk_outcome *outcome);

static inline bool lk_step_has_failed(const lk_outcome *outcome)
{
    return !outcome->finite || outcome->control_flags[LK_CONTROL_FAIL] != 0;
}

typedef struct lk_step_callbacks {
    /* Launches the step that follows the state's progress, unless it has, and waits for it. */
    lk_status (*attempt)(void *context, lk_outcome *outcome);
    /* Gives the error for a step that is not finite and may not be skipped. */
    lk_status (*refuse)(void *context, bool loss_is_finite);
    void *context;
} lk_step_callbacks;

/* Collective. Drives one step to its outcome: repeats it at lower loss scales while its gradients
 * overflow, and records the loss and the update. The caller then advances the progress. */
lk_status lk_step_drive(lk_stepper *stepper, lk_step_callbacks callbacks, lk_outcome *outcome);

#endif

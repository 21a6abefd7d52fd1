/* The public trainer is the sum of its parts, and only the entry points in this directory see it.
 */
#ifndef LK_DIST_API_TRAINER_H
#define LK_DIST_API_TRAINER_H

#include "dist/data/splits.h"
#include "dist/eval/evaluator.h"
#include "dist/eval/label_check.h"
#include "dist/eval/output_pass.h"
#include "dist/train/step.h"

typedef enum lk_trainer_mode {
    LK_TRAINS_FROM_FILES,  /* lk_trainer_run */
    LK_TRAINS_FROM_MEMORY, /* lk_trainer_step */
    LK_INFERENCE_ONLY,     /* it was made from a checkpoint */
} lk_trainer_mode;

/* For lk_trainer_step. */
typedef struct lk_step_api {
    lk_loader *loader;
    lk_label_check labels;
    int64_t *headers; /* of each rank's batch, and room for one more */
} lk_step_api;

/* For lk_trainer_apply. The passes of an output are made when it is first asked for. */
typedef struct lk_apply_api {
    lk_loader *loader;
    bool *needed; /* by the output at hand */
    struct lk_applied_output {
        lk_label_check labels;
        lk_output_pass values;
    } * outputs;
    int output_count;
} lk_apply_api;

struct lk_trainer {
    lk_trainer_mode mode;
    lk_runtime runtime;
    lk_job job;
    lk_splits splits; /* open if it trains from files */
    lk_train_state state;
    lk_stepper stepper;
    lk_evaluator evaluator;
    lk_telemetry telemetry;

    lk_step_api step_api;
    lk_apply_api apply_api;
    struct lk_workspace *workspace; /* for copies of the caller's tensors */
};

/* For the calls that need parameters. */
lk_status lk_trainer_check_ready(const lk_trainer *trainer, bool has_arguments);

/* The same, for those that also run the model on the shapes of its training data. */
lk_status lk_trainer_check_unchanged(const lk_trainer *trainer, bool has_arguments);

/* Returns `status`. With sharded parameters it is collective, and all ranks must give one `name`.
 */
lk_status lk_trainer_agree_if_sharded(const lk_trainer *trainer, const char *subject,
                                      const char *name, lk_status status);

/* Enters a scope of the trainer's workspace. */
lk_status lk_trainer_enter(lk_trainer *trainer);

/* Drops the passes, whose plans read the loader's buffers. */
void lk_apply_api_clear(lk_apply_api *api);

#endif

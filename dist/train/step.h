/* A step from the inside. */
#ifndef LK_DIST_TRAIN_STEP_H
#define LK_DIST_TRAIN_STEP_H

#include "dist/api/trainer.h"

/* One walk through the plans of a step. */
typedef struct lk_step_context {
    lk_trainer *t;
    int64_t examples; /* in the global batch */
    lk_local_batch share;
    lk_step_inputs clock;
    bool is_rehearsal; /* it makes the plans, and runs none */
} lk_step_context;

/* Through the step that follows `from`. */
lk_step_context lk_step_context_from(lk_trainer *t, const lk_progress *from, int64_t examples,
                                     lk_step_inputs clock);
lk_status lk_step_read(lk_step_context *w, const lk_progress *from);
lk_status lk_step_count(lk_step_context *w);
lk_status lk_step_run_micro_batch(lk_step_context *w, lk_graph_builder *build, int variant,
                                  int64_t piece);

/* Leaves the same sums as the ordinary gradient pass, in bits that do not depend on the ranks. */
lk_status lk_step_sum_bitwise(lk_step_context *w);

#endif

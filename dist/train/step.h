/* A step from the inside. */
#ifndef LK_DIST_TRAIN_STEP_H
#define LK_DIST_TRAIN_STEP_H

#include "dist/train/trainer.h"

/* One walk through the plans of a step. */
typedef struct lk_step_walk {
    lk_trainer *t;
    int64_t examples; /* in the global batch */
    lk_share share;
    lk_clock clock;
    bool is_rehearsal; /* it makes the plans, and runs none */
} lk_step_walk;

/* Through the step that follows `from`. */
lk_step_walk lk_step_walk_from(lk_trainer *t, const lk_progress *from, int64_t examples,
                               lk_clock clock);
lk_status lk_step_read(lk_step_walk *w, const lk_progress *from);
lk_status lk_step_count(lk_step_walk *w);
lk_status lk_step_run_piece(lk_step_walk *w, lk_graph_builder *build, int variant, int64_t piece);

/* Leaves the same sums as the ordinary gradient pass, in bits that do not depend on the ranks. */
lk_status lk_step_sum_bitwise(lk_step_walk *w);

#endif

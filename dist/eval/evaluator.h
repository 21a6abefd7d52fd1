/* Scores a split: each rank accumulates sums and counts over its examples, and an all-reduce adds
 * them. What no sum can hold goes to rank 0, as a record for each example. */
#ifndef LK_DIST_EVAL_EVALUATOR_H
#define LK_DIST_EVAL_EVALUATOR_H

#include "dist/eval/pass.h"
#include "nn/metrics/score.h"

/* With only its state set, it has no scores yet. */
typedef struct lk_evaluator {
    const lk_train_state *state;
    lk_score *scores; /* of the last pass */
    lk_region arrays; /* of those */
} lk_evaluator;

void lk_evaluator_free(lk_evaluator *evaluator);

/* Makes a pass that scores the loader's examples. It must be ended even on failure. A column that
 * is added to it gets each example's loss. */
lk_status lk_evaluator_open_pass(lk_evaluator *evaluator, lk_loader *loader, lk_pass *pass);

/* Collective. Runs such a pass. The scores are valid until the next one. */
lk_status lk_evaluator_run(lk_evaluator *evaluator, lk_pass *pass, lk_scores *scores);

/* Collective. The last part of that, for sums that were found in another way. */
lk_status lk_evaluator_finish(lk_evaluator *evaluator, const lk_eval_totals *totals,
                              int64_t examples, lk_scores *scores);

#endif

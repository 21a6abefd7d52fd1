/* `lockstep eval`. */
#ifndef LK_DIST_EVAL_EVALUATE_H
#define LK_DIST_EVAL_EVALUATE_H

#include "dist/data/splits.h"
#include "dist/eval/evaluator.h"

/* Collective. Scores the split that `data` gives, or else the validation set. With a `path`, it
 * also writes each example's loss there. */
lk_status lk_evaluate(lk_evaluator *evaluator, lk_splits *splits, lk_data data, const char *path,
                      lk_scores *scores);

#endif

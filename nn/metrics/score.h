/* Evaluation: the sums of losses and metrics, and the scores that follow from them. Score 0 is the
 * loss. Then each metric has one, and then each of several losses. The accumulators begin with each
 * loss's sum and count. */
#ifndef LK_NN_METRICS_SCORE_H
#define LK_NN_METRICS_SCORE_H

#include "lockstep/score.h"
#include "nn/model/forward.h"

/* In the first pass: gives each metric its offsets in the accumulators and in the records. */
void lk_lay_out_scores(lk_forward *f);

/* After a forward pass: adds to the accumulators, and fills `records` [rows, record_size] and,
 * unless it is NULL, `losses` [rows]. */
void lk_accumulate_scores(lk_forward *f, double *records, double *losses);

/* Of a whole split. */
typedef struct lk_eval_totals {
    const double *accumulators, *records;
    int64_t examples;
} lk_eval_totals;

/* The scores' arrays go into `region`. */
lk_status lk_model_finish_scores(const lk_model *model, const lk_eval_totals *totals,
                                 lk_region *region, lk_score *scores);

static inline int lk_model_score_count(const lk_model *model)
{
    return 1 + model->metric_count + lk_model_loss_terms(model);
}

/* The metric or the single loss that has this score. NULL for score 0. */
const lk_criterion *lk_model_criterion_of(const lk_model *model, int score);

bool lk_model_score_is_minimised(const lk_model *model, int score);
bool lk_model_score_is_number(const lk_model *model, int score);
bool lk_model_scores_need_shift(const lk_model *model);

#endif

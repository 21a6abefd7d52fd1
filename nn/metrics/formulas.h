/* The functions that the table of metrics names. */
#ifndef LK_NN_METRICS_FORMULAS_H
#define LK_NN_METRICS_FORMULAS_H

#include "nn/metrics/metric.h"

typedef lk_metric_terms lk_finder(lk_comparison *c);
typedef double lk_column_score(const lk_metric_input *v, int64_t column);

/* nn/metrics/classification.c */
lk_finder lk_find_hits, lk_find_top_hits, lk_find_cross_entropy, lk_find_class_counts,
    lk_find_confusion;
lk_column_score lk_perplexity, lk_precision, lk_recall, lk_f1, lk_iou;
lk_status lk_finish_confusion(const lk_metric_input *v);

/* nn/metrics/ranking.c */
lk_finder lk_find_ranks;
lk_column_score lk_roc_auc;
lk_status lk_finish_roc_curves(const lk_metric_input *v);

/* nn/metrics/regression.c */
lk_finder lk_find_moments, lk_find_relative_errors, lk_find_values;
lk_column_score lk_mse, lk_mae, lk_rmse, lk_r2, lk_pearson;

#endif

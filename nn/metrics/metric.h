/* What a metric is: sums that add up over batches and ranks, and what the host makes of them. */
#ifndef LK_NN_METRICS_METRIC_H
#define LK_NN_METRICS_METRIC_H

#include "nn/model/layer.h"

/* What a batch says for a metric. Either may be NULL. */
typedef struct lk_metric_terms {
    lk_value sums;    /* of a size that does not depend on the batch */
    lk_value records; /* [batch, ...], for a metric that no sums can give */
    int64_t columns;
    bool independent;
} lk_metric_terms;

/* One metric's part of the evidence, and where its score goes. */
typedef struct lk_metric_input {
    const lk_criterion *metric;
    const double *sums, *records;
    int64_t examples, record_stride;
    void *scratch; /* with room for one column of the records */
    lk_region *region;
    lk_score *score;
} lk_metric_input;

typedef struct lk_metric_type {
    lk_registry_entry kind;
    lk_metric_terms (*find)(lk_comparison *c);

    /* Either the score of each column, of which those that are not NaN are averaged, or a table. */
    double (*column)(const lk_metric_input *v, int64_t column);
    lk_status (*finish)(const lk_metric_input *v);
    const char *suffix; /* of the key under which the columns' scores are shown, if they are */
    bool minimised;
    bool of_quantities; /* and not of classes */
    bool previewed;     /* it needs pivots */
    const char *help;
} lk_metric_type;

/* nn/metrics/metric.c */
extern const lk_registry lk_metrics;
lk_metric_terms lk_forward_metric(lk_forward *t, const lk_criterion *metric);

/* nn/loss/criteria.c */
lk_status lk_model_read_criteria(lk_model *model, const lk_tree *job);

/* nn/metrics/units.c: moves the input and the target that a metric of quantities took from the
 * first loss to the units of the model's output. */
lk_status lk_choose_units(const lk_model *model, lk_criterion *metric);

/* f64, of `shape`: the sample weights where it is real, and zero elsewhere. */
lk_value lk_metric_weights(lk_comparison *c, lk_value real, lk_shape shape);

/* nn/metrics/class_inputs.c. A row chooses one of its classes or, if the outputs are independent,
 * each output chooses between two. `truth` and `weight` have a value for each choice. */
typedef struct lk_choices {
    lk_value truth, real, weight;
    bool independent;
} lk_choices;

/* If c->y holds probabilities, it becomes their logits. The weight is NaN where the output is, and
 * where the target is no label. */
lk_choices lk_read_choices(lk_comparison *c);

/* The logit above which an independent output says yes. */
double lk_logit_threshold(const lk_comparison *c);

typedef lk_metric_terms lk_finder(lk_comparison *c);
typedef double lk_column_score(const lk_metric_input *v, int64_t column);

/* nn/metrics/classification.c */
lk_finder lk_find_hits, lk_find_top_hits, lk_find_cross_entropy, lk_find_class_counts,
    lk_find_confusion;
lk_column_score lk_hit_rate, lk_perplexity, lk_precision, lk_recall, lk_f1;
lk_status lk_finish_confusion(const lk_metric_input *v);

/* nn/metrics/ranking.c */
lk_finder lk_find_ranks;
lk_column_score lk_roc_auc;
lk_status lk_finish_roc_curves(const lk_metric_input *v);

/* nn/metrics/regression.c */
lk_finder lk_find_moments;
lk_column_score lk_mse, lk_mae, lk_rmse, lk_r2, lk_pearson;

#endif

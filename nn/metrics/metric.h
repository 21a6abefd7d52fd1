/* What a metric is: sums that add up over batches and ranks, and what the host makes of them. */
#ifndef LK_NN_METRICS_METRIC_H
#define LK_NN_METRICS_METRIC_H

#include "lockstep/score.h"
#include "nn/loss/comparison.h"

/* What a batch says for a metric. Either may be NULL. */
typedef struct lk_metric_terms {
    lk_value sums;    /* of a size that does not depend on the batch */
    lk_value records; /* [batch, ...], for a metric that no sums can give */
    int64_t columns;
    bool independent;
} lk_metric_terms;

/* One metric's part of an evaluation's totals, and where its score goes. */
typedef struct lk_metric_input {
    const lk_criterion *metric;
    const double *sums, *records;
    int64_t examples, record_stride;
    void *scratch; /* with room for one column of the records */
    lk_region *region;
    lk_score *score;
} lk_metric_input;

/* What a report draws from its array. */
typedef enum lk_chart { LK_NO_CHART, LK_CONFUSION_MATRIX, LK_ROC_CURVES, LK_ROC_AREAS } lk_chart;

typedef struct lk_metric_type {
    lk_registry_entry kind;
    lk_metric_terms (*find)(lk_comparison *c);

    /* Either the score of each column, of which those that are not NaN are averaged, or a table. */
    double (*column)(const lk_metric_input *v, int64_t column);
    lk_status (*finish)(const lk_metric_input *v);
    const char *suffix; /* of the key under which the columns' scores are shown, if they are */
    bool minimised;
    enum { LK_PREDICTED_CLASSES, LK_PROBABILITIES, LK_PREDICTED_QUANTITIES, LK_NOTHING } compares;
    lk_chart chart;
    bool shifted; /* it needs the shift estimate */
    const char *help;
} lk_metric_type;

extern const lk_registry lk_metrics;

static inline const lk_metric_type *lk_metric_type_of(const lk_criterion *metric)
{
    return metric->type;
}

lk_metric_terms lk_forward_metric(lk_forward *f, const lk_criterion *metric);

/* f64, of `shape`: the sample weights where it is real, and zero elsewhere. */
lk_value lk_metric_weights(lk_comparison *c, lk_value real, lk_shape shape);

/* The sum of `x` times those weights, and the sum of the weights. lk_weighted_mean divides them. */
lk_metric_terms lk_weighted_sums(lk_graph *g, lk_value x, lk_value real, lk_value weight);
double lk_weighted_mean(const lk_metric_input *v, int64_t column);

#endif

/* What the metrics of classes compare: logits, whether those compete, and the true classes. */
#ifndef LK_NN_METRICS_CLASS_INPUTS_H
#define LK_NN_METRICS_CLASS_INPUTS_H

#include "nn/metrics/metric.h"

/* A row predicts one of its classes. If the outputs are independent, each makes a binary
 * prediction. `truth` and `weight` have a value for each prediction. */
typedef struct lk_metric_labels {
    lk_value truth, real, weight;
    bool independent;
} lk_metric_labels;

/* If c->y holds probabilities, it becomes their logits. The weight is NaN where the output is, and
 * where the target is no label. */
lk_metric_labels lk_metric_labels_of(lk_comparison *c);

/* The logit above which an independent output is positive. */
double lk_logit_threshold(const lk_comparison *c);

#endif

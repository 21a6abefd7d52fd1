/* What the metrics of classes compare: logits, whether those compete, and the true classes. */
#ifndef LK_NN_METRICS_CLASS_INPUTS_H
#define LK_NN_METRICS_CLASS_INPUTS_H

#include "nn/metrics/metric.h"

/* A row chooses one of its classes or, if the outputs are independent,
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

#endif

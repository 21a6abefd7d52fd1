/* Metrics of what a classifier predicts. */
#include "nn/metrics/class_inputs.h"
#include "nn/metrics/formulas.h"

#include <inttypes.h>

enum { MOST_CONFUSED_CLASSES = 4096 };

static lk_value predict(lk_comparison *c, const lk_metric_labels *labels)
{
    lk_graph *g = c->g;
    if (!labels->independent)
        return lk_argmax(g, c->y, lk_last_axis(c->y));
    lk_value threshold = lk_like(g, c->y, lk_logit_threshold(c));
    return lk_cast(g, lk_less(g, threshold, c->y), LK_I64);
}

static lk_metric_terms weighted_mean(lk_graph *g, lk_value x, const lk_metric_labels *labels)
{
    lk_metric_terms terms = lk_weighted_sums(g, x, labels->real, labels->weight);
    terms.independent = labels->independent;
    return terms;
}

lk_metric_terms lk_find_hits(lk_comparison *c)
{
    lk_metric_labels labels = lk_metric_labels_of(c);
    return weighted_mean(c->g, lk_equal(c->g, predict(c, &labels), labels.truth), &labels);
}

static lk_value at_truth(lk_graph *g, lk_value x, const lk_metric_labels *labels)
{
    lk_value hot = lk_equal(g, lk_index(g, LK_SHAPE(lk_dim(x, -1))), labels->truth);
    return lk_sum(g, lk_fill(g, x, hot, 0), lk_last_axis(x));
}

/* Of equal scores the later class ranks higher, as in scikit-learn. */
lk_metric_terms lk_find_top_hits(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_metric_labels labels = lk_metric_labels_of(c);
    if (labels.independent)
        lk_graph_fail(
            g, "it needs rows of competing classes, but each output of %s is a binary prediction",
            lk_example_text(c->y).text);
    lk_value y = c->y, own = at_truth(g, y, &labels);
    lk_value later = lk_less(g, labels.truth, lk_index(g, LK_SHAPE(lk_dim(y, -1))));
    lk_value behind =
        lk_add(g, lk_less(g, y, own), lk_select(g, later, lk_like(g, y, 0), lk_equal(g, y, own)));
    lk_value beaten = lk_sum(g, lk_cast(g, behind, LK_I64), lk_last_axis(y)); /* itself too */
    lk_value needed = lk_integer(g, lk_dim(y, -1) - lk_get_integer(c->options, "k"));
    return weighted_mean(g, lk_less(g, needed, beaten), &labels);
}

/* A probability of 0 makes an infinite loss harmless. */
static lk_value expected(lk_graph *g, lk_value probability, lk_value loss)
{
    return lk_mul(g, probability, lk_fill(g, loss, lk_positive(g, probability), 0));
}

static lk_value cross_entropy(lk_comparison *c, const lk_metric_labels *labels)
{
    lk_graph *g = c->g;
    lk_value y = c->y;
    if (!labels->independent && lk_target_has_classes(c))
        return lk_neg(g, at_truth(g, lk_log_softmax(g, y), labels));
    lk_value probability = lk_relu(g, lk_target_in(c, y->dtype)); /* a label of -1 is negative */
    if (!labels->independent)
        return lk_sum(g, expected(g, probability, lk_neg(g, lk_log_softmax(g, y))),
                      lk_last_axis(y));
    return lk_add(g, expected(g, probability, lk_softplus(g, lk_neg(g, y))),
                  expected(g, lk_sub(g, lk_like(g, y, 1), probability), lk_softplus(g, y)));
}

lk_metric_terms lk_find_cross_entropy(lk_comparison *c)
{
    lk_metric_labels labels = lk_metric_labels_of(c);
    return weighted_mean(c->g, cross_entropy(c, &labels), &labels);
}

double lk_perplexity(const lk_metric_input *v, int64_t column)
{
    return exp(lk_weighted_mean(v, column));
}

/* For each class or independent output: the weights of the true positives, of the predicted
 * positives and of the actual ones, and then how often it was either. */
enum { CORRECT, PREDICTED, ACTUAL, SEEN, CLASS_COUNTS };

static lk_value by_class(lk_comparison *c, const lk_metric_labels *labels, lk_value x,
                         lk_value classes)
{
    lk_shape shape = LK_SHAPE(lk_dim(c->y, -1));
    return labels->independent ? lk_sum_to(c->g, lk_fill(c->g, x, classes, 0), shape)
                               : lk_histogram(c->g, x, classes, shape.dims[0]);
}

lk_metric_terms lk_find_class_counts(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_metric_labels labels = lk_metric_labels_of(c);
    lk_value predicted = predict(c, &labels), truth = labels.truth, weight = labels.weight;
    lk_value real = lk_fill(g, lk_expand(g, lk_like(g, weight, 1), weight->shape), labels.real, 0);
    lk_value sums[CLASS_COUNTS] = {
        [CORRECT] =
            by_class(c, &labels, lk_fill(g, weight, lk_equal(g, predicted, truth), 0), truth),
        [PREDICTED] = by_class(c, &labels, weight, predicted),
        [ACTUAL] = by_class(c, &labels, weight, truth),
        [SEEN] =
            lk_add(g, by_class(c, &labels, real, predicted), by_class(c, &labels, real, truth)),
    };
    /* An output's true negative is in none of these, even if its weight is NaN. */
    lk_value all = lk_add(g, lk_concat(g, sums, CLASS_COUNTS, 0), lk_nan_if_nonfinite(g, weight));
    return (lk_metric_terms){all, NULL, lk_dim(c->y, -1), labels.independent};
}

/* As in scikit-learn, a class that never came up is left out, and 0 / 0 is 0 in a mean over
 * several. A single output has no score then. */
static double correct_over(const lk_metric_input *v, int64_t column, double predicted,
                           double actual, double correct)
{
    const double *sums = v->sums + column;
    int64_t width = v->metric->columns;
    double divisor = predicted * sums[PREDICTED * width] + actual * sums[ACTUAL * width] +
                     correct * sums[CORRECT * width];
    if (sums[SEEN * width] == 0 && !v->metric->independent)
        return NAN;
    return divisor != 0 || width == 1 ? sums[CORRECT * width] / divisor : 0;
}

double lk_precision(const lk_metric_input *v, int64_t column)
{
    return correct_over(v, column, 1, 0, 0);
}

double lk_recall(const lk_metric_input *v, int64_t column)
{
    return correct_over(v, column, 0, 1, 0);
}

double lk_f1(const lk_metric_input *v, int64_t column)
{
    return correct_over(v, column, 0.5, 0.5, 0);
}

double lk_iou(const lk_metric_input *v, int64_t column)
{
    return correct_over(v, column, 1, 1, -1);
}

/* [truth, prediction], and one such of 2 by 2 for each independent output. */
lk_metric_terms lk_find_confusion(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_metric_labels labels = lk_metric_labels_of(c);
    int64_t columns = lk_dim(c->y, -1), classes = labels.independent ? 2 : columns;
    int64_t tables = labels.independent ? columns : 1, cells = classes * classes;
    if (classes > MOST_CONFUSED_CLASSES)
        lk_graph_fail(g, "a table of %" PRId64 " classes is too large for a log; the limit is %d",
                      classes, MOST_CONFUSED_CLASSES);
    lk_value cell = lk_add(g, lk_scale(g, labels.truth, (double)classes), predict(c, &labels));
    cell = lk_add(g, cell, lk_scale(g, lk_index(g, LK_SHAPE(tables)), (double)cells));
    return (lk_metric_terms){lk_histogram(g, labels.weight, cell, tables * cells), NULL, columns,
                             labels.independent};
}

lk_status lk_finish_confusion(const lk_metric_input *v)
{
    const lk_criterion *m = v->metric;
    lk_shape shape = !m->independent  ? LK_SHAPE(m->columns, m->columns)
                     : m->columns > 1 ? LK_SHAPE(m->columns, 2, 2)
                                      : LK_SHAPE(2, 2);
    *v->score = (lk_score){m->name,
                           NAN,
                           lk_region_copy(v->region, v->sums, m->accumulator_size, sizeof(double)),
                           "",
                           shape.rank,
                           {shape.dims[0], shape.dims[1], shape.dims[2]}};
    return v->score->array ? LK_OK : LK_NO_MEMORY;
}

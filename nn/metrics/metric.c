/* The table of metrics. Their formulas are in nn/metrics/. */
#include "nn/metrics/metric.h"

#include "nn/metrics/formulas.h"

static const lk_option threshold_options[] = {
    {"threshold", LK_REAL, .fallback = "0", .min = -INFINITY,
     .help = "above which a single output is positive; 0.5 if that is a probability"},
    {0},
};

static const lk_option top_k_options[] = {
    {"k", LK_INTEGER, .fallback = "5", .min = 1, .help = "how many of the highest scores count"},
    {0},
};

static const char thresholds_help[] =
    "count in so many equal bins of probability; by default every score is kept";

static const lk_option roc_options[] = {
    {"thresholds", LK_INTEGER, .min = 1, .max = 1 << 20, .help = thresholds_help},
    {0},
};

static const lk_option roc_curve_options[] = {
    {"thresholds", LK_INTEGER, .min = 1, .max = 1 << 20, .help = thresholds_help},
    {"points", LK_INTEGER, .fallback = "101", .min = 3, .max = 1 << 16,
     .help = "on each curve, at equal steps of the sum of its two rates"},
    {0},
};

#define REGRESSION                                                                         \
    .find = lk_find_moments, .suffix = "_per_column", .compares = LK_PREDICTED_QUANTITIES, \
    .help = "the mean over the columns of the last axis"

static const lk_metric_type types[] = {
    {{"accuracy", threshold_options},
     lk_find_hits,
     .column = lk_weighted_mean,
     .help = "fraction of correct predictions"},
    {{"top_k_accuracy", top_k_options},
     lk_find_top_hits,
     .column = lk_weighted_mean,
     .help = "fraction of rows whose class is among the top k"},
    {{"precision", threshold_options},
     lk_find_class_counts,
     .column = lk_precision,
     .help = "the mean over the classes that occur or are predicted"},
    {{"recall", threshold_options},
     lk_find_class_counts,
     .column = lk_recall,
     .help = "the mean over the classes that occur or are predicted"},
    {{"f1", threshold_options},
     lk_find_class_counts,
     .column = lk_f1,
     .help = "the mean over the classes that occur or are predicted"},
    {{"iou", threshold_options},
     lk_find_class_counts,
     .column = lk_iou,
     .suffix = "_per_class",
     .help = "intersection over union; the mean over the classes that occur or are predicted"},
    {{"confusion", threshold_options},
     lk_find_confusion,
     .finish = lk_finish_confusion,
     .chart = LK_CONFUSION_MATRIX,
     .help = "a table with a row for each true class"},
    {{"roc_auc", roc_options},
     lk_find_ranks,
     .column = lk_roc_auc,
     .chart = LK_ROC_AREAS,
     .suffix = "_per_class",
     .help = "of each class against the rest; the mean of those that are defined"},
    {{"roc_curve", roc_curve_options},
     lk_find_ranks,
     .finish = lk_finish_roc_curves,
     .chart = LK_ROC_CURVES,
     .help = "for each class, a table of false and true positive rates"},
    {{"perplexity", NULL},
     lk_find_cross_entropy,
     .column = lk_perplexity,
     .compares = LK_PROBABILITIES,
     .minimised = true,
     .help = "exp of the mean cross-entropy"},
    {{"mse", NULL}, REGRESSION, .column = lk_mse, .minimised = true},
    {{"mae", NULL}, REGRESSION, .column = lk_mae, .minimised = true},
    {{"rmse", NULL}, REGRESSION, .column = lk_rmse, .minimised = true},
    {{"r2", NULL}, REGRESSION, .column = lk_r2, .shifted = true},
    {{"pearson", NULL}, REGRESSION, .column = lk_pearson, .shifted = true},
    {{"relative_l2", NULL},
     lk_find_relative_errors,
     .column = lk_weighted_mean,
     .compares = LK_PREDICTED_QUANTITIES,
     .minimised = true,
     .help = "norm(y - t) / norm(t), as a mean over examples"},
    {{"mean", NULL},
     lk_find_values,
     .column = lk_weighted_mean,
     .compares = LK_NOTHING,
     .minimised = true,
     .help = "of all values of its input, which may be any layer"},
    {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_TEXT, .required = true, .help = "which metric"},
    {"name", LK_TEXT, .help = "its key in the log; by default its type"},
    {"input", LK_TEXT,
     .help =
         "a layer; by default the first loss's, or for a regression that in the output's units"},
    {"target", LK_TEXT, .help = "a field, a layer or a number; by default the first loss's"},
    {"mask", LK_TEXT, .help = "as for a loss; by default the first loss's"},
    {"sample_weight", LK_TEXT, .help = "as for a loss; by default the first loss's"},
    {"ignore_nan", LK_FLAG,
     .help = "as for a loss; by default true if a loss ignores its target's NaN"},
    {0},
};

const lk_registry lk_metrics = {"metric", types, sizeof *types, common_options, NULL};

lk_value lk_metric_weights(lk_comparison *c, lk_value real, lk_shape shape)
{
    lk_graph *g = c->g;
    lk_value weight = c->weight ? lk_cast(g, c->weight, LK_F64) : lk_constant(g, LK_F64, 1);
    return lk_fill(g, lk_expand(g, weight, shape), real, 0);
}

lk_metric_terms lk_weighted_sums(lk_graph *g, lk_value x, lk_value real, lk_value weight)
{
    x = lk_mul(g, lk_fill(g, lk_cast(g, x, LK_F64), real, 0), weight);
    lk_value sums[] = {lk_sum_to(g, x, LK_SHAPE(1)), lk_sum_to(g, weight, LK_SHAPE(1))};
    return (lk_metric_terms){lk_concat(g, sums, LK_COUNT(sums), 0), .columns = 1};
}

double lk_weighted_mean(const lk_metric_input *v, int64_t column)
{
    (void)column;
    return v->sums[0] / v->sums[1];
}

lk_metric_terms lk_forward_metric(lk_forward *f, const lk_criterion *metric)
{
    lk_metric_terms found = {0};
    lk_comparison c;
    if (f->g->status != LK_OK)
        return found;
    if (lk_compare(f, metric, &c))
        found = lk_metric_type_of(metric)->find(&c);
    if (f->g->status == LK_INVALID)
        lk_forward_blame(metric->options, "metric", metric->name);
    return found;
}

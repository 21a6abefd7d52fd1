/* The metrics, as sums and counts that add up over batches and ranks. */
#include "nn/layer.h"

typedef struct metric_type {
    lk_kind kind;
    lk_ratio (*build)(lk_trace *t, const lk_measure *metric, lk_value y);
    bool minimised;
} metric_type;

static lk_ratio share_of(lk_graph *g, lk_value hits, lk_value counted)
{
    counted = lk_expand(g, lk_cast(g, counted, LK_F64), hits->shape);
    return (lk_ratio){lk_total(g, lk_mul(g, lk_cast(g, hits, LK_F64), counted)),
                      lk_total(g, counted), 0};
}

static lk_ratio accuracy(lk_trace *t, const lk_measure *metric, lk_value y)
{
    lk_graph *g = t->g;
    const lk_measure *loss = &t->model->losses[0];
    lk_value all = lk_integer(g, 1);
    bool independent =
        metric->input == loss->input && lk_get_is(loss->options, "type", "binary_cross_entropy");
    if (y->shape.rank < 2 || lk_dim(y, -1) == 1 || independent) {
        lk_value said = lk_less(g, lk_like(g, y, lk_get_real(metric->options, "threshold")), y);
        lk_value truth = lk_less(g, lk_like(g, y, 0.5), lk_target_values(t, metric, y));
        return share_of(g, lk_equal(g, said, truth), all);
    }
    lk_value said = lk_argmax(g, y, lk_last_axis(y));
    if (!lk_target_has_classes(t, metric, y))
        return share_of(
            g, lk_equal(g, said, lk_argmax(g, lk_target_values(t, metric, y), lk_last_axis(y))),
            all);

    int64_t ignored = -100;
    for (; loss < t->model->losses + t->model->loss_count; loss++)
        if (loss->target == metric->target && lk_tree_get(loss->options, "ignore_index"))
            ignored = lk_get_integer(loss->options, "ignore_index");
    lk_value truth = lk_target_classes(t, metric, y, ignored);
    return share_of(g, lk_equal(g, said, truth),
                    lk_sub(g, all, lk_equal(g, truth, lk_integer(g, ignored))));
}

static const lk_option decision_options[] = {
    {"threshold", LK_REAL, .fallback = "0", .min = -INFINITY,
     .help = "above which a single logit means yes"},
    {0},
};

static const metric_type types[] = {
    {{"accuracy", decision_options}, .build = accuracy},
    {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_WORD, .required = true, .help = "which metric"},
    {"name", LK_WORD, .help = "its key in the log; by default its type"},
    {"input", LK_WORD, .help = "a layer; by default the first loss's"},
    {"target", LK_WORD, .help = "a field, a layer or a number; by default the first loss's"},
    {0},
};

const lk_catalog lk_metrics = {"metric", types, sizeof *types, common_options};

bool lk_metric_is_minimised(const lk_measure *metric)
{
    return ((const metric_type *)metric->type)->minimised;
}

lk_ratio lk_trace_metric(lk_trace *t, const lk_measure *metric)
{
    if (t->g->status != LK_OK)
        return (lk_ratio){LK_NONE, LK_NONE, 0};
    lk_ratio ratio = ((const metric_type *)metric->type)
                         ->build(t, metric, lk_real(t, t->signals[metric->input]));
    if (t->g->status == LK_INVALID)
        lk_trace_blame(metric->options, "metric", metric->name);
    return ratio;
}

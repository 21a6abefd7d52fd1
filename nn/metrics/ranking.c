/* The ROC curve, and the area under it: the probability that a row of a class outscores a row of
 * the rest, with ties counting half. Both come from every row's score, or from counts in bins of
 * probability. */
#include "nn/metrics/class_inputs.h"
#include "nn/metrics/formulas.h"

#include <float.h>
#include <stdlib.h>

/* Rows of one score, and their weight for the class and against it. */
typedef struct level {
    double score, positive, negative;
} level;

/* Ranks rows as their softmax does, without ties where that rounds to 0 or 1. It is the softmax's
 * logarithm, and where even that would vanish, the lead of the largest logit over the others. */
static lk_value class_scores(lk_graph *g, lk_value y)
{
    lk_axes last = lk_last_axis(y);
    lk_value is_top = lk_equal(g, lk_index(g, LK_SHAPE(lk_dim(y, -1))), lk_argmax(g, y, last));
    lk_value behind = lk_sub(g, y, lk_reduce_max(g, y, last));
    lk_value others = lk_select(g, is_top, lk_like(g, y, -INFINITY), behind);
    lk_value rest = lk_sum(g, lk_exp(g, others), last);
    lk_value logs = lk_sub(g, behind, lk_log1p(g, rest));

    lk_value second = lk_max(g, lk_reduce_max(g, others, last), lk_like(g, y, -DBL_MAX));
    lk_value spread = lk_log(g, lk_sum(g, lk_exp(g, lk_sub(g, others, second)), last));
    lk_value lead = lk_neg(g, lk_add(g, second, spread));
    lk_value vanishes = lk_less(g, rest, lk_like(g, y, 1e-200));
    return lk_select(g, is_top, lk_select(g, vanishes, lead, logs), logs);
}

lk_metric_terms lk_find_ranks(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_metric_labels labels = lk_metric_labels_of(c);
    int64_t columns = lk_dim(c->y, -1), bins = lk_get_integer(c->options, "thresholds");
    lk_value y = lk_cast(g, c->y, LK_F64), column = lk_index(g, LK_SHAPE(columns));
    lk_value is_own = labels.independent ? labels.truth : lk_equal(g, column, labels.truth);
    lk_value weight = lk_expand(g, labels.weight, y->shape), zero = lk_like(g, y, 0);
    if (bins) {
        lk_value probabilities = labels.independent ? lk_sigmoid(g, y) : lk_softmax(g, y);
        lk_value bin =
            lk_fill(g, lk_scale(g, probabilities, (double)bins), lk_finite(g, probabilities), 0);
        bin = lk_min(g, lk_cast(g, bin, LK_I64), lk_integer(g, bins - 1));
        bin = lk_add(g, lk_scale(g, lk_add(g, lk_scale(g, column, (double)bins), bin), 2), is_own);
        weight = lk_add(
            g, weight,
            lk_fill(g, lk_sub(g, probabilities, probabilities), labels.real, 0)); /* or NaN */
        return (lk_metric_terms){lk_histogram(g, weight, bin, 2 * columns * bins), NULL, columns,
                                 labels.independent};
    }
    /* Logits rank as their sigmoids do, and do not tie where those round to 1. */
    lk_value parts[] = {labels.independent ? y : class_scores(g, y),
                        lk_select(g, is_own, weight, zero), lk_select(g, is_own, zero, weight)};
    for (int i = 0; i < LK_COUNT(parts); i++)
        parts[i] = lk_reshape(g, parts[i], LK_SHAPE(lk_dim(y, 0), lk_example_size(y), 1));
    lk_value nan_if_any =
        lk_nan_if_nonfinite(g, weight); /* so that the mean leaves out no column with NaN */
    return (lk_metric_terms){nan_if_any, lk_concat(g, parts, LK_COUNT(parts), 2), columns,
                             labels.independent};
}

static int by_score(const void *a, const void *b)
{
    double x = ((const level *)a)->score, y = ((const level *)b)->score;
    return (x > y) - (x < y);
}

/* One class's levels, from the lowest score up: the sorted ones, or else its bins. */
typedef struct level_list {
    const level *sorted;
    const double *bins;
    int64_t count;
} level_list;

static level level_at(const level_list *l, int64_t i)
{
    return l->sorted ? l->sorted[i] : (level){0, l->bins[2 * i + 1], l->bins[2 * i]};
}

static int64_t join_ties(level *levels, int64_t count)
{
    int64_t last = 0;
    for (int64_t i = 1; i < count; i++)
        if (levels[i].score == levels[last].score) {
            levels[last].positive += levels[i].positive;
            levels[last].negative += levels[i].negative;
        } else {
            levels[++last] = levels[i];
        }
    return lk_imin(count, last + 1);
}

static level_list levels_of(const lk_metric_input *v, int64_t column)
{
    int64_t bins = lk_get_integer(v->metric->options, "thresholds");
    if (bins)
        return (level_list){.bins = v->sums + 2 * column * bins, .count = bins};
    level *levels = v->scratch;
    int64_t count = 0, per_example = v->metric->record_size / 3;
    for (int64_t example = 0; example < v->examples; example++)
        for (int64_t i = column; i < per_example; i += v->metric->columns) {
            const double *record = v->records + example * v->record_stride + 3 * i;
            if (record[1] == 0 && record[2] == 0)
                continue;
            if (isnan(record[0]))
                return (level_list){0};
            levels[count++] = (level){record[0], record[1], record[2]};
        }
    qsort(levels, count, sizeof *levels, by_score);
    return (level_list){.sorted = levels, .count = join_ties(levels, count)};
}

typedef struct curve {
    double area, positives, negatives;
} curve;

static curve integrate(const level_list *l)
{
    curve c = {0};
    for (int64_t i = 0; i < l->count; i++) {
        level next = level_at(l, i);
        c.area += next.positive * (c.negatives + next.negative / 2);
        c.positives += next.positive;
        c.negatives += next.negative;
    }
    return c;
}

/* NaN for a class that never occurs, or always does. */
double lk_roc_auc(const lk_metric_input *v, int64_t column)
{
    level_list l = levels_of(v, column);
    curve c = integrate(&l);
    return c.area / (c.positives * c.negatives);
}

/* The sum of the two rates grows from 0 to 2 along the curve. Equal steps of that sum follow the
 * steep start of a good classifier as closely as its flat end. */
static void sample_curve(const level_list *l, int64_t count, double (*points)[2])
{
    curve all = integrate(l);
    bool is_defined = all.positives > 0 && all.negatives > 0;
    double x = 0, y = 0;
    int64_t next = 0;
    for (int64_t i = l->count - 1; is_defined && i >= 0; i--) {
        double dx = level_at(l, i).negative / all.negatives;
        double dy = level_at(l, i).positive / all.positives;
        for (; next + 1 < count; next++) {
            double rest = 2 * (double)next / (double)(count - 1) - (x + y);
            if (dx + dy <= 0 || rest > dx + dy)
                break;
            points[next][0] = x + rest * dx / (dx + dy);
            points[next][1] = y + rest * dy / (dx + dy);
        }
        x += dx;
        y += dy;
    }
    for (; next < count; next++)
        points[next][0] = points[next][1] = is_defined ? 1 : NAN;
}

lk_status lk_finish_roc_curves(const lk_metric_input *v)
{
    const lk_criterion *m = v->metric;
    int64_t count = lk_get_integer(m->options, "points");
    double(*points)[2] = lk_region_alloc(v->region, m->columns * count, sizeof *points);
    for (int64_t column = 0; points && column < m->columns; column++) {
        level_list l = levels_of(v, column);
        sample_curve(&l, count, points + column * count);
    }
    *v->score = (lk_score){m->name, NAN, (double *)points, "", 3, {m->columns, count, 2}};
    return points ? LK_OK : LK_NO_MEMORY;
}

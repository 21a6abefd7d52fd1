/* The area under the ROC curve: the chance that a row of a class outscores a row of the rest, with
 * ties counting half. It comes from every row's score, or from counts in bins of probability. */
#include "nn/metric.h"

#include <stdlib.h>

/* Rows of one score, and their weight for the class and against it. */
typedef struct level {
    double score, positive, negative;
} level;

lk_findings lk_find_ranks(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_choices choices = lk_read_choices(c);
    int64_t columns = lk_dim(c->y, -1), bins = lk_get_integer(c->options, "thresholds");
    lk_value y = lk_cast(g, c->y, LK_F64), column = lk_index(g, LK_SHAPE(columns));
    lk_value is_own = choices.independent ? choices.truth : lk_equal(g, column, choices.truth);
    lk_value weight = lk_expand(g, choices.weight, y->shape), zero = lk_like(g, y, 0);
    lk_value chances = choices.independent ? lk_sigmoid(g, y) : lk_softmax(g, y);
    if (bins) {
        lk_value bin = lk_fill(g, lk_scale(g, chances, (double)bins), lk_finite(g, chances), 0);
        bin = lk_min(g, lk_cast(g, bin, LK_I64), lk_integer(g, bins - 1));
        bin = lk_add(g, lk_scale(g, lk_add(g, lk_scale(g, column, (double)bins), bin), 2), is_own);
        weight = lk_add(g, weight,
                        lk_fill(g, lk_sub(g, chances, chances), choices.real, 0)); /* or NaN */
        return (lk_findings){lk_histogram(g, weight, bin, 2 * columns * bins), .columns = columns};
    }
    /* Logits rank as their sigmoids do, and do not tie where those round to 1. */
    lk_value parts[] = {choices.independent ? y : chances, lk_select(g, is_own, weight, zero),
                        lk_select(g, is_own, zero, weight)};
    for (int i = 0; i < LK_COUNT(parts); i++)
        parts[i] = lk_reshape(g, parts[i], LK_SHAPE(lk_dim(y, 0), lk_example_size(y), 1));
    return (lk_findings){NULL, lk_concat(g, parts, LK_COUNT(parts), 2), .columns = columns};
}

typedef struct curve {
    double area, positives, negatives;
} curve;

/* Levels come from the lowest score up. */
static void climb(curve *c, double positive, double negative)
{
    c->area += positive * (c->negatives + negative / 2);
    c->positives += positive;
    c->negatives += negative;
}

static int by_score(const void *a, const void *b)
{
    double x = ((const level *)a)->score, y = ((const level *)b)->score;
    return (x > y) - (x < y);
}

static curve exact_curve(const lk_verdict *v, int64_t column)
{
    level *levels = v->scratch;
    int64_t count = 0, per_example = v->metric->record_size / 3;
    for (int64_t example = 0; example < v->examples; example++)
        for (int64_t i = column; i < per_example; i += v->metric->columns) {
            const double *record = v->records + example * v->record_stride + 3 * i;
            if (record[1] == 0 && record[2] == 0)
                continue;
            if (isnan(record[0]))
                return (curve){0};
            levels[count++] = (level){record[0], record[1], record[2]};
        }
    qsort(levels, count, sizeof *levels, by_score);
    curve c = {0};
    for (int64_t i = 0; i < count;) {
        level tie = levels[i++];
        for (; i < count && levels[i].score == tie.score; i++) {
            tie.positive += levels[i].positive;
            tie.negative += levels[i].negative;
        }
        climb(&c, tie.positive, tie.negative);
    }
    return c;
}

/* NaN for a class that never occurs, or always does. */
double lk_roc_auc(const lk_verdict *v, int64_t column)
{
    int64_t bins = lk_get_integer(v->metric->options, "thresholds");
    curve c = bins ? (curve){0} : exact_curve(v, column);
    for (int64_t bin = column * bins; bin < (column + 1) * bins; bin++)
        climb(&c, v->sums[2 * bin + 1], v->sums[2 * bin]);
    return c.area / (c.positives * c.negatives);
}

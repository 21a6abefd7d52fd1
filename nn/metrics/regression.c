/* Metrics of how far outputs lie from their targets, most for each column of the last axis. */
#include "nn/metrics/accumulators.h"
#include "nn/metrics/formulas.h"

/* Weighted sums. The target t and the output y have had the shift estimate taken off. */
enum { WEIGHT, T, Y, TT, YY, TY, ABSOLUTE_ERROR, SQUARED_ERROR, MOMENTS };

static lk_value centred(lk_comparison *c, lk_value x, int moment)
{
    int64_t first = c->criterion->accumulator_offset, width = lk_dim(x, -1);
    return lk_sub(c->g, x,
                  lk_accumulated_mean(c->g, c->forward->bindings.shift_estimate,
                                      first + WEIGHT * width, first + moment * width, width));
}

lk_metric_terms lk_find_moments(lk_comparison *c)
{
    lk_graph *g = c->g;
    lk_value y = lk_cast(g, c->y, LK_F64), t = lk_target_in(c, LK_F64);
    lk_value weight = lk_metric_weights(c, c->real, y->shape), error = lk_sub(g, y, t);
    t = centred(c, t, T);
    y = centred(c, y, Y);
    lk_value sums[MOMENTS] = {lk_like(g, y, 1),
                              t,
                              y,
                              lk_square(g, t),
                              lk_square(g, y),
                              lk_mul(g, t, y),
                              lk_abs(g, error),
                              lk_square(g, error)};
    for (int i = 0; i < MOMENTS; i++)
        sums[i] = lk_sum_to(g, lk_mul(g, weight, sums[i]), LK_SHAPE(lk_dim(y, -1)));
    return (lk_metric_terms){lk_concat(g, sums, MOMENTS, 0), .columns = lk_dim(y, -1)};
}

lk_metric_terms lk_find_relative_errors(lk_comparison *c)
{
    lk_value real = lk_real_examples(c), errors = lk_relative_errors(c, LK_F64, real);
    return lk_weighted_sums(c->g, errors, real, lk_metric_weights(c, real, errors->shape));
}

lk_metric_terms lk_find_values(lk_comparison *c)
{
    if (lk_tree_get(c->options, "target"))
        lk_graph_fail(c->g, "it takes no 'target'");
    return lk_weighted_sums(c->g, c->y, c->real, lk_metric_weights(c, c->real, c->y->shape));
}

static double mean(const lk_metric_input *v, int64_t column, int moment)
{
    int64_t width = v->metric->columns;
    return v->sums[moment * width + column] / v->sums[WEIGHT * width + column];
}

static double variance(const lk_metric_input *v, int64_t column, int moment, int square)
{
    double centre = mean(v, column, moment), power = mean(v, column, square);
    return power - centre * centre <= LK_FLAT * power ? 0 : power - centre * centre;
}

double lk_mse(const lk_metric_input *v, int64_t column)
{
    return mean(v, column, SQUARED_ERROR);
}

double lk_mae(const lk_metric_input *v, int64_t column)
{
    return mean(v, column, ABSOLUTE_ERROR);
}

double lk_rmse(const lk_metric_input *v, int64_t column)
{
    return sqrt(lk_mse(v, column));
}

/* Neither this nor the next is defined for a constant. */
double lk_r2(const lk_metric_input *v, int64_t column)
{
    double spread = variance(v, column, T, TT), error = lk_mse(v, column);
    return spread == 0 ? NAN : 1 - error / spread;
}

double lk_pearson(const lk_metric_input *v, int64_t column)
{
    double spread = sqrt(variance(v, column, T, TT)) * sqrt(variance(v, column, Y, YY));
    double covariance = mean(v, column, TY) - mean(v, column, T) * mean(v, column, Y);
    return spread == 0 ? NAN : covariance / spread;
}

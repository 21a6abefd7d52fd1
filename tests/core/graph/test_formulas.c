/* What finite differences cannot show: values of formulas, extremes, and gradients at kinks. */
#include "tests/support/rig.h"

enum { COUNT = 3 };

typedef struct point_case {
    const char *name;
    lk_value (*build)(lk_graph *g, lk_value x);
    double x[COUNT], y[COUNT], dx[COUNT]; /* dx is the gradient of the sum of y */
} point_case;

static lk_value clamp(lk_graph *g, lk_value x)
{
    return lk_clamp(g, x, -1, 2);
}

static lk_value at_least_one(lk_graph *g, lk_value x)
{
    return lk_max(g, x, lk_like(g, x, 1));
}

static lk_value largest(lk_graph *g, lk_value x)
{
    return lk_reduce_max(g, x, LK_AXIS(0));
}

static lk_value mean(lk_graph *g, lk_value x)
{
    return lk_mean(g, x, LK_AXIS(0));
}

static lk_value length(lk_graph *g, lk_value x)
{
    return lk_norm(g, x, LK_AXIS(0), 2);
}

static lk_value times_detached(lk_graph *g, lk_value x)
{
    return lk_mul(g, x, lk_detach(g, x));
}

static lk_value standardize(lk_graph *g, lk_value x)
{
    lk_normalization how = {LK_AXIS(0), lk_like(g, x, COUNT), .eps = 3, .weight = lk_like(g, x, 2),
                            .bias = lk_like(g, x, 1)};
    return lk_normalize(g, x, &how);
}

static const point_case cases[] = {
    {"abs", lk_abs, {-2, 0, 2}, {2, 0, 2}, {-1, 0, 1}},
    {"relu", lk_relu, {-2, 0, 2}, {0, 0, 2}, {0, 0, 1}},
    {"clamp", clamp, {-1, 2, 3}, {-1, 2, 2}, {1, 1, 0}},
    {"max", at_least_one, {0, 1, 2}, {1, 1, 2}, {0, 0.5, 1}},
    {"largest", largest, {1, 4, 4}, {4}, {0, 1, 0}},
    {"mean", mean, {1, 2, 6}, {3}, {1.0 / 3, 1.0 / 3, 1.0 / 3}},
    {"norm", length, {3, 0, -4}, {5}, {0.6, 0, -0.8}},
    {"norm of zero", length, {0, 0, 0}, {0}, {0, 0, 0}},
    {"detach", times_detached, {1, 2, 3}, {1, 4, 9}, {1, 2, 3}},
    {"sigmoid", lk_sigmoid, {-1000, 0, 1000}, {0, 0.5, 1}, {0, 0.25, 0}},
    {"softplus", lk_softplus, {-1000, 0, 1000}, {0, M_LN2, 1000}, {0, 0.5, 1}},
    {"softmax", lk_softmax, {1000, -INFINITY, 1000}, {0.5, 0, 0.5}, {0, 0, 0}},
    {"log_softmax", lk_log_softmax, {900, 0, 900}, {-M_LN2, -900 - M_LN2, -M_LN2}, {-0.5, 1, -0.5}},
    {"normalize far from zero", standardize, {99997, 100000, 100003}, {-1, 1, 3}, {0, 0, 0}},
};

static void check_point(const void *context)
{
    const point_case *row = context;
    for (lk_dtype dtype = LK_F32; dtype <= LK_F64; dtype++) {
        double tolerance = dtype == LK_F32 ? 1e-6 : 1e-14;
        rig r = rig_open(1);
        lk_value x = rig_input(&r, dtype, LK_SHAPE(COUNT), row->x), y = row->build(r.g, x), dx;
        rig_keep_gradients(&r, y, &x, 1, &dx);
        assert_close(rig_evaluate(&r, y), row->y, lk_size(y), tolerance);
        assert_close(rig_read(&r, dx), row->dx, COUNT, tolerance);
        rig_close(&r);
    }
}

static void a_gradient_passes_a_cast_in_its_inputs_type(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F64, LK_SHAPE(2), (double[]){3, -4}), dx;
    lk_value factors = lk_table(r.g, LK_F32, (double[]){5, 7}, 2);
    rig_keep_gradients(&r, lk_mul(r.g, lk_cast(r.g, x, LK_F32), factors), &x, 1, &dx);
    rig_run(&r);
    double expected[] = {5, 7};
    assert_same(rig_read(&r, dx), expected, 2);
    rig_close(&r);
}

int main(void)
{
    for (int i = 0; i < LK_COUNT(cases); i++)
        add_row_test(check_point, &cases[i], "value and gradient", cases[i].name);
    TEST(a_gradient_passes_a_cast_in_its_inputs_type);
    return run_added_tests();
}

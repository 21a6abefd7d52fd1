/* Sums, maxima and their places against plain loops. */
#include "tests/support/rig.h"

typedef struct reduced {
    double *sums, *maxima, *places;
} reduced;

static reduced reduce_plainly(const double *x, const lk_shape *shape, lk_axes axes)
{
    int64_t size = lk_shape_size(shape);
    reduced out = {zeros(size), zeros(size), zeros(size)};
    for (int64_t i = 0; i < size; i++) {
        int64_t index[2] = {0, 0}, step[2] = {1, 1}, rest = i; /* over kept and reduced axes */
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            unsigned part = axes >> axis & 1;
            index[part] += rest % shape->dims[axis] * step[part];
            step[part] *= shape->dims[axis];
            rest /= shape->dims[axis];
        }
        out.sums[index[0]] += x[i];
        if (index[1] == 0 || x[i] > out.maxima[index[0]]) {
            out.maxima[index[0]] = x[i];
            out.places[index[0]] = (double)index[1];
        }
    }
    return out;
}

static void check_every_set_of_axes(lk_shape shape, lk_dtype dtype)
{
    int64_t size = lk_shape_size(&shape);
    double *values = zeros(size);
    for (int64_t i = 0; i < size; i++) /* all negative, so that a stray zero would win */
        values[i] = (double)random_integer(-200, -1);
    rig r = rig_open(1);
    lk_value x = rig_input(&r, dtype, shape, values);
    lk_value kept[1 << LK_MAX_RANK][3];
    for (lk_axes axes = 0; axes <= lk_all_axes(x); axes++) {
        kept[axes][0] = rig_keep(&r, lk_sum(r.g, x, axes));
        kept[axes][1] = rig_keep(&r, lk_reduce_max(r.g, x, axes));
        kept[axes][2] = rig_keep(&r, lk_argmax(r.g, x, axes));
    }
    rig_run(&r);
    for (lk_axes axes = 0; axes <= lk_all_axes(x); axes++) {
        note_case("axes %#x of %s %s", axes, lk_dtypes[dtype].name, lk_shape_text(shape).text);
        reduced expected = reduce_plainly(values, &shape, axes);
        int64_t count = lk_size(kept[axes][0]);
        assert_same(rig_read(&r, kept[axes][0]), expected.sums, count);
        assert_same(rig_read(&r, kept[axes][1]), expected.maxima, count);
        assert_same(rig_read(&r, kept[axes][2]), expected.places, count);
    }
    rig_close(&r);
    lk_region_free(&test_region);
}

/* A tile holds 512 elements, and a job 64 tiles. */
static void reductions_around_the_limits_of_tiles_and_jobs(void)
{
    static const lk_shape shapes[] = {
        {1, {1}},         {1, {511}},         {1, {512}},           {1, {513}},
        {1, {32768}},     {1, {32769}},       {2, {64, 512}},       {2, {65, 513}},
        {2, {129, 255}},  {2, {10881, 3}},    {2, {2, 33000}},      {3, {2, 67, 257}},
        {3, {171, 3, 1}}, {4, {3, 5, 7, 11}}, {5, {2, 1, 3, 9, 2}},
    };
    for (int i = 0; i < LK_COUNT(shapes); i++) {
        static const lk_dtype dtypes[] = {LK_F32, LK_F64, LK_I16};
        for (int d = 0; d < (tests_a_gpu() ? 1 : LK_COUNT(dtypes)); d++)
            check_every_set_of_axes(shapes[i], dtypes[(i + d) % LK_COUNT(dtypes)]);
    }
}

/* Added one by one, these would be off by several per cent. */
static void f32_sums_of_millions_stay_accurate(void)
{
    rig r = rig_open(1);
    lk_value tenth = rig_input(&r, LK_F32, LK_SHAPE(3), (double[]){0.1, 0.1, 0.1});
    lk_value x = lk_expand(r.g, tenth, LK_SHAPE(4000000, 3));
    double column = 4e6 * 0.1F, columns[] = {column, column, column}, total = 3 * column;
    assert_close(rig_evaluate(&r, lk_sum(r.g, x, LK_AXIS(0))), columns, 3, 1e-6);
    assert_close(rig_evaluate(&r, lk_sum_all(r.g, x)), &total, 1, 1e-6);
    rig_close(&r);
}

static void nan_wins_a_maximum_wherever_it_lies(void)
{
    enum { COUNT = 33000 };
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(COUNT), NULL);
    double *values = zeros(COUNT);
    for (int place = COUNT - 1; place > 0; place /= 3) {
        values[place] = NAN;
        rig_write(&r, x, values);
        assert_true(isnan(*rig_evaluate(&r, lk_reduce_max(r.g, x, LK_AXIS(0)))));
        values[place] = 0;
    }
    rig_close(&r);
}

static void argmax_names_the_first_nan(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(4), (double[]){5, NAN, 7, NAN});
    assert_same(rig_evaluate(&r, lk_argmax(r.g, x, LK_AXIS(0))), &(double){1}, 1);
    rig_close(&r);
}

static void reductions_of_nothing(void)
{
    rig r = rig_open(1);
    lk_value x = lk_exp(r.g, rig_input(&r, LK_F32, LK_SHAPE(0, 2), NULL));
    double lowest[] = {-INFINITY, -INFINITY};
    assert_same(rig_evaluate(&r, lk_sum(r.g, x, LK_AXIS(0))), zeros(2), 2);
    assert_same(rig_evaluate(&r, lk_reduce_max(r.g, x, LK_AXIS(0))), lowest, 2);
    rig_close(&r);
}

int main(void)
{
    TEST_ON_EACH_ISA(reductions_around_the_limits_of_tiles_and_jobs);
    TEST_ON_EACH_ISA(f32_sums_of_millions_stay_accurate);
    TEST_ON_EACH_ISA(nan_wins_a_maximum_wherever_it_lies);
    TEST(argmax_names_the_first_nan);
    TEST(reductions_of_nothing);
    return run_added_tests();
}

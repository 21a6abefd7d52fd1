/* The scalar ops against C's own, and casts between all types. */
#include "tests/support/rig.h"

#include <float.h>

/* clang-format off */
static double negate(double x) { return -x; }
static double add(double a, double b) { return a + b; }
static double subtract(double a, double b) { return a - b; }
static double multiply(double a, double b) { return a * b; }
static double divide(double a, double b) { return a / b; }
static double larger(double a, double b) { return isnan(a) || isnan(b) ? NAN : fmax(a, b); }
static double smaller(double a, double b) { return isnan(a) || isnan(b) ? NAN : fmin(a, b); }
static double less(double a, double b) { return a < b; }
static double equal(double a, double b) { return a == b; }
/* clang-format on */

static const struct {
    const char *name;
    lk_value (*build)(lk_graph *g, lk_value x);
    double (*define)(double x);
    double ulps; /* SLEEF promises 3.5 */
} unary_ops[] = {
    {"neg", lk_neg, negate, 0},    {"abs", lk_abs, fabs, 0},      {"sqrt", lk_sqrt, sqrt, 0},
    {"exp", lk_exp, exp, 4},       {"expm1", lk_expm1, expm1, 4}, {"log", lk_log, log, 4},
    {"log1p", lk_log1p, log1p, 4}, {"tanh", lk_tanh, tanh, 4},    {"erf", lk_erf, erf, 4},
    {"sin", lk_sin, sin, 4},       {"cos", lk_cos, cos, 4},       {"floor", lk_floor, floor, 0},
};

static const struct {
    const char *name;
    lk_value (*build)(lk_graph *g, lk_value a, lk_value b);
    double (*define)(double a, double b);
} binary_ops[] = {
    {"add", lk_add, add},    {"sub", lk_sub, subtract},  {"mul", lk_mul, multiply},
    {"div", lk_div, divide}, {"max", lk_max, larger},    {"min", lk_min, smaller},
    {"less", lk_less, less}, {"equal", lk_equal, equal}, {"fmod", lk_fmod, fmod},
};

/* None gives a denormal result, which would be flushed. */
static const double specials[] = {NAN, INFINITY, -INFINITY, 0,    -0.0,  1,      -1,      0.5,
                                  -3,  0x1p-30,  -0x1p-30,  80.0, -80.0, 1000.0, -1000.0, 0x1p60};
enum { SPECIALS = LK_COUNT(specials) };

static void assert_within_ulps(double actual, double exact, lk_dtype dtype, double ulps)
{
    double expected = dtype == LK_F32 ? (float)exact : exact;
    double ulp = fabs(expected) * (dtype == LK_F32 ? FLT_EPSILON : DBL_EPSILON);
    bool near = isinf(expected) ? actual == expected : fabs(actual - expected) <= ulps * ulp;
    if (isnan(expected) ? !isnan(actual) : !near || !signbit(actual) != !signbit(expected))
        fail_test("got %.17g, not %.17g", actual, expected);
}

static void check_unary_ops(lk_dtype dtype, const double *values, int64_t count)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, dtype, LK_SHAPE(count), values);
    lk_value results[LK_COUNT(unary_ops)];
    r.device->unfused = true;
    for (int op = 0; op < LK_COUNT(unary_ops); op++)
        results[op] = rig_keep(&r, unary_ops[op].build(r.g, x));
    rig_run(&r);
    for (int op = 0; op < LK_COUNT(unary_ops); op++) {
        double *y = rig_read(&r, results[op]);
        for (int64_t i = 0; i < count; i++) {
            note_case("%s(%g) in %s", unary_ops[op].name, values[i], lk_dtypes[dtype].name);
            assert_within_ulps(y[i], unary_ops[op].define(values[i]), dtype, unary_ops[op].ulps);
        }
    }
    rig_close(&r);
}

static void unary_ops_match_libm(void)
{
    for (lk_dtype dtype = LK_F32; dtype <= LK_F64; dtype++) {
        check_unary_ops(dtype, specials, SPECIALS);
        check_unary_ops(dtype, (double[]){dtype == LK_F32 ? FLT_MAX : DBL_MAX}, 1);
        check_unary_ops(dtype, random_reals(1031, -4, 4), 1031);
        check_unary_ops(dtype, random_reals(1031, -20, 20), 1031);
        check_unary_ops(dtype, random_reals(257, -87, 90), 257); /* up to where exp overflows */
        check_unary_ops(dtype, random_reals(257, -0.4, 0.4), 257);
        for (int64_t tail = 1; tail <= 33; tail += tests_a_gpu() ? 13 : 1)
            check_unary_ops(dtype, random_reals(tail, -1, 3), tail);
    }
}

static void binary_ops_match_c_on_all_special_pairs(void)
{
    for (lk_dtype dtype = LK_F32; dtype <= LK_F64; dtype++) {
        rig r = rig_open(1);
        lk_value column = rig_input(&r, dtype, LK_SHAPE(SPECIALS, 1), specials);
        for (int op = 0; op < LK_COUNT(binary_ops); op++) {
            double *y =
                rig_evaluate(&r, binary_ops[op].build(r.g, column, lk_transpose(r.g, column)));
            for (int i = 0; i < SPECIALS * SPECIALS; i++) {
                double a = specials[i / SPECIALS], b = specials[i % SPECIALS];
                note_case("%s(%g, %g) in %s", binary_ops[op].name, a, b, lk_dtypes[dtype].name);
                bool picks = binary_ops[op].build == lk_max || binary_ops[op].build == lk_min;
                if (picks && a == 0 && b == 0) /* of either sign */
                    assert_true(y[i] == 0);
                else
                    assert_within_ulps(y[i], binary_ops[op].define(a, b), dtype, 0);
            }
        }
        rig_close(&r);
    }
}

static void select_ignores_the_other_branch(void)
{
    rig r = rig_open(1);
    lk_value condition = rig_input(&r, LK_BOOL, LK_SHAPE(3), (double[]){1, 0, 1});
    lk_value then = rig_input(&r, LK_F32, LK_SHAPE(3), (double[]){2, NAN, INFINITY});
    lk_value otherwise = rig_input(&r, LK_F32, LK_SHAPE(3), (double[]){NAN, 3, 4});
    double expected[] = {2, 3, INFINITY};
    assert_same(rig_evaluate(&r, lk_select(r.g, condition, then, otherwise)), expected, 3);
    rig_close(&r);
}

static void integers_are_exact_and_wrap(void)
{
    rig r = rig_open(1);
    lk_graph *g = r.g;
    lk_value large = lk_integer(g, INT64_MAX - 1), steps = lk_index(g, LK_SHAPE(3));
    lk_value sums = lk_add(g, large, steps);
    double offsets[] = {0, 1, 2}, wrapped[] = {0, 0, 1}, bytes[] = {0, 200, 144};
    assert_same(rig_evaluate(&r, lk_abs(g, lk_sub(g, large, sums))), offsets, 3);
    assert_same(rig_evaluate(&r, lk_less(g, sums, large)), wrapped, 3);
    lk_value lowest = lk_add(g, large, lk_integer(g, 2)), ends = lk_add(g, lowest, steps);
    double first_stays[] = {1, 0, 0}, doubled[] = {0, 2, 4};
    assert_same(rig_evaluate(&r, lk_less(g, lk_neg(g, ends), steps)), first_stays, 3);
    assert_same(rig_evaluate(&r, lk_less(g, lk_abs(g, ends), steps)), first_stays, 3);
    assert_same(rig_evaluate(&r, lk_scale(g, ends, 2)), doubled, 3);
    assert_same(rig_evaluate(&r, lk_less(g, lk_sum_all(g, sums), large)), first_stays, 1);
    lk_value product = lk_scale(g, lk_cast(g, steps, LK_U8), 200);
    assert_same(rig_evaluate(&r, lk_cast(g, product, LK_F32)), bytes, 3);
    rig_close(&r);
}

/* To the nearest, and a tie to the even one. */
static double rounded_to_half(double x, lk_dtype dtype)
{
    int fraction_bits = dtype == LK_F16 ? 10 : 7, bias = dtype == LK_F16 ? 15 : 127;
    double spacing = exp2(fmax(logb(x), 1 - bias) - fraction_bits);
    double rounded = isfinite(x) ? nearbyint(x / spacing) * spacing : x;
    return fabs(rounded) >= exp2(bias + 1) ? copysign(INFINITY, x) : rounded;
}

/* Integers drop the fraction, and then wrap. */
static double converted(double x, lk_dtype dtype)
{
    if (lk_is_half(dtype))
        return rounded_to_half(x, dtype);
    if (lk_is_real(dtype))
        return dtype == LK_F32 ? (float)x : x;
    if (dtype == LK_BOOL)
        return x != 0;
    double range = ldexp(1, 8 * (int)lk_dtypes[dtype].size);
    double lowest = lk_dtypes[dtype].is_signed ? -range / 2 : 0;
    return trunc(x) - range * floor((trunc(x) - lowest) / range);
}

/* Both results must be the expected values. */
typedef struct cast {
    double *expected;
    lk_value results[2];
} cast;

static cast add_cast(rig *r, lk_dtype from, lk_dtype to)
{
    static const double samples[] = {0,   1,   -1,    0.5,    -2.75,       127,         128,
                                     255, 256, -129,  32768,  65535,       16777217,    0x1p31,
                                     0.1, 300, 70000, -70000, 0x1p32 - 1., 0x1p40 + 3., -0x1p40};
    enum { COUNT = LK_COUNT(samples) };
    double values[COUNT], *expected = zeros(COUNT);
    for (int i = 0; i < COUNT; i++) {
        bool unsigned_64 = from == LK_U64 || to == LK_U64; /* whose top half doubles cannot hold */
        values[i] = converted(unsigned_64 ? fabs(samples[i]) : samples[i], from);
        bool out_of_range = (unsigned_64 && values[i] < 0) || (isinf(values[i]) && !lk_is_real(to));
        values[i] = out_of_range ? 0 : values[i];
        expected[i] = converted(values[i], to);
    }
    lk_value x = rig_input(r, from, LK_SHAPE(COUNT), values);

    /* From one computed value to another, with no load or store to do the converting. */
    lk_value computed = lk_cast(r->g, lk_max(r->g, x, x), to);
    return (cast){
        expected,
        {rig_keep(r, lk_cast(r->g, x, to)), rig_keep(r, lk_cast(r->g, computed, LK_F64))}};
}

static void casts_between_all_types(void)
{
    for (lk_dtype from = 0; from < LK_UTF8; from++) {
        rig r = rig_open(1);
        cast casts[LK_UTF8];
        for (lk_dtype to = 0; to < LK_UTF8; to++)
            casts[to] = add_cast(&r, from, to);
        rig_run(&r);
        for (lk_dtype to = 0; to < LK_UTF8; to++)
            for (int i = 0; i < 2; i++) {
                lk_value result = casts[to].results[i];
                note_case("%s to %s", lk_dtypes[from].name, lk_dtypes[to].name);
                assert_same(rig_read(&r, result), casts[to].expected, lk_size(result));
            }
        rig_close(&r);
    }
}

static void halves_round_to_the_nearest_even(void)
{
    enum { COUNT = 4099 };
    double *values = zeros(COUNT), *expected = zeros(COUNT);
    memcpy(values, specials, sizeof specials);
    for (int i = SPECIALS; i < COUNT; i++) /* few bits, so that many are ties */
        values[i] = ldexp((double)random_integer(-4096, 4096), (int)random_integer(-36, 6));
    for (lk_dtype dtype = LK_F16; dtype <= LK_BF16; dtype++) {
        for (int i = 0; i < COUNT; i++)
            expected[i] = rounded_to_half(values[i], dtype);
        note_case("%s", lk_dtypes[dtype].name);
        rig r = rig_open(1);
        lk_value x = rig_input(&r, LK_F32, LK_SHAPE(COUNT), values);
        lk_value half = rig_input(&r, dtype, LK_SHAPE(COUNT), expected);
        assert_same(rig_evaluate(&r, lk_cast(r.g, x, dtype)), expected, COUNT);
        assert_same(rig_evaluate(&r, lk_cast(r.g, half, LK_F32)), expected, COUNT);
        rig_close(&r);
    }
}

static void casts_beyond_the_range_of_i64(void)
{
    rig r = rig_open(1);
    lk_value reals = rig_input(&r, LK_F32, LK_SHAPE(4), (double[]){NAN, INFINITY, -1e30, 0x1p63});
    double saturated[] = {0, 0x1p63, -0x1p63, 0x1p63}, large[] = {0x1.8p63};
    assert_same(rig_evaluate(&r, lk_cast(r.g, reals, LK_I64)), saturated, 4);
    lk_value stored = rig_input(&r, LK_U64, LK_SHAPE(1), large);
    assert_same(rig_evaluate(&r, lk_cast(r.g, stored, LK_F64)), large, 1);
    rig_close(&r);
}

int main(void)
{
    TEST_ON_EACH_ISA(unary_ops_match_libm);
    TEST_ON_EACH_ISA(binary_ops_match_c_on_all_special_pairs);
    TEST_ON_EACH_ISA(select_ignores_the_other_branch);
    TEST_ON_EACH_ISA(integers_are_exact_and_wrap);
    TEST_ON_EACH_ISA(casts_between_all_types);
    TEST_ON_EACH_ISA(halves_round_to_the_nearest_even);
    TEST_ON_EACH_ISA(casts_beyond_the_range_of_i64);
    return run_added_tests();
}

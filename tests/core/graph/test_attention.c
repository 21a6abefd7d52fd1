/* Attention's kernel against its definition in other ops. */
#include "tests/support/rig.h"

enum { BATCH = 3, Q = 0, K, V, RESULT, OUTCOMES };

typedef struct problem {
    int64_t queries, keys, heads, width, value_width; /* the widths are those of a head */
    bool causal, masked;
    double spread; /* of the queries */
    bool packed;   /* q, k and v are parts of one value */
} problem;

/* Around the edges of vectors, blocks of queries, panels and their depth. */
static const problem problems[] = {
    {1, 1, 1, 1, 1, false, false, 1},
    {1, 37, 2, 3, 5, false, true, 1},
    {33, 33, 3, 7, 7, true, false, 1},
    {70, 70, 2, 16, 16, true, true, 1},
    {65, 9, 1, 5, 2, true, true, 1},
    {17, 50, 1, 67, 70, true, false, 1},
    {35, 521, 1, 4, 3, false, true, 1},
    {19, 19, 2, 4, 4, true, true, 64},
    {128, 128, 2, 64, 64, true, false, 1},
    {70, 45, 3, 16, 32, false, false, 1},
    {130, 130, 3, 32, 32, true, false, 1, true},
    {9, 9, 2, 3, 3, false, true, 1, true},
};

/* The first example has holes, the second padding in front, and the third no key at all. */
static lk_value key_mask(rig *r, int64_t keys)
{
    double *real = zeros(BATCH * keys);
    for (int64_t key = 0; key < keys; key++) {
        real[key] = (double)random_integer(0, 1);
        real[keys + key] = 2 * key >= keys;
    }
    return rig_input(r, LK_U8, LK_SHAPE(BATCH, keys), real);
}

static lk_value sequence(rig *r, lk_dtype dtype, int64_t length, int64_t width, double spread)
{
    return rig_input(r, dtype, LK_SHAPE(BATCH, length, width),
                     random_reals(BATCH * length * width, -spread, spread));
}

/* Leaves the gradients and the result in `outcomes`. */
static void solve(rig *r, const problem *p, lk_dtype dtype, lk_value *outcomes)
{
    note_case("problem %d in %s", (int)(p - problems), lk_dtypes[dtype].name);
    seed_random(1);
    if (lk_is_half(dtype)) {
        r->g->autocast = dtype;
        dtype = LK_F32;
    }
    lk_value q = sequence(r, dtype, p->queries, p->heads * p->width, p->spread);
    lk_value k = sequence(r, dtype, p->keys, p->heads * p->width, 1);
    lk_value v = sequence(r, dtype, p->keys, p->heads * p->value_width, 1);
    lk_value mask = p->masked ? key_mask(r, p->keys) : NULL;
    lk_value x[] = {q, k, v};
    if (p->packed)
        lk_split(r->g, lk_cast(r->g, lk_autocast(r->g, lk_concat(r->g, x, 3, 2)), dtype), 2, 3, x);
    lk_value y = lk_attention(r->g, x[Q], x[K], x[V], mask, p->heads, p->causal);
    outcomes[RESULT] = rig_keep(r, y);
    lk_value weighted = lk_mul(r->g, y, sequence(r, dtype, p->queries, lk_dim(y, 2), 1));
    rig_keep_gradients(r, weighted, (lk_value[]){q, k, v}, 3, outcomes);
    rig_run(r);
}

static void compare(const problem *p, lk_dtype dtype, bool fused, double tolerance)
{
    rig r = rig_open(1), reference = rig_open_reference();
    r.device->poison = true;
    r.g->attention = fused ? r.g->attention : NULL;
    lk_value outcomes[OUTCOMES], expected[OUTCOMES];
    solve(&reference, p, LK_F64, expected);
    solve(&r, p, dtype, outcomes);
    for (int i = 0; i < OUTCOMES; i++)
        assert_close(rig_read(&r, outcomes[i]), rig_read(&reference, expected[i]),
                     lk_size(expected[i]), tolerance * p->spread);
    rig_close(&r);
    rig_close(&reference);
}

static void the_kernel_matches_the_definition(void)
{
    for (const problem *p = problems; p < problems + LK_COUNT(problems); p++) {
        compare(p, LK_F64, true, 1e-14);
        compare(p, LK_F32, true, 3e-6);
    }
}

/* Four units in the last place. */
static void both_forms_work_in_16_bits(void)
{
    for (const problem *p = problems; p < problems + LK_COUNT(problems); p++)
        for (int fused = 0; fused < 2; fused++) {
            compare(p, LK_BF16, fused, 0x1p-5);
            compare(p, LK_F16, fused, 0x1p-8);
        }
}

static void equal_scores_average_the_values_in_sight(void)
{
    for (int fused = 0; fused < 2; fused++) {
        rig r = rig_open(1);
        r.g->attention = fused ? r.g->attention : NULL;
        lk_value q = rig_input(&r, LK_F32, LK_SHAPE(1, 4, 1), zeros(4));
        lk_value v = rig_input(&r, LK_F32, LK_SHAPE(1, 4, 1), (double[]){100, 2, 300, 6});
        lk_value mask = rig_input(&r, LK_F32, LK_SHAPE(1, 4), (double[]){0, 1, 0, 1});
        double expected[] = {0, 2, 2, 4};
        assert_same(rig_evaluate(&r, lk_attention(r.g, q, v, v, mask, 1, true)), expected, 4);
        rig_close(&r);
    }
}

static void bits_do_not_depend_on_threads(void)
{
    lk_value outcomes[OUTCOMES], expected[OUTCOMES];
    rig alone = rig_open(1);
    solve(&alone, &problems[3], LK_F32, expected);
    for (int threads = 2; threads <= 5; threads++) {
        rig r = rig_open(threads);
        solve(&r, &problems[3], LK_F32, outcomes);
        for (int i = 0; i < OUTCOMES; i++)
            assert_memory_equal(rig_read(&r, outcomes[i]), rig_read(&alone, expected[i]),
                                lk_size(expected[i]) * sizeof(double));
        rig_close(&r);
    }
    rig_close(&alone);
}

static int64_t arena_for(int64_t length)
{
    rig r = rig_open_reference();
    r.g->attention = &r.device->attention;
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(2, length, 8), NULL), gradient = NULL;
    rig_keep_gradients(&r, lk_attention(r.g, x, x, x, NULL, 2, true), &x, 1, &gradient);
    int64_t bytes = 0;
    assert_ok(lk_plan_measure(r.device, r.g, &bytes));
    rig_close(&r);
    return bytes;
}

static void the_kernels_memory_is_linear_in_the_length(void)
{
    assert_int_equal(arena_for(1280), 10 * arena_for(128));
}

static void shapes_that_do_not_fit_are_refused(void)
{
    lk_graph g = {0};
    lk_value x = lk_input(&g, NULL, LK_F32, LK_SHAPE(2, 3, 8));
    lk_attention(&g, x, x, x, NULL, 3, false);
    assert_invalid(g.status, "3 heads do not divide the width 8");
    g.status = LK_OK;
    lk_attention(&g, x, x, lk_slice(&g, x, 1, 0, 2), NULL, 2, false);
    assert_invalid(g.status, "keys [2, 3, 8] and values [2, 2, 8]");
    lk_graph_free(&g);
}

int main(void)
{
    TEST_ON_EACH_ISA(the_kernel_matches_the_definition);
    TEST(both_forms_work_in_16_bits);
    TEST(equal_scores_average_the_values_in_sight);
    TEST_ON_EACH_ISA(bits_do_not_depend_on_threads);
    TEST(the_kernels_memory_is_linear_in_the_length);
    TEST(shapes_that_do_not_fit_are_refused);
    return run_added_tests();
}

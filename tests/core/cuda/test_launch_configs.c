/* Programs that go by rows, share sums between teams or compute values again, against the same
 * graphs unfused on the CPU. The shapes lie around the sizes of warps, teams and chunks. */
#include "tests/support/rig.h"

enum { MOST_OUTCOMES = 8 };

typedef int graph_builder(rig *r, lk_value x, lk_value *outcomes);

static lk_value random_input(rig *r, lk_dtype dtype, lk_shape shape)
{
    return rig_input(r, dtype, shape, random_small_integers(lk_shape_size(&shape)));
}

static int layer_norm(rig *r, lk_value x, lk_value *outcomes)
{
    lk_shape row = LK_SHAPE(lk_dim(x, -1));
    lk_normalization how = {lk_last_axis(x), lk_like(r->g, x, (double)*row.dims), .eps = 1,
                            .weight = random_input(r, x->dtype, row)};
    how.bias = random_input(r, x->dtype, row);
    lk_value y = lk_normalize(r->g, x, &how);
    outcomes[3] = rig_keep(r, y);
    rig_keep_gradients(r, lk_mul(r->g, y, random_input(r, x->dtype, x->shape)),
                       (lk_value[]){x, how.weight, how.bias}, 3, outcomes);
    return 4;
}

static int softmax(rig *r, lk_value x, lk_value *outcomes)
{
    outcomes[0] = rig_keep(r, lk_log_softmax(r->g, x));
    outcomes[1] = rig_keep(r, lk_argmax(r->g, x, lk_last_axis(x)));
    return 2;
}

static int sums(rig *r, lk_value x, lk_value *outcomes)
{
    outcomes[0] = rig_keep(r, lk_sum(r->g, x, LK_AXIS(x->shape.rank - 2)));
    outcomes[1] = rig_keep(r, lk_sum_all(r->g, x));
    return 2;
}

typedef struct trial {
    const char *name;
    graph_builder *build;
    lk_dtype dtype;
    lk_shape shapes[6];
} trial;

static const trial trials[] = {
    {"layer_norm",
     layer_norm,
     LK_F32,
     {{2, {1, 2}}, {3, {7, 43, 12}}, {2, {37, 33}}, {2, {3, 4100}}}},
    {"layer_norm in 16 bits", layer_norm, LK_BF16, {{2, {21, 776}}}},
    {"softmax", softmax, LK_F64, {{2, {70, 31}}, {2, {2, 2055}}, {2, {2, 8200}}}},
    {"sums", sums, LK_F32, {{2, {5, 3}}, {2, {300, 132}}, {3, {2, 2100, 6}}, {3, {90, 3, 2}}}},
};

static int build_all(rig *r, const trial *t, lk_value *outcomes)
{
    int count = 0;
    seed_random(1);
    for (const lk_shape *shape = t->shapes; shape->rank > 0; shape++) {
        lk_value x =
            lk_cast(r->g, random_input(r, t->dtype, *shape), lk_dtypes[t->dtype].compute_type);
        count += t->build(r, x, outcomes + count);
    }
    rig_run(r);
    return count;
}

static void equals_the_unfused_graph(const void *row)
{
    rig r = rig_open(1), reference = rig_open_reference();
    lk_value outcomes[6 * MOST_OUTCOMES], expected[6 * MOST_OUTCOMES];
    build_all(&reference, row, expected);
    for (int i = build_all(&r, row, outcomes); i-- > 0;) {
        note_case("outcome %d", i);
        assert_close(rig_read(&r, outcomes[i]), rig_read(&reference, expected[i]),
                     lk_size(expected[i]), 2e-5);
    }
    rig_close(&r);
    rig_close(&reference);
}

static void a_thread_adds_few_terms(void)
{
    rig r = rig_open(1);
    lk_value tenth = rig_input(&r, LK_F32, LK_SHAPE(3), (double[]){0.1, 0.1, 0.1});
    lk_value sums = lk_sum(r.g, lk_expand(r.g, tenth, LK_SHAPE(400000, 3)), LK_AXIS(0));
    assert_close(rig_evaluate(&r, sums), &(double){4e5 * 0.1F}, 1, 1e-6);
    rig_close(&r);
}

static void a_softmax_is_one_kernel(void)
{
    rig r = rig_open(1);
    rig_evaluate(&r, lk_softmax(r.g, random_input(&r, LK_F32, LK_SHAPE(3, 50))));
    assert_int_equal(kernel_count(&r), 1);
    rig_close(&r);
}

/* The sum of the columns parts the program that makes `y` from the one that needs it again. */
static int64_t arena_for_centring(lk_formula *formula, bool overwrites)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(2, 1024), zeros(2048)), y = formula(r.g, x);
    lk_value sum = lk_sum(r.g, y, LK_AXIS(0));
    if (overwrites)
        lk_assign(r.g, x, lk_like(r.g, x, 7));
    assert_true(*rig_evaluate(&r, lk_sub(r.g, y, sum)) == (formula == lk_exp ? -1 : 0));
    int64_t bytes = lk_plan_arena_bytes(r.plan);
    rig_close(&r);
    return bytes / 1024 / (int64_t)sizeof(float);
}

static void only_cheap_values_of_steady_inputs_are_computed_again(void)
{
    assert_int_equal(arena_for_centring(lk_neg, false), 1);
    assert_int_equal(arena_for_centring(lk_exp, false), 3);
    assert_int_equal(arena_for_centring(lk_neg, true), 3);
}

int main(void)
{
    for (const trial *t = trials; t < trials + LK_COUNT(trials); t++)
        add_row_test(equals_the_unfused_graph, t, "unfused", t->name);
    TEST(a_thread_adds_few_terms);
    TEST(a_softmax_is_one_kernel);
    TEST(only_cheap_values_of_steady_inputs_are_computed_again);
    return run_added_tests();
}

/* What a plan promises: the order of effects, few kernels, little memory, and its collectives. */
#include "tests/support/rig.h"

static void effects_follow_the_order_of_building(void)
{
    rig r = rig_open(1);
    lk_value a = rig_input(&r, LK_F32, LK_SHAPE(2, 2), (double[]){1, 2, 3, 4});
    lk_value before = lk_neg(r.g, a);
    lk_assign(r.g, a, lk_transpose(r.g, a));
    lk_value after = rig_keep(&r, lk_neg(r.g, a));
    before = rig_keep(&r, before);
    rig_run(&r);
    double old[] = {-1, -2, -3, -4}, new[] = {-1, -3, -2, -4};
    assert_same(rig_read(&r, before), old, 4);
    assert_same(rig_read(&r, after), new, 4);
    rig_close(&r);
}

static void a_chain_with_its_sum_is_one_kernel(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(5, 7), NULL);
    lk_value y = lk_sigmoid(r.g, lk_add(r.g, x, rig_input(&r, LK_F32, LK_SHAPE(7), NULL)));
    lk_matmul(r.g, y, lk_transpose(r.g, y), NULL); /* that nothing needs */
    rig_keep(&r, lk_sum(r.g, y, LK_AXIS(0)));
    rig_keep(&r, y);
    rig_run(&r);
    assert_int_equal(kernel_count(&r), 1);
    assert_int_equal(lk_plan_arena_bytes(r.plan), 0);
    rig_close(&r);
}

static void a_long_chain_is_cut_into_full_programs(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SCALAR, zeros(1));
    for (int i = 0; i < 3 * LK_MAX_FUSED - 1; i++)
        x = lk_add_scalar(r.g, x, 1);
    assert_true(*rig_evaluate(&r, x) == 3 * LK_MAX_FUSED - 1);
    assert_int_equal(kernel_count(&r), 3);
    rig_close(&r);
}

static void many_values_can_wait_at_once(void)
{
    enum { WAITING = 40 };
    rig r = rig_open(1);
    r.device->poison = true;
    lk_value one = rig_input(&r, LK_F64, LK_SCALAR, (double[]){1}), terms[WAITING], sum = one;
    for (int i = 0; i < WAITING; i++)
        terms[i] = lk_scale(r.g, one, ldexp(2, i));
    for (int i = WAITING - 1; i >= 0; i--)
        sum = lk_add(r.g, sum, terms[i]);
    assert_true(*rig_evaluate(&r, sum) == ldexp(2, WAITING) - 1);
    rig_close(&r);
}

static void a_deep_chain_needs_two_buffers(void)
{
    rig r = rig_open_reference(); /* a GPU's libraries would add their workspaces */
    r.device->unfused = false;
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(64, 8), NULL);
    lk_value weight = rig_input(&r, LK_F32, LK_SHAPE(8, 8), NULL);
    for (int layer = 0; layer < 50; layer++)
        x = lk_relu(r.g, lk_matmul(r.g, x, weight, NULL));
    rig_keep(&r, x);
    rig_run(&r);
    assert_in_range(lk_plan_arena_bytes(r.plan), 1, 2 * lk_size(x) * sizeof(float));
    rig_close(&r);
}

static void plans_share_the_arena_and_survive_its_move(void)
{
    rig r = rig_open(1);
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(2, 2), (double[]){1, 2, 3, 4});
    lk_assign(r.g, x, lk_transpose(r.g, lk_add_scalar(r.g, x, 1)));
    rig_run(&r);
    int64_t first_size = r.device->arena_bytes;
    assert_true(first_size > 0);

    lk_graph larger = {0};
    lk_value same = lk_input(&larger, x->address, LK_F32, x->shape);
    lk_value copies = lk_contiguous(&larger, lk_expand(&larger, same, LK_SHAPE(100000, 2, 2)));
    lk_assign(&larger, same, lk_reshape(&larger, lk_slice(&larger, copies, 0, 7, 1), x->shape));
    assert_ok(lk_graph_run_once(r.device, &larger));
    assert_true(r.device->arena_bytes > first_size);

    const void *arena = r.device->arena;
    rig_run(&r);
    double expected[] = {3, 4, 5, 6};
    assert_same(rig_read(&r, x), expected, 4);
    assert_ptr_equal(r.device->arena, arena);
    rig_close(&r);
}

typedef struct recorder {
    int64_t counts[16];
    int calls;
} recorder;

static lk_status record(void *context, void *data, lk_dtype dtype, int64_t count)
{
    recorder *log = context;
    if (!data || dtype != LK_F32 || log->calls == LK_COUNT(log->counts))
        return lk_fail(LK_FAILED, "an unexpected collective");
    log->counts[log->calls++] = count;
    return LK_OK;
}

static void sum_gradient_over_ranks(void *context, int index, lk_value gradient)
{
    rig *r = context;
    (void)index;
    rig_keep(r, lk_all_reduce(r->g, gradient));
}

static void collectives_do_not_depend_on_the_rows(void)
{
    /* Mean, variance, both sums of the way back, and then each gradient as it is complete. */
    static const int64_t expected[] = {5, 5, 10, 5, 15};
    for (int64_t rows = 0; rows < 4; rows++) {
        recorder log = {0};
        rig r = rig_open(1);
        r.device->collective = (lk_collective){record, &log};
        lk_value weights[] = {rig_input(&r, LK_F32, LK_SHAPE(3, 5), NULL), NULL};
        lk_value x = lk_matmul(r.g, rig_input(&r, LK_F32, LK_SHAPE(rows, 3), NULL), *weights, NULL);
        weights[1] = rig_input(&r, LK_F32, LK_SHAPE(5), NULL);
        lk_normalization how = {LK_AXIS(0), lk_like(r.g, x, 9), true, 1e-5, weights[1]};
        lk_backward(r.g, lk_normalize(r.g, x, &how), weights, 2, sum_gradient_over_ranks, &r);
        rig_run(&r);
        assert_int_equal(log.calls, LK_COUNT(expected));
        assert_memory_equal(log.counts, expected, sizeof expected);

        log.calls = LK_COUNT(log.counts);
        assert_int_equal(lk_plan_run(r.plan), LK_FAILED);
        rig_close(&r);
    }
}

static void a_graph_keeps_its_first_error(void)
{
    rig r = rig_open(1);
    lk_graph *g = r.g;
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(2, 3), NULL), bad = lk_matmul(g, x, x, NULL);
    assert_ptr_equal(bad, LK_NONE);
    assert_ptr_equal(lk_neg(g, x), LK_NONE);
    assert_ptr_equal(lk_softmax(g, lk_slice(g, bad, 4, 0, 1)), LK_NONE);
    assert_ptr_equal(lk_reshape(g, x, LK_SHAPE(7)), LK_NONE);
    lk_assign(g, bad, x);
    lk_backward(g, bad, &x, 1, sum_gradient_over_ranks, &r);
    assert_invalid(lk_plan_create(r.device, g, &r.plan), "cannot multiply [2, 3] by [2, 3]");
    rig_close(&r);
}

int main(void)
{
    TEST(effects_follow_the_order_of_building);
    TEST(a_chain_with_its_sum_is_one_kernel);
    TEST(a_long_chain_is_cut_into_full_programs);
    TEST(many_values_can_wait_at_once);
    TEST(a_deep_chain_needs_two_buffers);
    TEST(plans_share_the_arena_and_survive_its_move);
    TEST(collectives_do_not_depend_on_the_rows);
    TEST(a_graph_keeps_its_first_error);
    return run_added_tests();
}

/* The gradient of every op's gradient, against finite differences of the first. */
#include "tests/support/op_cases.h"

/* A randomly weighted sum of the first gradients. The sine makes each op's dy depend on its inputs.
 */
static lk_value weigh_gradients(rig *r, const op_graph *op)
{
    lk_graph *g = r->g;
    lk_value y = lk_sin(g, op->output), gradients[MAX_CASE_INPUTS] = {0}, sum = NULL;
    lk_value dy = rig_input(r, LK_F64, y->shape, random_reals(lk_size(y), -1, 1));
    lk_pull_back(g, y, dy, op->inputs, op->input_count, gradients);
    for (int i = 0; i < op->input_count; i++) {
        lk_value x = op->inputs[i];
        lk_value weights = rig_input(r, LK_F64, x->shape, random_reals(lk_size(x), -1, 1));
        sum = lk_add_gradients(g, sum, lk_sum_all(g, lk_mul(g, gradients[i], weights)));
    }
    return sum;
}

static double *central_differences(rig *r, lk_value kept, lk_value input)
{
    const double step = 0x1p-22;
    double *x = rig_read(r, input), *slopes = zeros(lk_size(input));
    for (int64_t i = 0; i < lk_size(input); i++) {
        double original = x[i];
        for (int way = -1; way <= 1; way += 2) {
            x[i] = original + way * step;
            rig_write(r, input, x);
            rig_run(r);
            slopes[i] += way * *rig_read(r, kept) / (2 * step);
        }
        x[i] = original;
    }
    rig_write(r, input, x);
    return slopes;
}

static void matches_finite_differences(const void *row)
{
    rig r = rig_open(1);
    op_graph op = op_case_build(&r, row, LK_F64);
    lk_value sum = weigh_gradients(&r, &op), kept = rig_keep(&r, sum);
    lk_value second[MAX_CASE_INPUTS] = {0};
    if (lk_scan_body_of(op.output)) {
        lk_pull_back(r.g, sum, sum, op.inputs, op.input_count, second);
        assert_invalid(r.g->status, "cannot be differentiated twice");
    } else {
        rig_keep_gradients(&r, sum, op.inputs, op.input_count, second);
    }
    for (int i = 0; r.g->status == LK_OK && i < op.input_count; i++) {
        note_case("input %d", i);
        double *slopes = central_differences(&r, kept, op.inputs[i]);
        rig_run(&r);
        assert_close(rig_read(&r, second[i]), slopes, lk_size(op.inputs[i]), 1e-6);
    }
    rig_close(&r);
}

static void a_missing_rule_is_an_error(void)
{
    lk_graph g = {0};
    lk_value x = lk_input(&g, NULL, LK_F32, LK_SHAPE(2, 3)), gradient = NULL;
    lk_pull_back(&g, lk_positive(&g, x), x, &x, 1, &gradient);
    lk_pull_back(&g, lk_detach(&g, x), x, &x, 1, &gradient);
    assert_ok(g.status);
    lk_pull_back(&g, lk_all_to_all(&g, x), x, &x, 1, &gradient);
    assert_invalid(g.status, "has no gradient rule");
    assert_null(gradient);
    lk_graph_free(&g);
}

static lk_value exchange_state(lk_graph *g, lk_value *states, void *context)
{
    (void)context;
    return states[0] = lk_all_to_all(g, states[0]);
}

static void a_missing_rule_in_a_scan_is_an_error(void)
{
    lk_graph g = {0};
    lk_value x = lk_input(&g, NULL, LK_F32, LK_SHAPE(2, 3)), gradient = NULL;
    lk_recurrence how = {.steps = 4, .states = &x, .state_count = 1, .body = exchange_state};
    lk_value y = lk_scan(&g, &how);
    assert_ok(g.status);
    lk_pull_back(&g, y, y, &x, 1, &gradient);
    assert_invalid(g.status, "all-to-all of shape [2, 3] has no gradient rule");
    lk_graph_free(&g);
}

static void every_op_has_a_row(void)
{
    for (int op = 0; op < LK_OP_COUNT; op++)
        assert_non_null(lk_ops[op].name);
    for (const lk_op_info *op = lk_scalar_ops; op < lk_scalar_ops + LK_SCALAR_OP_COUNT; op++) {
        assert_non_null(op->name);
        note_case("%s", op->name);
        assert_true(op->gradient || op->types == LK_INTEGER_TYPES ||
                    op->flags & (LK_COMPARISON | LK_STEPWISE));
    }
}

int main(void)
{
    for (const op_case *row = op_cases; row < op_cases + op_case_count; row++)
        add_row_test(matches_finite_differences, row, "second derivative", row->name);
    TEST(a_missing_rule_is_an_error);
    TEST(a_missing_rule_in_a_scan_is_an_error);
    TEST(every_op_has_a_row);
    return run_added_tests();
}

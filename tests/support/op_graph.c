#include "tests/support/op_cases.h"

#include "core/base/random.h"

static lk_value apply(lk_graph *g, const op_case *row, const lk_value *x)
{
    if (row->unary)
        return row->unary(g, x[0]);
    if (row->binary)
        return row->binary(g, x[0], x[1]);
    return row->reduction ? row->reduction(g, x[0], row->axes) : row->build(g, x, row);
}

static lk_value random_input(rig *r, lk_dtype dtype, lk_shape shape, double low)
{
    return rig_input(r, dtype, shape, random_reals(lk_shape_size(&shape), low, 2));
}

op_graph op_case_build(rig *r, const op_case *row, lk_dtype dtype)
{
    op_graph op = {0};
    seed_random(lk_random_key(0, row->name));
    for (int i = 0; i < MAX_CASE_INPUTS && row->inputs[i].given; i++)
        op.inputs[op.input_count++] =
            random_input(r, dtype, row->inputs[i].shape, row->positive ? 0.5 : -2);
    lk_value y = apply(r->g, row, op.inputs);
    lk_value loss = lk_sum_all(r->g, lk_mul(r->g, y, random_input(r, dtype, y->shape, -2)));
    op.output = y;
    op.result = rig_keep(r, y);
    op.loss = rig_keep(r, loss);
    rig_keep_gradients(r, loss, op.inputs, op.input_count, op.gradients);
    return op;
}

/* A linear map of the last axis: a matmul, unless the graph allows a form that does less work. */
#include "core/graph/ops.h"

/* Narrower rows cost less to multiply than their products cost to gather. */
enum { WIDE = 32 };
enum { MOST_PARTS = 4 }; /* of a concatenation, since each costs a pass over the result */

static lk_value multiply(lk_graph *g, lk_value x, lk_value weight, lk_value bias)
{
    lk_shape shape = x->shape;
    int64_t *last = &shape.dims[lk_imax(shape.rank - 1, 0)];
    *last = 1;
    lk_value rows = lk_reshape(g, x, LK_SHAPE(lk_shape_size(&shape), lk_dim(x, -1)));
    *last = lk_dim(weight, 0);
    return lk_reshape(g, lk_matmul(g, rows, lk_transpose(g, weight), bias), shape);
}

/* With one input or one output, it is bound by memory, and better fused with its neighbours. */
static lk_value multiply_elements(lk_graph *g, lk_value x, lk_value weight, lk_value bias)
{
    lk_value y = lk_mul(g, x, lk_reshape(g, weight, LK_SHAPE(lk_size(weight))));
    if (lk_dim(x, -1) > 1)
        y = lk_sum(g, y, lk_last_axis(y));
    return bias ? lk_add(g, y, bias) : y;
}

static bool is_alias(lk_value x)
{
    return x->gradient == lk_pass_gradient && x->mark == LK_UNMARKED;
}

/* The gather whose rows `x` shows in some arrangement, if they are wide. */
static lk_value gather_under(lk_value x)
{
    int last = x->shape.rank - 1;
    if (is_alias(x) || (x->arrangement == LK_PERMUTED && x->order[last] == last) ||
        (x->arrangement == LK_RESHAPED && lk_dim(x, -1) == lk_dim(x->inputs[0], -1)))
        return gather_under(x->inputs[0]);
    return x->op == LK_OP_GATHER && lk_dim(x, 1) >= WIDE ? x : NULL;
}

static bool repeats_rows(lk_value x)
{
    lk_value gather = gather_under(x);
    return gather && lk_dim(gather, 0) > 2 * lk_dim(gather->inputs[0], 0);
}

/* The list of that gather's indices, in the arrangement of x's rows. */
static lk_value arranged_like(lk_graph *g, lk_value list, lk_value x)
{
    if (x->op == LK_OP_GATHER)
        return list;
    lk_value indices = arranged_like(g, list, x->inputs[0]);
    lk_shape rows = x->shape;
    rows.dims[--rows.rank] = 0;
    return x->arrangement == LK_PERMUTED ? lk_permute(g, indices, x->order)
                                         : lk_reshape(g, indices, rows);
}

/* Each row of the table is multiplied once. An index out of range takes an added row of zeros. Rows
 * that no index names are cleared, or a NaN in one would reach the weight's gradient. */
static lk_value multiply_table(lk_graph *g, lk_value x, lk_value weight, lk_value bias)
{
    lk_value gather = gather_under(x), table = gather->inputs[0], list = gather->inputs[1];
    lk_value rows = lk_integer(g, lk_dim(table, 0)), zero = lk_like(g, table, 0);
    lk_value parts[] = {
        lk_select(g, lk_count_indices(g, table->dtype, list, lk_dim(table, 0)), table, zero),
        lk_expand(g, zero, LK_SHAPE(1, lk_dim(table, 1)))};
    list = lk_select(g, lk_less(g, list, lk_integer(g, 0)), rows, lk_min(g, list, rows));
    return lk_gather(g, multiply(g, lk_concat(g, parts, LK_COUNT(parts), 0), weight, bias),
                     arranged_like(g, list, x));
}

/* NULL unless `x` is gathered, or some of the parts that it joins are: an embedding, say, or the
 * two ends of each edge of a mesh. Adding up the parts changes the rounding, so whether it does
 * must not depend on the size of the batch. */
static lk_value multiply_before_gathering(lk_graph *g, lk_value x, lk_value weight, lk_value bias)
{
    while (is_alias(x))
        x = x->inputs[0];
    bool is_joined = x->arrangement == LK_JOINED && x->cut.axis == x->shape.rank - 1;
    const lk_value *parts = is_joined ? x->inputs : &x;
    int count = is_joined ? x->input_count : 1, gathered = 0;
    for (int i = 0; i < count; i++)
        gathered += gather_under(parts[i]) != NULL;
    if (is_joined ? gathered == 0 || count > MOST_PARTS : !repeats_rows(x))
        return NULL;
    lk_value sum = NULL;
    for (int64_t i = 0, start = 0; i < count; start += lk_dim(parts[i++], -1)) {
        lk_value columns = is_joined ? lk_slice(g, weight, 1, start, lk_dim(parts[i], -1)) : weight;
        if (lk_size(columns) == 0)
            continue;
        lk_value term = (repeats_rows(parts[i]) ? multiply_table : multiply)(g, parts[i], columns,
                                                                             sum ? NULL : bias);
        sum = sum ? lk_add(g, sum, term) : term;
    }
    return sum;
}

lk_value lk_linear(lk_graph *g, lk_value x, lk_value weight, lk_value bias)
{
    lk_value plain = multiply(g, x, weight, bias);
    if (!g->rewrites || g->status != LK_OK || g->loop || lk_size(x) == 0 || x->shape.rank < 2)
        return plain;
    bool rounds = lk_is_half(x->dtype) || (x->dtype == LK_F32 && lk_is_half(g->autocast));
    if (!rounds && (lk_dim(weight, 0) == 1 || lk_dim(weight, 1) == 1))
        return multiply_elements(g, x, weight, bias);
    lk_value fast = lk_is_half(x->dtype) ? NULL : multiply_before_gathering(g, x, weight, bias);
    return fast ? lk_with_gradient(g, (lk_node){.gradient = lk_pass_gradient,
                                                .mark = LK_GATHERED_LAST,
                                                LK_INPUTS(fast, plain)})
                : plain;
}

/* Recognises (x - mean(x)) / sqrt(var(x) + eps) * weight + bias as it is built, in any order of its
 * factors. Differentiated op by op, it would take more passes over memory than lk_normalize does.
 */
#include "nn/formula/builtin.h"

typedef struct norm_match {
    lk_value x;
    lk_normalization how;
    bool is_centred, is_scaled;
} norm_match;

static bool is_op(lk_value x, lk_scalar_op op)
{
    return x->op == LK_OP_MAP && x->scalar == op;
}

/* An operand as it was written, before it was broadcast or recognised. */
static lk_value operand(lk_value y, int index)
{
    lk_value x = lk_unexpanded(y->inputs[index]), inner = x;
    while (inner->arrangement == LK_RESHAPED) /* as by [..., None] after a reduction */
        inner = inner->inputs[0];
    if (lk_shape_equal(&inner->shape, &x->shape))
        x = inner;
    return x->mark == LK_REWRITTEN ? x->inputs[1] : x;
}

static bool is_number(lk_value x, double value)
{
    return x->op == LK_OP_CONSTANT && x->number.real == value;
}

/* Each use of a name casts it anew. */
static bool is_x(lk_value x, norm_match *m)
{
    m->x = m->x ? m->x : x;
    return x == m->x || (is_op(x, LK_CAST) && is_op(m->x, LK_CAST) && *x->inputs == *m->x->inputs);
}

/* What `y` is the mean of, or NULL. */
static lk_value averaged(lk_value y, norm_match *m)
{
    lk_value sum = is_op(y, LK_DIV) ? operand(y, 0) : LK_NONE;
    if (sum->op != LK_OP_REDUCE || sum->scalar != LK_ADD ||
        (m->how.axes && sum->axes != m->how.axes))
        return NULL;
    lk_shape among = lk_shape_reduced(sum->inputs[0]->shape, ~sum->axes);
    m->how.axes = sum->axes;
    m->how.count = operand(y, 1);
    return is_number(m->how.count, (double)lk_shape_size(&among)) ? sum->inputs[0] : NULL;
}

static bool is_centred(lk_value y, norm_match *m)
{
    lk_value x = is_op(y, LK_SUB) ? averaged(operand(y, 1), m) : NULL;
    return x && is_x(x, m) && is_x(y->inputs[0], m);
}

static bool is_deviation(lk_value y, norm_match *m)
{
    if (!is_op(y, LK_SQRT) || !is_op(y = operand(y, 0), LK_ADD))
        return false;
    int eps = operand(y, 1)->op == LK_OP_CONSTANT;
    lk_value squares = averaged(operand(y, !eps), m);
    m->how.eps = operand(y, eps)->number.real;
    return operand(y, eps)->op == LK_OP_CONSTANT && squares && is_op(squares, LK_MUL) &&
           is_centred(squares->inputs[0], m) && is_centred(squares->inputs[1], m);
}

/* Adds the factors of `y` to the match. One that is neither of the two is the weight. */
static bool add_factors(lk_value y, norm_match *m, int depth)
{
    norm_match tried = *m;
    if (!m->is_centred && is_centred(y, &tried)) {
        *m = tried;
        return m->is_centred = true;
    }
    tried = *m;
    tried.is_scaled = true;
    if (!m->is_scaled && is_op(y, LK_DIV) && is_deviation(operand(y, 1), &tried)) {
        *m = tried;
        return is_number(operand(y, 0), 1) || add_factors(operand(y, 0), m, depth);
    }
    tried = *m;
    if (depth > 0 && is_op(y, LK_MUL) && add_factors(operand(y, 0), &tried, depth - 1) &&
        add_factors(operand(y, 1), &tried, depth - 1)) {
        *m = tried;
        return true;
    }
    if (m->how.weight)
        return false;
    m->how.weight = y;
    return true;
}

static lk_value rewritten(lk_graph *g, lk_value y, lk_value product, lk_value bias)
{
    norm_match m = {.how.bias = bias};
    if (!add_factors(product, &m, 2) || !m.is_centred || !m.is_scaled ||
        !lk_shape_equal(&m.x->shape, &y->shape))
        return NULL;
    m.how.weight = m.how.weight ? m.how.weight : lk_like(g, y, 1);
    lk_value normalized = lk_normalize(g, m.x, &m.how);
    return lk_with_gradient(
        g, (lk_node){.gradient = lk_pass_gradient, .mark = LK_REWRITTEN, LK_INPUTS(normalized, y)});
}

lk_value lk_recognize_normalization(lk_graph *g, lk_value y)
{
    if (!lk_is_real(y->dtype))
        return y;
    lk_value found = is_op(y, LK_ADD) ? NULL : rewritten(g, y, y, NULL);
    for (int bias = 1; !found && bias >= 0 && is_op(y, LK_ADD); bias--)
        found = rewritten(g, y, operand(y, !bias), operand(y, bias));
    return found ? found : y;
}

/* Cross-entropy against classes. A vocabulary's logits may be the largest tensor of a step, so this
 * reads them twice, its gradient reads them once, and neither keeps anything else of their size. */
#include "core/graph/ops.h"

enum { RESULT, LOGITS, CLASSES, TOP, TOTAL };

/* Compares in the logits' type if that holds every class, since CPUs are slower in i64. */
static lk_value is_class(lk_graph *g, const lk_value *in)
{
    int64_t count = lk_dim(in[LOGITS], -1);
    lk_dtype dtype = count < 1 << 24 ? lk_dtypes[in[LOGITS]->dtype].compute_type : LK_I64;
    lk_value classes = lk_cast(g, lk_index(g, LK_SHAPE(count)), dtype);
    return lk_equal(g, lk_expand(g, classes, in[LOGITS]->shape), lk_cast(g, in[CLASSES], dtype));
}

static void cross_entropy_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    const lk_value *in = y->inputs;
    lk_value share = lk_div(g, dy, in[TOTAL]);
    lk_value expected = lk_mul(g, lk_exp(g, lk_sub(g, in[LOGITS], in[TOP])), share);
    dx[LOGITS] = lk_select(g, is_class(g, in), lk_sub(g, expected, dy), expected);
}

lk_value lk_cross_entropy(lk_graph *g, lk_value logits, lk_value classes)
{
    lk_axes last = lk_last_axis(logits);
    lk_value in[] = {[LOGITS] = logits,
                     [CLASSES] = classes,
                     [TOP] = lk_reduce_max(g, logits, last),
                     [TOTAL] = NULL};
    lk_value shifted = lk_sub(g, logits, in[TOP]);
    lk_value picked =
        lk_sum(g, lk_select(g, is_class(g, in), shifted, lk_like(g, logits, 0)), last);
    in[TOTAL] = lk_sum(g, lk_exp(g, shifted), last);
    in[RESULT] = lk_sub(g, lk_log(g, in[TOTAL]), picked);
    return lk_with_gradient(
        g,
        (lk_node){.gradient = cross_entropy_gradient, .inputs = in, .input_count = LK_COUNT(in)});
}

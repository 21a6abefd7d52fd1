/* The builders of graph nodes. In core/graph/, each op's shape rule sits beside its gradient. */
#ifndef LK_CORE_GRAPH_OPS_H
#define LK_CORE_GRAPH_OPS_H

#include "core/graph/graph.h"

/* Leaves and effects: core/graph/leaf.c */

/* Contiguous memory on the device. Memory that a graph assigns to must be one input in that graph.
 */
lk_value lk_input(lk_graph *g, void *address, lk_dtype dtype, lk_shape shape);
lk_value lk_constant(lk_graph *g, lk_dtype dtype, double value);
lk_value lk_integer(lk_graph *g, int64_t value);
lk_value lk_table(lk_graph *g, lk_dtype dtype, const double *values, int64_t count);

/* Each element's index in C order, as i64. */
lk_value lk_index(lk_graph *g, lk_shape shape);

/* A constant of x's type. */
lk_value lk_like(lk_graph *g, lk_value x, double value);

/* Memory of the plan's own. Assignments to it run only if it is read. They must not overlap, unless
 * the later one is computed from the elements that it replaces and nothing else reads those. */
lk_value lk_variable(lk_graph *g, lk_dtype dtype, lk_shape shape);

/* Writes `x`, cast and broadcast, to an input, a variable or a view of one. A graph runs for its
 * assignments alone, and in the order it was built: an op built later reads the new content,
 * also through views, among which is the cast of a 16-bit input to f32. */
void lk_assign(lk_graph *g, lk_value destination, lk_value x);

/* Exchanges an input or a variable with all ranks, in place, after what was assigned to it before.
 * That may go on beside what is built later, which must not touch that memory. It is complete after
 * lk_wait_for_exchanges, or when the graph is. */
void lk_exchange(lk_graph *g, lk_value x, lk_exchange_kind kind);
void lk_wait_for_exchanges(lk_graph *g);

/* An input that must be bound before it is read. */
lk_value lk_placeholder(lk_graph *g, lk_dtype dtype, lk_shape shape);

/* What runs from here on finds `x`, a placeholder or a computed value, in the memory of `copy`.
 * That is contiguous, and has the same values as wherever `x` was before, which can then be freed.
 */
void lk_bind(lk_graph *g, lk_value x, lk_value copy);

/* `x` is [ranks, ...], for two ranks or more. Row i of the result is this rank's row on rank i. */
lk_value lk_all_to_all(lk_graph *g, lk_value x);

/* Views: core/graph/view.c. They copy only where strides cannot express the result. */

lk_value lk_reshape(lk_graph *g, lk_value x, lk_shape shape);
lk_value lk_permute(lk_graph *g, lk_value x, const int *order);
lk_value lk_transpose(lk_graph *g, lk_value matrix); /* the last two axes */
lk_value lk_expand(lk_graph *g, lk_value x, lk_shape shape);
lk_value lk_unexpanded(lk_value x); /* what lk_expand made it from, or else itself */
lk_value lk_slice(lk_graph *g, lk_value x, int axis, int64_t start, int64_t length);
lk_value lk_strided_slice(lk_graph *g, lk_value x, int axis, int64_t step);
lk_value lk_concat(lk_graph *g, const lk_value *parts, int count, int axis);

/* Slices of equal length, whose gradients are joined rather than padded and added. */
void lk_split(lk_graph *g, lk_value x, int axis, int count, lk_value *parts);

/* A view that shows `*x` as it is, for the caller to alter and add. */
lk_node lk_view_of(const lk_value *x, lk_gradient_rule *gradient);

/* `x` laid out contiguously in memory. */
lk_value lk_contiguous(lk_graph *g, lk_value x);

/* A cast between f32 and a 16-bit type that costs nothing, or joins the program that makes what `x`
 * is a view of. NULL if there is no such cast; lk_cast tries this first. */
lk_value lk_cast_view(lk_graph *g, lk_value x, lk_dtype dtype);

/* The type that x's gradient is best given in: its own, but f32 for an input that was only rounded
 * and rearranged, since that gradient ends in f32. */
lk_dtype lk_gradient_type(lk_value x);

/* `x`, through which no gradient flows. */
lk_value lk_detach(lk_graph *g, lk_value x);

/* `x` as a node of its own, which no builder looks through. So all that is built from it can be
 * differentiated by it. */
lk_value lk_alias(lk_graph *g, lk_value x);
lk_gradient_rule lk_pass_gradient; /* its rule: all goes to the first input */

/* The value of rule.inputs[0], differentiated by rule.gradient instead of through its formula. */
lk_value lk_with_gradient(lk_graph *g, lk_node rule);

/* Element-wise ops: core/graph/map.c. Operands broadcast as in NumPy and must be of one type. */

lk_value lk_cast(lk_graph *g, lk_value x, lk_dtype dtype);
lk_value lk_copy(lk_graph *g, lk_value x);
lk_value lk_widen(lk_graph *g, lk_value x);    /* to its compute type */
lk_value lk_autocast(lk_graph *g, lk_value x); /* an f32 value in the graph's autocast type */
lk_value lk_neg(lk_graph *g, lk_value x);
lk_value lk_abs(lk_graph *g, lk_value x);
lk_value lk_sqrt(lk_graph *g, lk_value x);
lk_value lk_exp(lk_graph *g, lk_value x);
lk_value lk_expm1(lk_graph *g, lk_value x);
lk_value lk_log(lk_graph *g, lk_value x);
lk_value lk_log1p(lk_graph *g, lk_value x);
lk_value lk_tanh(lk_graph *g, lk_value x);
lk_value lk_erf(lk_graph *g, lk_value x);
lk_value lk_sin(lk_graph *g, lk_value x);
lk_value lk_cos(lk_graph *g, lk_value x);
lk_value lk_floor(lk_graph *g, lk_value x);
lk_value lk_add(lk_graph *g, lk_value a, lk_value b);
lk_value lk_sub(lk_graph *g, lk_value a, lk_value b);
lk_value lk_mul(lk_graph *g, lk_value a, lk_value b);
lk_value lk_div(lk_graph *g, lk_value a, lk_value b);
lk_value lk_max(lk_graph *g, lk_value a, lk_value b);
lk_value lk_min(lk_graph *g, lk_value a, lk_value b);
lk_value lk_less(lk_graph *g, lk_value a, lk_value b);
lk_value lk_equal(lk_graph *g, lk_value a, lk_value b);
lk_value lk_pow(lk_graph *g, lk_value a, lk_value b);
lk_value lk_atan2(lk_graph *g, lk_value a, lk_value b);
lk_value lk_fmod(lk_graph *g, lk_value a, lk_value b);
lk_value lk_quotient(lk_graph *g, lk_value a, lk_value b);
lk_value lk_and(lk_graph *g, lk_value a, lk_value b);
lk_value lk_xor(lk_graph *g, lk_value a, lk_value b);
lk_value lk_shift_bits(lk_graph *g, lk_value a, lk_value b);

/* The condition is 0 or 1, of any type. */
lk_value lk_select(lk_graph *g, lk_value condition, lk_value then, lk_value otherwise);

/* In [0, 1), and a function of its three i64 operands alone. */
lk_value lk_uniform(lk_graph *g, lk_dtype dtype, lk_value key, lk_value stream, lk_value index);

/* Reductions: core/graph/reduce.c. The reduced axes stay, with size 1. */

lk_value lk_sum(lk_graph *g, lk_value x, lk_axes axes);
lk_value lk_mean(lk_graph *g, lk_value x, lk_axes axes);

/* The first of several equal maxima takes the gradient, and is the one that lk_argmax names. */
lk_value lk_reduce_max(lk_graph *g, lk_value x, lk_axes axes);
lk_value lk_argmax(lk_graph *g, lk_value x, lk_axes axes);

/* Equal maxima share the gradient, as in PyTorch's amax. */
lk_value lk_amax(lk_graph *g, lk_value x, lk_axes axes);

/* The largest, but finite and without a gradient: taking it off makes no NaN of an infinity. */
lk_value lk_peak(lk_graph *g, lk_value x, lk_axes axes);
lk_value lk_log_sum_exp(lk_graph *g, lk_value x, lk_axes axes);

/* The sum of all elements, as a scalar. */
lk_value lk_sum_all(lk_graph *g, lk_value x);

/* Undoes a broadcast from `shape`. */
lk_value lk_sum_to(lk_graph *g, lk_value x, lk_shape shape);

/* The sum over all axes but the last, of which it has the size. */
lk_value lk_sum_rows(lk_graph *g, lk_value x);

/* The sum over all ranks. Every rank must run the same ones in the same order. */
lk_value lk_all_reduce(lk_graph *g, lk_value x);

/* Formulas over the ops above: core/graph/formula.c */

lk_value lk_scale(lk_graph *g, lk_value x, double factor);
lk_value lk_add_scalar(lk_graph *g, lk_value x, double offset);
lk_value lk_square(lk_graph *g, lk_value x);
lk_value lk_positive(lk_graph *g, lk_value x); /* x > 0 */
lk_value lk_finite(lk_graph *g, lk_value x);
lk_value lk_or(lk_graph *g, lk_value a, lk_value b);
lk_value lk_not_equal(lk_graph *g, lk_value a, lk_value b);
lk_value lk_mirrored(lk_graph *g, lk_value x); /* in reverse order; doing it again undoes it */
lk_value lk_clamp(lk_graph *g, lk_value x, double min, double max);
lk_value lk_relu(lk_graph *g, lk_value x);
lk_value lk_sigmoid(lk_graph *g, lk_value x);
lk_value lk_softplus(lk_graph *g, lk_value x);
lk_value lk_softmax(lk_graph *g, lk_value x);     /* over the last axis */
lk_value lk_log_softmax(lk_graph *g, lk_value x); /* over the last axis */
lk_value lk_softmax_over(lk_graph *g, lk_value x, lk_axes axes);
lk_value lk_log_softmax_over(lk_graph *g, lk_value x, lk_axes axes);

/* A standard normal draw; as lk_uniform, of which it uses the streams `stream` and `stream - 1`. */
lk_value lk_normal(lk_graph *g, lk_dtype dtype, lk_value key, lk_value stream, lk_value index);

/* The p-norm; its gradient at zero is zero. */
lk_value lk_norm(lk_graph *g, lk_value x, lk_axes axes, double p);

/* Minus the log-softmax of each row's class: core/graph/cross_entropy.c. `classes` is i64 [rows...,
 * 1]; a row whose class is out of range gives a finite number that the caller must discard. */
lk_value lk_cross_entropy(lk_graph *g, lk_value logits, lk_value classes);

/* Normalisation: core/graph/normalize.c */

typedef struct lk_normalization {
    lk_axes axes;
    lk_value count;    /* of the elements under one mean */
    bool across_ranks; /* whether those include other ranks' */
    double eps;
    lk_value weight, bias;   /* the bias is optional */
    lk_value mask;           /* optional; where it is 0, x does not count and the result is 0 */
    lk_value mean, variance; /* results, without gradients; the variance is the biased one */
} lk_normalization;

/* (x - mean) / sqrt(variance + eps) * weight + bias */
lk_value lk_normalize(lk_graph *g, lk_value x, lk_normalization *how);

/* Matmuls: core/graph/matmul.c */

/* [m, k] x [k, n], or batches [b, m, k] x [b, k, n], plus an optional bias [n]. */
lk_value lk_matmul(lk_graph *g, lk_value a, lk_value b, lk_value bias);

/* x weight' + bias over x's last axis. The weight is [out, in], and the bias is optional. */
lk_value lk_linear(lk_graph *g, lk_value x, lk_value weight, lk_value bias);

/* Rows of a matrix, by i64 indices of any shape; one out of range gives zeros: core/graph/gather.c
 */
lk_value lk_gather(lk_graph *g, lk_value table, lk_value indices);

/* [count, width]: the sums of the rows that have each index of the list. */
lk_value lk_scatter(lk_graph *g, lk_value rows, lk_value list, int64_t count);

/* The same with maxima of f32 or f64, which are 0 where no row has the index. Equal maxima share
 * the gradient. */
lk_value lk_scatter_max(lk_graph *g, lk_value rows, lk_value list, int64_t count);

/* [count, 1]: how often the list has each index. */
lk_value lk_count_indices(lk_graph *g, lk_dtype dtype, lk_value list, int64_t count);

/* [count]: the sums of the values of `x` that have each of the i64 `bins`, which are of x's shape.
 * A bin out of range is left out. */
lk_value lk_histogram(lk_graph *g, lk_value x, lk_value bins, int64_t count);

/* Sliding windows: core/graph/window.c. x is [batch, positions..., channels]. */

/* The shape that sliding over x gives. The graph fails if the window does not fit. */
lk_shape lk_window_shape(lk_graph *g, lk_value x, const lk_window *window, int64_t channels);

/* [positions..., kernel...] of that shape: which of x's positions each tap of each window reads, or
 * -1 in the padding. The window is not dilated. */
lk_value lk_window_taps(lk_graph *g, lk_value x, const lk_window *w, lk_shape output);

/* The weight is [out, in / groups, kernel...], and the bias [out] is optional. */
lk_value lk_conv(lk_graph *g, lk_value x, lk_value weight, lk_value bias, const lk_window *window);

/* The adjoint of a convolution without groups. The weight is [in, out, kernel...]; `extra`, which
 * is below the stride, lengthens each axis. */
lk_value lk_conv_transpose(lk_graph *g, lk_value x, lk_value weight, const lk_window *window,
                           const int64_t *extra);

/* Padding counts as zeros in an average, and never wins a maximum. */
lk_value lk_pool(lk_graph *g, lk_value x, const lk_window *window);

/* Attention: core/graph/attention.c */

/* softmax(q k' / sqrt(width of a head)) v for each head, over sequences [batch, time, width]. A
 * query sees the keys that are 1 in the optional `mask` [batch, keys] and, if `causal`, not later
 * than itself. One that sees none gives zeros. Keys and values that are not seen must still be
 * finite. */
lk_value lk_attention(lk_graph *g, lk_value q, lk_value k, lk_value v, lk_value mask, int64_t heads,
                      bool causal);

/* The recurrent scan: core/graph/scan.c */

typedef struct lk_recurrence {
    int64_t steps;
    bool reverse;
    const lk_value *states; /* before the first step */
    int state_count;

    /* Builds one step, once: replaces `states` by the next ones, and returns the step's output. It
     * may use any earlier value, and whatever does not depend on the step is computed only once. */
    lk_value (*body)(lk_graph *g, lk_value *states, void *context);
    void *context;
} lk_recurrence;

/* The outputs of all steps, as [steps, ...]. A scan in another's body is unrolled. */
lk_value lk_scan(lk_graph *g, const lk_recurrence *how);

/* Within a body: the current entry of a sequence [steps, ...]. */
lk_value lk_this_step(lk_graph *g, lk_value sequence);

typedef struct lk_scan_body {
    const lk_loop *loop;
    lk_value output;
    int state_count;
    lk_value *states, *updates; /* before and after a step */
} lk_scan_body;

/* NULL unless lk_scan gave `y`, in floating point. Its first inputs are the initial states. */
const lk_scan_body *lk_scan_body_of(lk_value y);

/* Differentiation: core/graph/autodiff.c */

/* The sum of two gradients of one value. `sum` may be NULL. */
lk_value lk_add_gradients(lk_graph *g, lk_value sum, lk_value term);

/* Calls y's rule, and returns the gradients of its inputs, or NULL on failure. */
lk_value *lk_input_gradients(lk_graph *g, lk_value y, lk_value dy);

/* Takes the gradient for wrt[index], as soon as it is complete. */
typedef void lk_gradient_sink(void *context, int index, lk_value gradient);

/* Builds the gradient of the sum of `y` for each of `wrt` that is not NULL and that y depends on.
 */
void lk_backward(lk_graph *g, lk_value y, const lk_value *wrt, int count, lk_gradient_sink *sink,
                 void *context);

/* Makes one segment of all nodes from the id `first` on, in place of any segments among them. */
void lk_graph_recompute(lk_graph *g, int first);
bool lk_graph_recomputes(const lk_graph *g, int id);

/* Sets gradients[i] to the gradient of the sum of y * dy for wrt[i], if y depends on that. */
void lk_pull_back(lk_graph *g, lk_value y, lk_value dy, const lk_value *wrt, int count,
                  lk_value *gradients);

/* An element-wise formula(x), for whose gradient only one value is kept: its derivative, or else x,
 * from which the gradient builds the formula anew. */
typedef lk_value lk_formula(lk_graph *g, lk_value x);
lk_value lk_recomputed(lk_graph *g, lk_formula *formula, lk_value x);

#endif

/* The recurrent scan. Its body is built once, as a loop of the graph, and its gradient is a second
 * loop that runs the other way and applies the rules of the body's nodes. */
#include "core/graph/ops.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef lk_scan_body scan;

static void begin_loop(lk_graph *g, int64_t steps, bool reverse)
{
    if (g->loop)
        lk_graph_fail(g, "a scan cannot be differentiated within another");
    g->loop = lk_graph_alloc(g, 1, sizeof *g->loop);
    if (g->loop)
        *g->loop = (lk_loop){steps, reverse, g->count, g->count - 1};
}

/* `x` as a value of the loop, even if it is the same at each step. */
static lk_value in_loop(lk_graph *g, lk_value x)
{
    lk_node view = lk_view_of(&x, lk_pass_gradient);
    view.loop = g->loop;
    return x->loop ? x : lk_graph_add(g, view);
}

/* The rule of lk_this_step. Its `dy` is that of all steps. */
static void sequence_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_reshape(g, dy, y->inputs[0]->shape);
}

static lk_node entry_of(lk_graph *g, const lk_value *sequence)
{
    lk_node view = lk_view_of(sequence, NULL);
    view.shape = lk_shape_example(&(*sequence)->shape);
    memcpy(view.strides, (*sequence)->strides + 1, view.shape.rank * sizeof *view.strides);
    view.advance = (*sequence)->strides[0];
    view.loop = g->loop;
    return view;
}

lk_value lk_this_step(lk_graph *g, lk_value sequence)
{
    if (g->unrolled_step)
        return lk_reshape(g, lk_slice(g, sequence, 0, *g->unrolled_step, 1),
                          lk_shape_example(&sequence->shape));
    if (!g->loop || sequence->loop || sequence->shape.rank == 0 ||
        lk_dim(sequence, 0) != g->loop->steps)
        return lk_graph_fail(g, "%s is not a sequence of the scan's length",
                             lk_shape_text(sequence->shape).text);
    if (sequence->base->op == LK_OP_INDEX) /* which has no address to advance */
        sequence = lk_copy(g, sequence);
    lk_node entry = entry_of(g, &sequence);
    entry.gradient = sequence_gradient;
    entry.mark = LK_THIS_STEP;
    return lk_graph_add(g, entry);
}

/* To be added after the loop: a view of the values that `x` has had. */
static lk_node history_of(lk_graph *g, const lk_loop *loop, const lk_value *x)
{
    lk_node view = lk_view_of(x, NULL);
    if (view.shape.rank == LK_MAX_RANK) {
        lk_graph_fail(g, "a step of shape %s has too many axes", lk_shape_text(view.shape).text);
        return view;
    }
    view.shape = lk_shape_batch(loop->steps, &(*x)->shape);
    memcpy(view.strides + 1, (*x)->strides, (*x)->shape.rank * sizeof *view.strides);
    view.strides[0] = view.advance;
    view.advance = 0;
    return view;
}

/* A history keeps all of what `x` is a view of, so a part of something larger is copied first. */
static lk_value compact(lk_graph *g, lk_value x)
{
    return x->base->loop && lk_size(x) < lk_size(x->base) ? lk_copy(g, x) : x;
}

/* A state lives on a tape [steps + 1, ...], where each step reads one entry and writes the next.
 * Its gradient goes from step to step as a state of the backward loop, and not through the tape. */
static lk_value tape_entry(lk_graph *g, const lk_loop *loop, lk_value tape, bool written)
{
    lk_value entries = lk_slice(g, tape, 0, written != loop->reverse, loop->steps);
    lk_node entry = entry_of(g, &entries);
    entry.detached = true;
    return lk_graph_add(g, entry);
}

static lk_value tape_end(lk_graph *g, const lk_loop *loop, lk_value tape, bool final)
{
    lk_value entry = lk_slice(g, tape, 0, final != loop->reverse ? loop->steps : 0, 1);
    return lk_reshape(g, entry, lk_shape_example(&tape->shape));
}

static lk_value begin_state(lk_graph *g, lk_value initial)
{
    if (initial->shape.rank == LK_MAX_RANK)
        return lk_graph_fail(g, "a state of shape %s has too many axes",
                             lk_shape_text(initial->shape).text);
    const lk_loop *loop = g->loop;
    lk_value tape =
        lk_variable(g, initial->dtype, lk_shape_batch(loop->steps + 1, &initial->shape));
    lk_assign(g, tape_end(g, loop, tape, false), initial);
    return tape_entry(g, loop, tape, false);
}

static void update_state(lk_graph *g, lk_value state, lk_value next)
{
    if (next->dtype != state->dtype || !lk_shape_equal(&next->shape, &state->shape))
        lk_graph_fail(g, "a step turns a state of %s %s into %s %s", lk_dtypes[state->dtype].name,
                      lk_shape_text(state->shape).text, lk_dtypes[next->dtype].name,
                      lk_shape_text(next->shape).text);
    lk_assign(g, tape_entry(g, g->loop, state->base, true), next);
}

/* The gradient. `step` holds, for each node up to the scan, its gradient at one step, and `total`
 * holds for those outside the loop the gradient from all steps. */
typedef struct scan_adjoint {
    lk_value step, total;
} scan_adjoint;

static void add_to(lk_graph *g, lk_value *sum, lk_value term)
{
    if (term)
        *sum = lk_add_gradients(g, *sum, term);
}

/* A matmul whose weight and bias are the same at each step: their gradients can wait until the
 * end, and are then those of one large matmul. */
static bool shares_weights(lk_value node)
{
    return node->op == LK_OP_MATMUL && node->shape.rank == 2 && !node->inputs[1]->loop &&
           (node->input_count < 3 || !node->inputs[2]->loop);
}

/* The inputs from this one on get their gradients from the node's history. */
static int first_deferred(lk_value node)
{
    return node->mark == LK_THIS_STEP ? 0 : shares_weights(node) ? 1 : node->input_count;
}

static void differentiate_step(lk_graph *g, lk_value node, scan_adjoint *adjoints)
{
    lk_value *dy = &adjoints[node->id].step;
    int count = first_deferred(node);
    if (count < node->input_count)
        *dy = compact(g, *dy);
    lk_value *dx = count > 0 ? lk_input_gradients(g, node, *dy) : NULL;
    for (int i = 0; dx && i < count; i++)
        add_to(g, &adjoints[node->inputs[i]->id].step, dx[i]);
}

static lk_value all_rows(lk_graph *g, const lk_loop *loop, lk_value matrix)
{
    return lk_reshape(g, lk_graph_add(g, history_of(g, loop, &matrix)),
                      LK_SHAPE(loop->steps * lk_dim(matrix, 0), lk_dim(matrix, 1)));
}

static void differentiate_history(lk_graph *g, lk_value node, scan_adjoint *adjoints)
{
    lk_value dy = adjoints[node->id].step, dx[3] = {0};
    if (node->mark == LK_THIS_STEP) {
        sequence_gradient(g, node, lk_graph_add(g, history_of(g, node->loop, &dy)), dx);
    } else if (shares_weights(node)) {
        lk_node matmul = *node;
        lk_value inputs[3] = {all_rows(g, node->loop, node->inputs[0])};
        memcpy(inputs + 1, node->inputs + 1, (node->input_count - 1) * sizeof(lk_value));
        matmul.inputs = inputs;
        lk_matmul_gradient(g, &matmul, all_rows(g, node->loop, dy), dx);
    }
    for (int i = first_deferred(node); i < node->input_count; i++)
        add_to(g, &adjoints[node->inputs[i]->id].total, dx[i]);
}

static void for_each_reversed(lk_graph *g, const lk_loop *loop, scan_adjoint *adjoints,
                              void (*differentiate)(lk_graph *g, lk_value node,
                                                    scan_adjoint *adjoints))
{
    for (int id = loop->last; id >= loop->first && g->status == LK_OK; id--)
        if (g->nodes[id]->loop && !g->nodes[id]->detached && adjoints[id].step)
            differentiate(g, g->nodes[id], adjoints);
}

/* A variable that will hold the sum of `term` over the steps, added up in no narrower than f32. */
static lk_value sum_over_steps(lk_graph *g, lk_value term)
{
    lk_value sum = lk_variable(g, lk_dtypes[term->dtype].compute_type, term->shape);
    lk_assign(g, sum, lk_like(g, sum, 0));
    lk_value so_far = in_loop(g, sum);
    lk_assign(g, so_far, lk_add(g, so_far, lk_cast(g, term, sum->dtype)));
    return sum;
}

static lk_value zeros_like(lk_graph *g, lk_value x)
{
    return lk_expand(g, lk_like(g, x, 0), x->shape);
}

/* Its states are the gradients of the scan's states, and are left in `carries`. */
static void build_backward_loop(lk_graph *g, const scan *s, lk_value dy, scan_adjoint *adjoints,
                                lk_value *carries)
{
    adjoints[s->output->id].step = lk_this_step(g, dy);
    for (int i = 0; i < s->state_count; i++) {
        carries[i] = begin_state(g, zeros_like(g, s->states[i]));
        add_to(g, &adjoints[s->updates[i]->id].step, carries[i]);
    }
    for_each_reversed(g, s->loop, adjoints, differentiate_step);
    for (int i = 0; i < s->state_count; i++) {
        lk_value gradient = adjoints[s->states[i]->id].step;
        update_state(g, carries[i], gradient ? gradient : zeros_like(g, carries[i]));
    }
    for (int id = 0; id <= s->loop->last; id++)
        if (adjoints[id].step && !g->nodes[id]->loop)
            adjoints[id].total = sum_over_steps(g, adjoints[id].step);
}

static void differentiate_scan(lk_graph *g, lk_value y, lk_value dy, scan_adjoint *adjoints,
                               lk_value *dx)
{
    const scan *s = y->record;
    begin_loop(g, s->loop->steps, !s->loop->reverse);
    const lk_loop *backward = g->loop;
    if (!backward)
        return;
    build_backward_loop(g, s, dy, adjoints, dx);
    g->loop = NULL;

    for (int i = 0; i < s->state_count; i++)
        dx[i] = tape_end(g, backward, dx[i]->base, true);
    for (int id = 0; id < y->id; id++)
        if (adjoints[id].total)
            adjoints[id].total = lk_cast(g, adjoints[id].total, g->nodes[id]->dtype);
    for_each_reversed(g, s->loop, adjoints, differentiate_history);
    for (int i = s->state_count; i < y->input_count; i++) {
        dx[i] = adjoints[y->inputs[i]->id].total;
        adjoints[y->inputs[i]->id].total = NULL; /* an input may be listed again */
    }
}

static void refuse_second_derivative(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)y, (void)dy, (void)dx;
    lk_graph_fail(g, "a recurrent layer cannot be differentiated twice");
}

/* The adjoints are as many as the graph's nodes, so it must not keep those of every scan. */
static void scan_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    scan_adjoint *adjoints = lk_alloc(y->id, sizeof *adjoints);
    if (adjoints)
        differentiate_scan(g, y, dy, adjoints, dx);
    else
        g->status = LK_NO_MEMORY;
    free(adjoints);
    /* The backward loop fills variables, which would not show what they depend on. */
    for (int i = 0; i < y->input_count; i++)
        if (dx[i])
            dx[i] = lk_with_gradient(
                g, (lk_node){.gradient = refuse_second_derivative, LK_INPUTS(dx[i], y, dy)});
}

/* A scan's inputs are its initial states, and all that its body takes from outside the loop. */
static void list_inputs(lk_graph *g, const lk_recurrence *how, const lk_loop *loop, lk_node *result)
{
    int count = how->state_count;
    for (int id = loop->first; id <= loop->last; id++)
        count += g->nodes[id]->input_count;
    lk_value *inputs = lk_graph_alloc(g, count, sizeof(lk_value));
    if (!inputs)
        return;
    for (count = 0; count < how->state_count; count++)
        inputs[count] = how->states[count];
    for (int id = loop->first; id <= loop->last; id++) {
        lk_value node = g->nodes[id];
        bool has_gradient = node->loop && !node->detached && lk_gradient_rule_of(node);
        for (int i = 0; has_gradient && i < node->input_count; i++)
            if (!node->inputs[i]->loop)
                inputs[count++] = node->inputs[i];
    }
    result->inputs = inputs;
    result->input_count = count;
}

const lk_scan_body *lk_scan_body_of(lk_value y)
{
    return y->mark == LK_SCAN && lk_is_real(y->dtype) ? y->record : NULL;
}

/* Loops do not nest, so this builds the body once for each step. */
static lk_value unroll(lk_graph *g, const lk_recurrence *how)
{
    lk_value *states = lk_graph_alloc(g, how->state_count + how->steps, sizeof(lk_value));
    if (!states)
        return LK_NONE;
    for (int i = 0; i < how->state_count; i++)
        states[i] = how->states[i];
    lk_value *outputs = states + how->state_count;
    const int64_t *outer = g->unrolled_step;
    for (int64_t i = 0; i < how->steps && g->status == LK_OK; i++) {
        int64_t step = how->reverse ? how->steps - 1 - i : i;
        g->unrolled_step = &step;
        lk_value y = how->body(g, states, how->context);
        g->unrolled_step = outer;
        if (y->shape.rank == LK_MAX_RANK)
            return lk_graph_fail(g, "a step of shape %s has too many axes",
                                 lk_shape_text(y->shape).text);
        outputs[step] = lk_reshape(g, y, lk_shape_batch(1, &y->shape));
    }
    return g->status == LK_OK ? lk_concat(g, outputs, (int)how->steps, 0) : LK_NONE;
}

lk_value lk_scan(lk_graph *g, const lk_recurrence *how)
{
    if (how->steps < 1)
        return lk_graph_fail(g, "a scan needs at least one step, not %" PRId64, how->steps);
    if (g->loop)
        return unroll(g, how);
    int count = how->state_count;
    scan *s = lk_graph_alloc(g, 1, sizeof *s);
    lk_value *values = lk_graph_alloc(g, count, 2 * sizeof(lk_value));
    begin_loop(g, how->steps, how->reverse);
    if (!g->loop)
        return LK_NONE;
    *s = (scan){.loop = g->loop, .state_count = count, .states = values, .updates = values + count};
    for (int i = 0; i < count; i++)
        s->updates[i] = s->states[i] = begin_state(g, how->states[i]);
    s->output = in_loop(g, compact(g, how->body(g, s->updates, how->context)));
    if (g->status != LK_OK)
        return LK_NONE;
    for (int i = 0; i < count; i++) {
        s->updates[i] = in_loop(g, s->updates[i]);
        update_state(g, s->states[i], s->updates[i]);
    }
    g->loop = NULL;

    lk_node result = history_of(g, s->loop, &s->output);
    result.gradient = scan_gradient;
    result.mark = LK_SCAN;
    result.record = s;
    list_inputs(g, how, s->loop, &result);
    return lk_graph_add(g, result);
}

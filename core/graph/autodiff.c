/* Reverse-mode differentiation: one pass backwards over the graph, calling each node's rule. */
#include "core/graph/ops.h"

#include <stdlib.h>

typedef struct adjoint {
    lk_value gradient;
    bool depends; /* on something that is asked for, through its inputs */
    int wanted;   /* its index in `wrt`, plus one */
} adjoint;

/* No node before the first that is asked for can depend on it, so those have no adjoint. */
typedef struct backward_pass {
    int first;
    adjoint *adjoints, none;
    bool wants_bypassed; /* a value that a node marked LK_GATHERED_LAST may not pass through */
} backward_pass;

static adjoint *adjoint_of(backward_pass *s, lk_value node)
{
    return node->id < s->first ? &s->none : &s->adjoints[node->id - s->first];
}

static bool is_needed(const adjoint *a)
{
    return a->depends || a->wanted;
}

static void mark_needed(const lk_graph *g, backward_pass *s)
{
    for (int id = s->first; id < g->count; id++) {
        lk_value node = g->nodes[id];
        for (int i = 0; !node->detached && lk_is_real(node->dtype) && i < node->input_count; i++)
            adjoint_of(s, node)->depends |= is_needed(adjoint_of(s, node->inputs[i]));
    }
}

lk_value lk_add_gradients(lk_graph *g, lk_value sum, lk_value term)
{
    if (!sum)
        return term;
    lk_dtype dtype = lk_is_half(sum->dtype) ? term->dtype : sum->dtype;
    return lk_add(g, lk_cast(g, sum, dtype), lk_cast(g, term, dtype));
}

lk_value *lk_input_gradients(lk_graph *g, lk_value y, lk_value dy)
{
    lk_gradient_rule *rule = lk_gradient_rule_of(y);
    if (!rule) {
        lk_graph_fail(g, "%s of shape %s has no gradient rule", lk_op_info_of(y)->name,
                      lk_shape_text(y->shape).text);
        return NULL;
    }
    lk_value *dx = lk_graph_alloc(g, y->input_count, sizeof(lk_value));
    if (dx)
        rule(g, y, dy, dx);
    return dx;
}

static void propagate(lk_graph *g, lk_value node, backward_pass *s)
{
    lk_value *dx = lk_input_gradients(g, node, adjoint_of(s, node)->gradient);
    if (dx && node->mark == LK_GATHERED_LAST && s->wants_bypassed) {
        dx[1] = dx[0];
        dx[0] = NULL;
    }
    for (int i = 0; dx && i < node->input_count; i++) {
        adjoint *input = adjoint_of(s, node->inputs[i]);
        if (dx[i] && is_needed(input))
            input->gradient = lk_add_gradients(g, input->gradient, dx[i]);
    }
}

/* Only the backward pass of the whole graph tells its hook and its segments where it is. */
static void pull_back(lk_graph *g, lk_value y, lk_value dy, const lk_value *wrt, int count,
                      lk_gradient_sink *sink, void *context, bool is_whole)
{
    backward_pass s = {.first = g->count};
    for (int i = 0; i < count; i++)
        if (wrt[i])
            s.first = (int)lk_imin(s.first, wrt[i]->id);
    if (g->status != LK_OK)
        return;
    /* Not in the graph's region, which would keep those of every pass. */
    if (!(s.adjoints = lk_alloc(g->count - s.first, sizeof *s.adjoints))) {
        g->status = LK_NO_MEMORY;
        return;
    }
    for (int i = 0; i < count; i++)
        if (wrt[i]) {
            adjoint_of(&s, wrt[i])->wanted = i + 1;
            s.wants_bypassed |=
                wrt[i]->base->op == LK_OP_GATHER || wrt[i]->base->arrangement == LK_JOINED;
        }
    mark_needed(g, &s);

    int segments = is_whole ? g->segment_count : 0;
    adjoint_of(&s, y)->gradient = dy;
    for (int id = y->id; id >= s.first && g->status == LK_OK; id--) {
        if (is_whole && g->backward_hook)
            g->backward_hook(g->hook_context, id);
        while (segments > 0 && g->segments[segments - 1].end > id)
            g->segments[--segments].backward = g->count;
        const adjoint *own = adjoint_of(&s, g->nodes[id]);
        if (!own->gradient)
            continue;
        if (own->wanted)
            sink(context, own->wanted - 1, lk_cast(g, own->gradient, g->nodes[id]->dtype));
        if (own->depends)
            propagate(g, g->nodes[id], &s);
    }
    free(s.adjoints);
}

void lk_backward(lk_graph *g, lk_value y, const lk_value *wrt, int count, lk_gradient_sink *sink,
                 void *context)
{
    pull_back(g, y, lk_expand(g, lk_like(g, y, 1), y->shape), wrt, count, sink, context, true);
}

void lk_graph_recompute(lk_graph *g, int first)
{
    if (g->status != LK_OK || g->loop) /* a loop runs again as a whole, or not at all */
        return;
    while (g->segment_count > 0 && g->segments[g->segment_count - 1].first >= first)
        g->segment_count--;
    g->status =
        LK_APPEND(&g->region, g->segments, g->segment_count, (lk_segment){first, .end = g->count});
}

bool lk_graph_recomputes(const lk_graph *g, int id)
{
    LK_EACH (segment, g->segments, g->segment_count)
        if (id < segment->end)
            return id >= segment->first;
    return false;
}

static void store_gradient(void *context, int index, lk_value gradient)
{
    ((lk_value *)context)[index] = gradient;
}

void lk_pull_back(lk_graph *g, lk_value y, lk_value dy, const lk_value *wrt, int count,
                  lk_value *gradients)
{
    pull_back(g, y, dy, wrt, count, store_gradient, (void *)gradients, false);
}

static void recomputed_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_formula *formula = *(lk_formula **)y->record;
    lk_value x = lk_alias(g, y->inputs[1]);
    lk_pull_back(g, formula(g, x), dy, &x, 1, &dx[1]);
}

/* Otherwise the plan may have no need to store x, as after a normalization. */
static bool has_kernel_result(lk_value x, int depth)
{
    x = x->base;
    if (x->op == LK_OP_MAP && x->scalar == LK_ADD && depth > 0)
        return has_kernel_result(x->inputs[0], depth - 1) ||
               has_kernel_result(x->inputs[1], depth - 1);
    return lk_op_is(x->op, LK_COMPUTED) && !lk_op_is(x->op, LK_FUSIBLE);
}

static void kept_derivative_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[1] = lk_mul(g, dy, y->inputs[2]);
}

/* The derivative shares most of its work with the formula, and takes x's place in memory. */
static lk_value keep_derivative(lk_graph *g, lk_formula *formula, lk_value x)
{
    lk_value own = lk_alias(g, x), y = formula(g, own), derivative = LK_NONE;
    lk_pull_back(g, y, lk_expand(g, lk_like(g, y, 1), y->shape), &own, 1, &derivative);
    derivative = lk_cast(g, lk_cast(g, derivative, x->base->dtype), x->dtype);
    return lk_with_gradient(
        g, (lk_node){.gradient = kept_derivative_gradient, LK_INPUTS(y, x, derivative)});
}

lk_value lk_recomputed(lk_graph *g, lk_formula *formula, lk_value x)
{
    if (g->rewrites && has_kernel_result(x, 2))
        return keep_derivative(g, formula, x);
    lk_formula **kept = lk_graph_alloc(g, 1, sizeof *kept);
    if (!kept)
        return LK_NONE;
    *kept = formula;
    lk_value inputs[] = {formula(g, x), x};
    lk_node view = lk_view_of(inputs, recomputed_gradient);
    view.input_count = LK_COUNT(inputs);
    view.record = (void *)kept;
    return lk_graph_add(g, view);
}

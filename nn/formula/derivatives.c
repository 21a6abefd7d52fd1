/* `grad`, `detach` and `mask`: the functions that look beyond an array's values. */
#include "nn/formula/builtin.h"

#include <stdlib.h>

/* Each order multiplies the graph's size. */
enum { MAX_NODES = 500000 };

/* Flags for the nodes from x to y. */
enum { FROM_X = 1, TO_Y = 2, ON_PATH = FROM_X | TO_Y };

static uint8_t *flags_of(uint8_t *flags, lk_value x, lk_value node)
{
    return node->id < x->id ? NULL : &flags[node->id - x->id];
}

/* A path may lead through a comparison, whose derivative is 0, but not through `detach`. */
static void mark_paths(const lk_graph *g, lk_value x, lk_value y, uint8_t *flags)
{
    *flags = FROM_X;
    for (int id = x->id + 1; id <= y->id; id++) {
        lk_value node = g->nodes[id];
        LK_EACH (input, node->inputs,
                 node->op == LK_OP_VIEW && node->detached ? 0 : node->input_count)
            if (flags_of(flags, x, *input))
                flags[id - x->id] |= *flags_of(flags, x, *input);
    }
    flags[y->id - x->id] |= TO_Y;
    for (int id = y->id; id > x->id; id--)
        LK_EACH (input, g->nodes[id]->inputs,
                 flags[id - x->id] == ON_PATH ? g->nodes[id]->input_count : 0)
            if (flags_of(flags, x, *input))
                *flags_of(flags, x, *input) |= TO_Y;
}

static const char *layer_that_built(const lk_call *c, lk_value node)
{
    const lk_forward *f = c->forward;
    const lk_layer *layer = f->model->layers;
    for (; layer < c->layer; layer++) {
        lk_value output = f->outputs[lk_model_output_of(f->model, layer)];
        if (output && output->id >= node->id)
            break;
    }
    return layer->name;
}

static void check_node(lk_evaluation *e, lk_value node)
{
    if (node->mark == LK_BATCH_NORM)
        lk_graph_fail(e->g,
                      "the path has the batch_norm '%s', through which the examples affect each "
                      "other in training; freeze it, or use layer_norm or group_norm",
                      layer_that_built(e->call, node));
    if (node->mark == LK_SCAN && e->call->forward->training)
        lk_graph_fail(e->g,
                      "the path has the recurrent layer '%s', which cannot be differentiated twice",
                      layer_that_built(e->call, node));
}

static void check_path(lk_evaluation *e, lk_value x, lk_value y)
{
    lk_graph *g = e->g;
    if (g->count > MAX_NODES)
        lk_graph_fail(g, "too large: the limit is %d ops before a derivative", MAX_NODES);
    if (lk_has_failed(e))
        return;
    uint8_t *flags = lk_alloc(lk_imax(y->id - x->id, 0) + 1, 1);
    if (!flags) {
        g->status = LK_NO_MEMORY;
        return;
    }
    if (y->id >= x->id)
        mark_paths(g, x, y, flags);
    if (*flags != ON_PATH)
        lk_graph_fail(g, "the first argument does not depend on the second");
    for (int id = x->id + 1; id <= y->id; id++)
        if (flags[id - x->id] == ON_PATH)
            check_node(e, g->nodes[id]);
    free(flags);
}

/* The result lists x and y as inputs, so that it depends on what they do even if it is a constant,
 * and its own derivative is then 0 and no error. */
static LK_BUILTIN(grad)
{
    lk_graph *g = e->g;
    lk_value y = lk_rounded(e, a[0], LK_KIND_REAL).node, x = a[1].source, dx = NULL;
    if (!x)
        return lk_term_fail(e, "the second argument must name an array");
    check_path(e, x, y);
    lk_pull_back(g, y, lk_expand(g, lk_like(g, y, 1), y->shape), &x, 1, &dx);
    dx = dx ? dx : lk_expand(g, lk_like(g, x, 0), x->shape);
    dx = lk_with_gradient(
        g, (lk_node){.gradient = lk_pass_gradient, .mark = LK_DERIVATIVE, LK_INPUTS(dx, x, y)});
    return lk_array(LK_KIND_REAL, true, dx);
}

static LK_BUILTIN(detach)
{
    lk_term x = lk_as_array(e, a[0]);
    return lk_array_like(x, lk_detach(e->g, x.node));
}

static LK_BUILTIN(mask)
{
    if (!a[0].input || lk_rank_of(a[0]) == 0)
        return lk_term_fail(e, "it needs the name of a sequence: a field or an earlier layer");
    e->touches_axes = true;
    return lk_array(LK_KIND_REAL, true,
                    lk_mask_or_ones(e->call, e->call->masks[a[0].input - 1], a[0].node));
}

const lk_builtin lk_derivative_builtins[] = {
    {"grad", "y, x", "the derivative of the sum of `y` by the name `x`, in the shape of `x`", grad,
     .differentiates = true},
    {"detach", "x", "`x`, through which no gradient flows", .build = detach},
    {"mask", "x", "for each step of an input, 1 if it is real and 0 if it is masked",
     .build = mask},
    {0},
};

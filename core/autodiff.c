/* Reverse-mode differentiation: one sweep backwards over the graph, calling each node's rule. */
#include "core/ops.h"

typedef struct adjoint {
    lk_value gradient;
    bool needed; /* the node depends on something that is asked for */
    int asked;   /* its place in `wrt`, plus one */
} adjoint;

static void mark_needed(const lk_graph *g, adjoint *adjoints)
{
    for (int id = 0; id < g->count; id++) {
        lk_value node = g->nodes[id];
        adjoints[id].needed = adjoints[id].asked > 0;
        for (int i = 0; node->gradient && i < node->input_count; i++)
            adjoints[id].needed |= adjoints[node->inputs[i]->id].needed;
    }
}

static void propagate(lk_graph *g, lk_value node, adjoint *adjoints)
{
    lk_value *dx = lk_graph_alloc(g, node->input_count, sizeof(lk_value));
    if (!dx)
        return;
    node->gradient(g, node, adjoints[node->id].gradient, dx);
    for (int i = 0; i < node->input_count; i++) {
        adjoint *input = &adjoints[node->inputs[i]->id];
        if (dx[i] && input->needed)
            input->gradient = input->gradient ? lk_add(g, input->gradient, dx[i]) : dx[i];
    }
}

void lk_backward(lk_graph *g, lk_value y, const lk_value *wrt, int count, lk_gradient_sink *sink,
                 void *context)
{
    adjoint *adjoints = lk_graph_alloc(g, g->count, sizeof *adjoints);
    if (!adjoints)
        return;
    for (int i = 0; i < count; i++)
        if (wrt[i])
            adjoints[wrt[i]->id].asked = i + 1;
    mark_needed(g, adjoints);

    adjoints[y->id].gradient = lk_expand(g, lk_like(g, y, 1), y->shape);
    for (int id = y->id; id >= 0 && g->status == LK_OK; id--) {
        if (!adjoints[id].gradient || !adjoints[id].needed)
            continue;
        if (adjoints[id].asked)
            sink(context, adjoints[id].asked - 1, adjoints[id].gradient);
        if (g->nodes[id]->gradient)
            propagate(g, g->nodes[id], adjoints);
    }
}

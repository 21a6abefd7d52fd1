#include "nn/model/augmentation.h"

#include "nn/model/noise.h"

bool lk_same_moves(const lk_move *a, const lk_move *b)
{
    for (; a != b; a = a->previous, b = b->previous)
        if (!a || !b || a->layer != b->layer)
            return false;
    return true;
}

/* Whether the layer sums all positions into one row, or picks one of them. */
static bool drops_positions(const lk_call *c, lk_value y)
{
    const lk_layer_type *type = c->layer->type;
    bool mixes = type->features == LK_FULLY_CONNECTED || type->features == LK_SLIDING_WINDOW ||
                 (type->rearranges && lk_example_size(y) != lk_example_size(c->inputs[0]));
    return mixes && lk_example_size(y) == lk_dim(y, -1);
}

static lk_moves moves_of_inputs(const lk_call *c, lk_value y)
{
    const lk_layer *layer = c->layer;
    lk_moves moves = {0};
    for (int i = 0; i < layer->input_count; i++) {
        const lk_moves *input = &c->forward->moves[layer->inputs[i]];
        if (moves.last && input->last && !lk_same_moves(moves.last, input->last))
            return (lk_moves){.last = moves.last, .permuted = moves.permuted || input->permuted};
        /* Optional inputs, such as attention's keys, do not give the output its positions. */
        if (i == 0 || !layer->type->optional_inputs) {
            moves.aligned |=
                input->aligned && lk_model_copies(c->forward->model, layer->inputs[i]) == c->copies;
            moves.permuted |= input->permuted;
            moves.reordered = moves.reordered ? moves.reordered : input->reordered;
        }
        moves.last = moves.last ? moves.last : input->last;
    }
    if (moves.aligned && layer->type->rearranges) {
        moves.aligned = false;
        moves.reordered = c->inputs[0];
    }
    moves.permuted |= moves.last && layer->type->permutes;
    if (drops_positions(c, y))
        moves.reordered = NULL;
    return moves;
}

bool lk_same_moved_sizes(const lk_move *move, lk_value x, lk_value other)
{
    for (int axis = 1; axis < LK_MAX_RANK; axis++)
        if ((move->layer->moved_axes & LK_AXIS(axis)) && lk_dim(x, axis) != lk_dim(other, axis))
            return false;
    return true;
}

/* Whether an input that has not been moved has the positions of one that has. */
static bool is_left_behind(const lk_call *c, const lk_move *move, int input)
{
    lk_value x = c->forward->outputs[c->layer->inputs[input]];
    lk_axes axes = move->layer->moved_axes;
    if (c->layer->type->masks)
        return input == 1 && (axes & LK_AXIS(1));
    bool varies = false;
    for (int axis = 1; axis < x->shape.rank - 1; axis++)
        varies |= (axes & LK_AXIS(axis)) && lk_dim(x, axis) > 1 && x->strides[axis] != 0;
    return varies && !c->layer->type->optional_inputs && lk_same_moved_sizes(move, x, c->inputs[0]);
}

static void lint_inputs(const lk_call *c, const lk_move *last)
{
    for (int i = 0; i < c->input_count; i++) {
        lk_output_id input = c->layer->inputs[i];
        for (const lk_move *m = last; m && !c->forward->moves[input].last; m = m->previous)
            if (is_left_behind(c, m, i))
                lk_graph_fail(
                    c->g,
                    "layer '%s' (%s) moves one of its inputs, but not '%s'; put that "
                    "layer later, repeat it with `like`, or give it `move_targets: false`",
                    m->layer->name, m->layer->type->kind.name,
                    lk_model_output_name(c->forward->model, input));
    }
}

lk_moves lk_layer_moves(const lk_call *c, lk_value y)
{
    lk_moves moves = moves_of_inputs(c, y);
    if (moves.aligned && lk_forward_lints(c->forward))
        lint_inputs(c, moves.last);
    if (!c->training || !c->layer->moved_axes)
        return moves;
    const lk_layer *leader = lk_layer_leader(c);
    if (lk_tree_get(leader->options, "move_targets") &&
        !lk_get_flag(leader->options, "move_targets"))
        return moves;
    lk_move *move = lk_graph_alloc(c->g, 1, sizeof *move);
    if (move)
        *move = (lk_move){leader, moves.last};
    return (lk_moves){move, moves.aligned || !moves.last, moves.permuted, moves.reordered};
}

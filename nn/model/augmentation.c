/* Geometric augmentation moves the targets too. Each signal carries the flips and crops that it has
 * been through, and a loss gives its target, mask and weight those of its input that they lack. */
#include "nn/model/layer.h"

typedef struct lk_move {
    lk_layer *layer; /* whose draws it uses */
    const struct lk_move *previous;
} lk_move;

static bool same_moves(const lk_move *a, const lk_move *b)
{
    for (; a != b; a = a->previous, b = b->previous)
        if (!a || !b || a->layer != b->layer)
            return false;
    return true;
}

static lk_moves moves_of_inputs(const lk_call *c)
{
    const lk_layer *layer = c->layer;
    lk_moves moves = {0};
    for (int i = 0; i < layer->input_count; i++) {
        const lk_moves *input = &c->trace->moves[layer->inputs[i]];
        if (moves.last && input->last && !same_moves(moves.last, input->last))
            return (lk_moves){moves.last, false};
        /* Optional inputs, such as attention's keys, do not give the output its positions. */
        moves.aligned |= input->aligned && (i == 0 || !layer->type->optional_inputs) &&
                         lk_model_copies(c->trace->model, layer->inputs[i]) == c->copies;
        moves.last = moves.last ? moves.last : input->last;
    }
    moves.aligned &= !layer->type->rearranges;
    return moves;
}

/* Whether `x` has the size of `other` along each axis that is moved. */
static bool same_sizes(const lk_move *move, lk_value x, lk_value other)
{
    for (int axis = 1; axis < LK_MAX_RANK; axis++)
        if ((move->layer->moved_axes & LK_AXIS(axis)) && lk_dim(x, axis) != lk_dim(other, axis))
            return false;
    return true;
}

/* Whether an input that has not been moved has the positions of one that has. */
static bool is_left_behind(const lk_call *c, const lk_move *move, int input)
{
    lk_value x = c->trace->signals[c->layer->inputs[input]];
    lk_axes axes = move->layer->moved_axes;
    if (lk_layer_is(c->layer, "mask"))
        return input == 1 && (axes & LK_AXIS(1));
    bool varies = false;
    for (int axis = 1; axis < x->shape.rank - 1; axis++)
        varies |= (axes & LK_AXIS(axis)) && lk_dim(x, axis) > 1 && x->strides[axis] != 0;
    return varies && !c->layer->type->optional_inputs && same_sizes(move, x, c->inputs[0]);
}

static void lint_inputs(const lk_call *c, const lk_move *last)
{
    for (int i = 0; i < c->input_count; i++) {
        lk_output_id input = c->layer->inputs[i];
        for (const lk_move *m = last; m && !c->trace->moves[input].last; m = m->previous)
            if (is_left_behind(c, m, i))
                lk_graph_fail(
                    c->g,
                    "layer '%s' (%s) moves one of its inputs, but not '%s'; put that "
                    "layer later, repeat it with `like`, or give it `move_targets: false`",
                    m->layer->name, m->layer->type->kind.name,
                    lk_model_output_name(c->trace->model, input));
    }
}

lk_moves lk_layer_moves(const lk_call *c)
{
    lk_moves moves = moves_of_inputs(c);
    if (moves.aligned && lk_forward_lints(c->trace))
        lint_inputs(c, moves.last);
    if (!c->training || !c->layer->moved_axes)
        return moves;
    lk_layer *layers = c->trace->model->layers, *leader = layers + (lk_layer_leader(c) - layers);
    if (lk_tree_get(leader->options, "move_targets") &&
        !lk_get_flag(leader->options, "move_targets"))
        return moves;
    lk_move *move = lk_graph_alloc(c->g, 1, sizeof *move);
    if (move)
        *move = (lk_move){leader, moves.last};
    return (lk_moves){move, moves.aligned || !moves.last};
}

static lk_value input_of(const lk_comparison *c, const lk_move *move)
{
    return c->trace->signals[move->layer->inputs[0]];
}

static bool varies_along(const lk_move *move, lk_value x)
{
    return !same_sizes(move, x, LK_NONE);
}

/* Whether the output may have a row for each position, in whatever order. */
static bool may_have_positions(const lk_comparison *c, const lk_move *move)
{
    lk_value input = input_of(c, move), y = c->y;
    int64_t all = lk_example_size(input), positions = all / lk_dim(input, -1);
    int64_t size = lk_example_size(y);
    bool is_flattened = size == all || (positions > 1 && size == positions) ||
                        (positions > 1 && size / lk_dim(y, -1) == positions);
    return same_sizes(move, y, input) || (y->shape.rank < input->shape.rank && is_flattened);
}

typedef enum verdict { STAYS, MOVES, UNCLEAR } verdict;

/* What a move means for `x`, if a signal that has had it lines up with the output. */
static verdict judge(const lk_comparison *c, const lk_move *move, bool aligned, lk_value x)
{
    lk_value y = c->y;
    bool fits = same_sizes(move, y, input_of(c, move));
    bool has_axes = (move->layer->moved_axes & ~lk_all_axes(y)) == 0;
    bool is_spatial = aligned && has_axes && !(move->layer->moved_axes & lk_last_axis(y));
    if (lk_example_size(x) == 1 || ((fits || is_spatial) && !varies_along(move, x)))
        return STAYS;
    if (lk_get_flag(move->layer->options, "move_targets") && has_axes &&
        (fits || lk_layer_is(move->layer, "random_flip")))
        return MOVES;
    if (is_spatial)
        return fits ? MOVES : UNCLEAR;
    bool is_asked = lk_get_flag(move->layer->options, "move_targets");
    return is_asked || may_have_positions(c, move) ? UNCLEAR : STAYS;
}

static void refuse(lk_comparison *c, const lk_move *move, lk_output_id signal)
{
    const lk_layer *layer = move->layer;
    if (!lk_forward_lints(c->trace))
        return;
    lk_graph_fail(c->g,
                  "layer '%s' (%s) moves %s, and it is unclear whether '%s' must move with it to "
                  "match the output %s; give that layer %s`move_targets: false`, or both sides the "
                  "same layers with `like`",
                  layer->name, layer->type->kind.name, lk_example_text(input_of(c, move)).text,
                  lk_model_output_name(c->trace->model, signal), lk_example_text(c->y).text,
                  lk_tree_get(layer->options, "move_targets") ? "" : "`move_targets: true` or ");
}

static lk_value repeat_move(lk_comparison *c, const lk_move *move, lk_value x)
{
    lk_call call = {.g = c->g,
                    .trace = c->trace,
                    .layer = move->layer,
                    .options = move->layer->options,
                    .copies = lk_model_copies(c->trace->model, c->measure->input)};
    return c->g->status == LK_OK ? move->layer->type->move(&call, x) : LK_NONE;
}

/* Gives `x` the moves up to this one that its signal has not had. */
static lk_value catch_up(lk_comparison *c, const lk_move *move, lk_output_id signal, lk_value x)
{
    const lk_moves *own = &c->trace->moves[signal];
    if (same_moves(move, own->last))
        return x;
    if (!move) { /* it has had others */
        if (judge(c, own->last, own->aligned, x) != STAYS)
            refuse(c, own->last, signal);
        return x;
    }
    x = catch_up(c, move->previous, signal, x);
    verdict found = judge(c, move, c->trace->moves[c->measure->input].aligned, x);
    if (found == UNCLEAR)
        refuse(c, move, signal);
    return found == MOVES ? repeat_move(c, move, x) : x;
}

lk_value lk_move_like_output(lk_comparison *c, lk_output_id signal, lk_value x)
{
    return catch_up(c, c->trace->moves[c->measure->input].last, signal, x);
}

/* Moves ones as the target has moved. Zeros from the very layer that the input has been through
 * are part of the example, as in an autoencoder. */
static lk_value moved_ones(lk_comparison *c, const lk_move *move, bool aligned)
{
    lk_output_id target = c->measure->target;
    if (!move)
        return NULL;
    for (const lk_move *own = c->trace->moves[target].last; own; own = own->previous)
        if (own == move)
            return NULL;
    lk_value mask = moved_ones(c, move->previous, aligned);
    if (!mask && !lk_layer_is(move->layer, "random_crop"))
        return NULL;
    lk_value x = mask ? mask : lk_expand(c->g, lk_like(c->g, c->y, 1), lk_row_shape(c->y));
    verdict found = judge(c, move, aligned, x);
    if (found == UNCLEAR || (found == STAYS && judge(c, move, aligned, c->y) == UNCLEAR && !mask))
        refuse(c, move, target);
    return found == MOVES ? repeat_move(c, move, x) : mask;
}

lk_value lk_uncropped_mask(lk_comparison *c)
{
    if (c->measure->target < 0)
        return NULL;
    const lk_moves *input = &c->trace->moves[c->measure->input],
                   *target = &c->trace->moves[c->measure->target];
    return moved_ones(c, input->last, input->aligned || target->aligned);
}

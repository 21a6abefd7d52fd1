#include "nn/loss/target_augmentation.h"

#include "nn/model/augmentation.h"

static lk_value input_of(const lk_comparison *c, const lk_move *move)
{
    return c->forward->outputs[move->layer->inputs[0]];
}

static bool varies_along(const lk_move *move, lk_value x)
{
    return !lk_same_moved_sizes(move, x, LK_NONE);
}

/* Whether the output may have a row for each position, in whatever order. */
static bool may_have_positions(const lk_comparison *c, const lk_move *move)
{
    lk_value input = input_of(c, move), y = c->y;
    int64_t all = lk_example_size(input), positions = all / lk_dim(input, -1);
    int64_t size = lk_example_size(y);
    bool is_flattened = size == all || (positions > 1 && size == positions) ||
                        (positions > 1 && size / lk_dim(y, -1) == positions);
    return lk_same_moved_sizes(move, y, input) ||
           (y->shape.rank < input->shape.rank && is_flattened);
}

typedef enum effect { STAYS, MOVES, UNCLEAR } effect;

/* Whether `move_targets: true` can be obeyed along the same axes of an output of another size. Its
 * last axis may be the channels, unless it has the size that the positions had. */
static bool can_flip(const lk_move *move, lk_value y, lk_value reordered)
{
    bool is_last = move->layer->moved_axes & lk_last_axis(y);
    return !move->layer->type->pads && varies_along(move, y) &&
           (!is_last || !reordered || lk_same_moved_sizes(move, y, reordered));
}

/* Whether `y` may still have the moved axes where they were. A reshape can put new ones in front.
 */
static bool keeps_places(const lk_move *move, const lk_moves *moves, lk_value y)
{
    lk_value before = moves->reordered;
    int first = __builtin_ctz(move->layer->moved_axes);
    return !moves->permuted && (!before || before->shape.rank == y->shape.rank ||
                                lk_size_of_axes(before, 1, first) == lk_size_of_axes(y, 1, first));
}

/* What a move means for `x`, which lines up with an output that has had `moves`. */
static effect effect_on(const lk_comparison *c, const lk_move *move, const lk_moves *moves,
                        lk_value x)
{
    lk_value y = c->y;
    lk_axes axes = move->layer->moved_axes;
    bool fits = lk_same_moved_sizes(move, y, input_of(c, move));
    bool has_axes = (axes & ~lk_all_axes(y)) == 0;
    bool is_spatial = moves->aligned && has_axes && !(axes & lk_last_axis(y));
    bool is_reordered = moves->reordered && varies_along(move, moves->reordered);
    bool is_asked = lk_get_flag(move->layer->options, "move_targets");
    if (lk_example_size(x) == 1 ||
        (((fits && !is_reordered) || is_spatial) && !varies_along(move, x)))
        return STAYS;
    if (is_asked && has_axes && keeps_places(move, moves, y) &&
        (fits || can_flip(move, y, moves->reordered)))
        return MOVES;
    if (is_spatial)
        return fits ? MOVES : UNCLEAR;
    return is_asked || is_reordered || may_have_positions(c, move) ? UNCLEAR : STAYS;
}

static void refuse(lk_comparison *c, const lk_move *move, lk_output_id id)
{
    const lk_layer *layer = move->layer;
    if (!lk_forward_lints(c->forward))
        return;
    bool can_ask = !lk_tree_get(layer->options, "move_targets") &&
                   !c->forward->moves[c->criterion->input].permuted;
    lk_graph_fail(c->g,
                  "layer '%s' (%s) moves %s, and it is unclear whether '%s' must move with it to "
                  "match the output %s; give that layer %s`move_targets: false`, or both sides the "
                  "same layers with `like`",
                  layer->name, layer->type->kind.name, lk_example_text(input_of(c, move)).text,
                  lk_model_output_name(c->forward->model, id), lk_example_text(c->y).text,
                  can_ask ? "`move_targets: true` or " : "");
}

static lk_value repeat_move(lk_comparison *c, const lk_move *move, lk_value x)
{
    lk_call call = {.g = c->g,
                    .forward = c->forward,
                    .layer = move->layer,
                    .options = move->layer->options,
                    .copies = lk_model_copies(c->forward->model, c->criterion->input)};
    return c->g->status == LK_OK ? move->layer->type->move(&call, x) : LK_NONE;
}

/* Gives `x` the moves up to this one that its output has not had. */
static lk_value catch_up(lk_comparison *c, const lk_move *move, lk_output_id id, lk_value x)
{
    const lk_moves *own = &c->forward->moves[id];
    if (lk_same_moves(move, own->last))
        return x;
    if (!move) { /* it has had others */
        if (effect_on(c, own->last, own, x) != STAYS)
            refuse(c, own->last, id);
        return x;
    }
    x = catch_up(c, move->previous, id, x);
    effect found = effect_on(c, move, &c->forward->moves[c->criterion->input], x);
    if (found == UNCLEAR)
        refuse(c, move, id);
    return found == MOVES ? repeat_move(c, move, x) : x;
}

lk_value lk_move_like_output(lk_comparison *c, lk_output_id id, lk_value x)
{
    return catch_up(c, c->forward->moves[c->criterion->input].last, id, x);
}

/* Moves ones as the target has moved. Zeros from the very layer that the input has been through
 * are part of the example, as in an autoencoder. */
static lk_value moved_ones(lk_comparison *c, const lk_move *move, const lk_moves *moves)
{
    lk_output_id target = c->criterion->target;
    if (!move)
        return NULL;
    for (const lk_move *own = c->forward->moves[target].last; own; own = own->previous)
        if (own == move)
            return NULL;
    lk_value mask = moved_ones(c, move->previous, moves);
    if (!mask && !move->layer->type->pads)
        return NULL;
    lk_value x = mask ? mask : lk_expand(c->g, lk_like(c->g, c->y, 1), lk_row_shape(c->y));
    effect found = effect_on(c, move, moves, x);
    if (found == UNCLEAR || (found == STAYS && effect_on(c, move, moves, c->y) == UNCLEAR && !mask))
        refuse(c, move, target);
    return found == MOVES ? repeat_move(c, move, x) : mask;
}

lk_value lk_uncropped_mask(lk_comparison *c)
{
    if (c->criterion->target < 0)
        return NULL;
    lk_moves moves = c->forward->moves[c->criterion->input];
    moves.aligned |= c->forward->moves[c->criterion->target].aligned;
    return moved_ones(c, moves.last, &moves);
}

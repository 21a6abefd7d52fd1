/* Layers that disturb their input in training, and pass it on unchanged otherwise. */
#include "nn/layers/families.h"
#include "nn/model/noise.h"

static lk_value dropout(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    double rate = lk_get_real(c->options, "rate");
    if (!c->training || rate == 0)
        return x;
    lk_value draw = lk_layer_draw(c, lk_uniform, x->shape);
    lk_value dropped = lk_less(g, draw, lk_like(g, draw, rate));
    if (lk_get_flag(c->options, "rescale") && rate < 1)
        x = lk_scale(g, lk_exact_real(g, x), 1 / (1 - rate));
    return lk_select(g, dropped, lk_like(g, x, 0), x);
}

static lk_value gaussian_noise(lk_call *c, lk_value x)
{
    if (!c->training)
        return x;
    lk_value noise =
        lk_scale(c->g, lk_layer_draw(c, lk_normal, x->shape), lk_get_real(c->options, "std"));
    x = lk_exact_real(c->g, x);
    return lk_add(c->g, x, lk_cast(c->g, noise, x->dtype));
}

/* Gives position i along `axis` the values at from[example, i], and zeros if that is outside. */
static lk_value rearranged(lk_graph *g, lk_value x, int axis, lk_value from)
{
    lk_value end = lk_integer(g, lk_dim(x, axis));
    lk_value inside = lk_mul(g, lk_less(g, lk_integer(g, -1), from), lk_less(g, from, end));
    return lk_take_along(g, lk_widen(g, x), axis, from, inside);
}

static lk_value moved(lk_call *c, lk_value x, int axis, lk_value from)
{
    if (c->mask && axis == 1)
        c->mask = rearranged(c->g, c->mask, 1, from);
    return rearranged(c->g, x, axis, from);
}

/* A layer with `like` takes its options from the one it follows, and counts axes in that one's
 * input: a target of classes lacks the axis of channels. */
typedef struct leader {
    const lk_tree *option;
    lk_value input;
    bool frozen;
} leader;

static leader follow(lk_call *c, const char *key)
{
    const lk_layer *layer = lk_layer_leader(c);
    leader l = {lk_tree_get(layer->options, key), c->forward->outputs[layer->inputs[0]],
                lk_get_flag(c->options, "frozen") || lk_get_flag(layer->options, "frozen")};
    if (!l.option)
        lk_graph_fail(c->g, "%s needs '%s' or 'like'", layer->type->kind.name, key);
    const lk_tree *own = lk_tree_get(c->options, key);
    if (own && lk_as_integer(own) != lk_as_integer(l.option))
        lk_graph_fail(c->g, "its '%s' differs from that of '%s'; leave it out", key, layer->name);
    if (layer != c->layer && lk_tree_get(c->options, "move_targets"))
        lk_graph_fail(c->g, "'move_targets' has no effect beside 'like'; give it to '%s'",
                      layer->name);
    return l;
}

static lk_value flip(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int axis = __builtin_ctz(c->layer->moved_axes);
    lk_value draw = lk_layer_draw(c, lk_uniform, LK_SHAPE(lk_dim(x, 0), 1));
    lk_value forward = lk_index(g, LK_SHAPE(lk_dim(x, axis)));
    lk_value backward = lk_sub(g, lk_integer(g, lk_dim(x, axis) - 1), forward);
    return moved(c, x, axis,
                 lk_select(g, lk_less(g, draw, lk_like(g, draw, 0.5)), backward, forward));
}

/* An axis along which a target, mask or weight is broadcast stays. */
static lk_value crop(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    const lk_layer *layer = lk_layer_leader(c);
    lk_value input = c->forward->outputs[layer->inputs[0]];
    int rank = input->shape.rank - 2;
    double padding = lk_get_real(layer->options, "padding");
    lk_value draws = lk_layer_draw(c, lk_uniform, LK_SHAPE(lk_dim(x, 0), rank));
    lk_value shifts =
        lk_add_scalar(g, lk_cast(g, lk_scale(g, draws, 2 * padding + 1), LK_I64), -padding);
    for (int axis = 1; axis <= rank; axis++) {
        lk_value from =
            lk_add(g, lk_index(g, LK_SHAPE(lk_dim(x, axis))), lk_slice(g, shifts, 1, axis - 1, 1));
        if (lk_dim(x, axis) == lk_dim(input, axis))
            x = moved(c, x, axis, from);
    }
    return x;
}

static lk_value move_along(lk_call *c, lk_value x, const leader *l, lk_axes axes)
{
    for (int axis = 1; axis < LK_MAX_RANK; axis++)
        if ((axes & LK_AXIS(axis)) &&
            (axis >= x->shape.rank || lk_dim(x, axis) != lk_dim(l->input, axis)))
            lk_graph_fail(c->g, "its input %s must have the positions of %s, which it follows",
                          lk_example_text(x).text, lk_example_text(l->input).text);
    if (c->forward->draft)
        lk_layer_draft(c)->moved_axes = l->frozen ? 0 : axes;
    bool moves = c->g->status == LK_OK && c->training && c->layer->moved_axes;
    return moves ? c->layer->type->move(c, x) : x;
}

static lk_value random_flip(lk_call *c, lk_value x)
{
    if (!c->forward->training)
        return x;
    leader l = follow(c, "axis");
    return move_along(c, x, &l, l.option ? lk_read_axes(c->g, l.option, l.input, 1) : 0);
}

static lk_value random_crop(lk_call *c, lk_value x)
{
    if (!c->forward->training)
        return x;
    leader l = follow(c, "padding");
    if (l.input->shape.rank < 3)
        return lk_graph_fail(c->g, "its input %s must be [positions..., channels]",
                             lk_example_text(x).text);
    lk_axes spatial = lk_all_axes(l.input) & ~LK_AXIS(0) & ~lk_last_axis(l.input);
    return move_along(c, x, &l, lk_as_integer(l.option) > 0 ? spatial : 0);
}

#define MOVE_TARGETS         \
    "move_targets", LK_FLAG, \
        .help = "whether targets move with it; by default those that have its input's positions"
#define LIKE "like", LK_TEXT, .help = "an earlier layer of this type, whose draws it repeats"

static const lk_option noise_options[] = {
    {"std", LK_REAL, .required = true, .help = "of what is added to each value"},
    {0},
};

static const lk_option flip_options[] = {
    {"axis", LK_INTEGER, .min = -INFINITY,
     .help = "that is reversed in half the examples; required without `like`"},
    {LIKE},
    {MOVE_TARGETS},
    {0},
};

static const lk_option crop_options[] = {
    {"padding", LK_INTEGER,
     .help = "the largest shift along each spatial axis; zeros move in; required without `like`"},
    {LIKE},
    {MOVE_TARGETS},
    {0},
};

static const lk_option dropout_options[] = {
    {"rate", LK_REAL, .required = true, .max = 1, .help = "fraction of values set to zero"},
    {"rescale", LK_FLAG, .fallback = "true", .help = "divide the rest by 1 - rate"},
    {0},
};

#define RANDOM .random = true, .exact = true, .keeps_units = true

const lk_layer_type lk_random_layers[] = {
    {{"dropout", dropout_options},
     RANDOM,
     LK_BY_ELEMENT(dropout, "y = 0 with probability rate, else x / (1 - rate)")},
    {{"gaussian_noise", noise_options},
     RANDOM,
     LK_BY_ELEMENT(gaussian_noise, "y = x + std * normal(0, 1)")},
    {{"random_flip", flip_options},
     RANDOM,
     .build = random_flip,
     .move = flip,
     .math = "y = flip(x, axis) with probability 1/2, else x"},
    {{"random_crop", crop_options},
     RANDOM,
     .build = random_crop,
     .move = crop,
     .pads = true,
     .math = "y[i] = x[i + shift], or 0 outside x; shift is uniform from -padding to padding"},
    {.kind = {0}},
};

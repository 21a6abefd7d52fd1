/* Layers that disturb their input in training, and pass it on unchanged otherwise. */
#include "nn/layer.h"

static lk_value dropout(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    double rate = lk_get_real(c->options, "rate");
    if (!c->training || rate == 0)
        return x;
    lk_value dropped = lk_less(g, lk_layer_uniform(c, x->shape), lk_like(g, x, rate));
    if (lk_get_flag(c->options, "rescale") && rate < 1)
        x = lk_scale(g, x, 1 / (1 - rate));
    return lk_select(g, dropped, lk_like(g, x, 0), x);
}

static lk_value gaussian_noise(lk_call *c, lk_value x)
{
    if (!c->training)
        return x;
    return lk_add(c->g, x,
                  lk_scale(c->g, lk_layer_normal(c, x->shape), lk_get_real(c->options, "std")));
}

/* Gives place i along `axis` the values at from[example, i], and zeros if that is outside. */
static lk_value rearranged(lk_graph *g, lk_value x, int axis, lk_value from)
{
    int64_t rows = lk_dim(x, 0), length = lk_dim(x, axis), lines = 1;
    for (int before = 1; before < axis; before++)
        lines *= lk_dim(x, before);
    from = lk_reshape(g, from, LK_SHAPE(rows, 1, length));
    lk_value none = lk_integer(g, -1), end = lk_integer(g, length);
    lk_value inside = lk_mul(g, lk_less(g, none, from), lk_less(g, from, end));
    lk_value places = lk_add(g, lk_mul(g, lk_index(g, LK_SHAPE(rows, lines, 1)), end), from);
    lk_value table =
        lk_reshape(g, lk_is_real(x->dtype) ? x : lk_cast(g, x, LK_F64),
                   LK_SHAPE(rows * lines * length, lk_example_size(x) / lines / length));
    return lk_reshape(g, lk_gather(g, table, lk_select(g, inside, places, none)), x->shape);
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
    bool training;
} leader;

static leader follow(lk_call *c, const char *key)
{
    const lk_layer *layer = lk_layer_leader(c);
    leader l = {lk_tree_get(layer->options, key), c->trace->signals[layer->inputs[0]],
                c->training && !lk_get_flag(layer->options, "frozen")};
    if (!l.option)
        lk_graph_fail(c->g, "%s needs '%s' or 'like'", layer->type->kind.name, key);
    const lk_tree *own = lk_tree_get(c->options, key);
    if (own && lk_as_integer(own) != lk_as_integer(l.option))
        lk_graph_fail(c->g, "its '%s' differs from that of '%s'; leave it out", key, layer->name);
    return l;
}

static bool has_places_of(lk_call *c, lk_value x, lk_value input, int axis)
{
    if (axis >= x->shape.rank || lk_dim(x, axis) != lk_dim(input, axis))
        lk_graph_fail(c->g, "its input %s must have the places of %s, which it follows",
                      lk_example_text(x).text, lk_example_text(input).text);
    return c->g->status == LK_OK;
}

static lk_value random_flip(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    leader l = follow(c, "axis");
    lk_axes axes = l.option ? lk_read_axes(g, l.option, l.input, 1) : 0;
    int axis = axes ? __builtin_ctz(axes) : 0;
    if (!axes || !has_places_of(c, x, l.input, axis) || !l.training)
        return x;
    lk_value draw = lk_layer_uniform(c, LK_SHAPE(lk_dim(x, 0), 1));
    lk_value forward = lk_index(g, LK_SHAPE(lk_dim(x, axis)));
    lk_value backward = lk_sub(g, lk_integer(g, lk_dim(x, axis) - 1), forward);
    return moved(c, x, axis,
                 lk_select(g, lk_less(g, draw, lk_like(g, draw, 0.5)), backward, forward));
}

static lk_value random_crop(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    leader l = follow(c, "padding");
    int rank = l.input->shape.rank - 2;
    if (rank < 1)
        return lk_graph_fail(g, "its input %s must be [places..., channels]",
                             lk_example_text(x).text);
    double padding = lk_as_real(l.option);
    lk_value draws = lk_layer_uniform(c, LK_SHAPE(lk_dim(x, 0), rank));
    lk_value shifts =
        lk_shift(g, lk_cast(g, lk_scale(g, draws, 2 * padding + 1), LK_I64), -padding);
    for (int axis = 1; axis <= rank && has_places_of(c, x, l.input, axis) && l.training; axis++)
        x = moved(
            c, x, axis,
            lk_add(g, lk_index(g, LK_SHAPE(lk_dim(x, axis))), lk_slice(g, shifts, 1, axis - 1, 1)));
    return x;
}

#define LIKE                                                                             \
    {                                                                                    \
        "like", LK_WORD, .help = "an earlier layer of this type, whose draws it repeats" \
    }

static const lk_option noise_options[] = {
    {"std", LK_REAL, .required = true, .help = "of what is added to each value"},
    {0},
};

static const lk_option flip_options[] = {
    {"axis", LK_INTEGER, .min = -INFINITY, .help = "that is reversed in half the examples"},
    LIKE,
    {0},
};

static const lk_option crop_options[] = {
    {"padding", LK_INTEGER, .help = "the largest shift along each axis of places; zeros move in"},
    LIKE,
    {0},
};

static const lk_option dropout_options[] = {
    {"rate", LK_REAL, .required = true, .max = 1, .help = "share of values set to zero"},
    {"rescale", LK_FLAG, .fallback = "true", .help = "divide the rest by 1 - rate"},
    {0},
};

const lk_layer_type lk_random_layers[] = {
    {{"dropout", dropout_options}, .build = dropout},
    {{"gaussian_noise", noise_options}, .build = gaussian_noise},
    {{"random_flip", flip_options}, .build = random_flip, .exact = true},
    {{"random_crop", crop_options}, .build = random_crop, .exact = true},
    {.kind = {0}},
};

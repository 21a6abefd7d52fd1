/* Layers that make one value of several. */
#include "nn/layer.h"

/* Whether all inputs have the first one's shape, but for `free_axis`. */
static bool shapes_agree(lk_call *c, int free_axis)
{
    for (int i = 1; i < c->input_count; i++) {
        lk_shape shape = c->inputs[i]->shape;
        shape.dims[free_axis] = lk_dim(c->inputs[0], free_axis);
        if (!lk_shape_equal(&shape, &c->inputs[0]->shape))
            lk_graph_fail(c->g, "its inputs %s and %s must have one shape%s",
                          lk_example_text(c->inputs[0]).text, lk_example_text(c->inputs[i]).text,
                          free_axis ? ", but for the axis that is joined" : "");
    }
    return c->g->status == LK_OK;
}

static lk_value merge(lk_call *c, lk_value x)
{
    int axis = lk_layer_axis(c, "axis", x);
    return shapes_agree(c, axis) ? lk_concat(c->g, c->inputs, c->input_count, axis) : LK_NONE;
}

static lk_value jointly_masked(lk_call *c, int i)
{
    return c->masks[i] == c->mask ? c->inputs[i] : lk_fill(c->g, c->inputs[i], c->mask, 0);
}

static lk_value fold(lk_call *c, lk_value x, lk_value (*op)(lk_graph *, lk_value, lk_value))
{
    if (!shapes_agree(c, 0))
        return LK_NONE;
    x = jointly_masked(c, 0);
    for (int i = 1; i < c->input_count; i++)
        x = op(c->g, x, jointly_masked(c, i));
    return x;
}

static lk_value add(lk_call *c, lk_value x)
{
    return fold(c, x, lk_add);
}

static lk_value subtract(lk_call *c, lk_value x)
{
    return fold(c, x, lk_sub);
}

static lk_value multiply(lk_call *c, lk_value x)
{
    return fold(c, x, lk_mul);
}

static lk_value average(lk_call *c, lk_value x)
{
    return lk_scale(c->g, add(c, x), 1.0 / c->input_count);
}

static lk_value maximum(lk_call *c, lk_value x)
{
    return fold(c, x, lk_max);
}

static lk_value l2_distance(lk_call *c, lk_value x)
{
    lk_value distance = lk_norm(c->g, subtract(c, x), lk_all_axes(x) & ~LK_AXIS(0), 2);
    c->mask = NULL;
    return lk_reshape(c->g, distance, LK_SHAPE(lk_dim(x, 0), 1));
}

static const lk_option merge_options[] = {
    {"axis", LK_INTEGER, .fallback = "-1", .min = -INFINITY,
     .help = "along which the inputs are joined"},
    {0},
};

const lk_layer_type lk_combining_layers[] = {
    {{"merge", merge_options}, .build = merge, .inputs = LK_MANY_INPUTS, .axes = 1},
    {{"add", NULL}, .build = add, .inputs = LK_MANY_INPUTS},
    {{"subtract", NULL}, .build = subtract, .inputs = 2},
    {{"multiply", NULL}, .build = multiply, .inputs = LK_MANY_INPUTS},
    {{"average", NULL}, .build = average, .inputs = LK_MANY_INPUTS},
    {{"maximum", NULL}, .build = maximum, .inputs = LK_MANY_INPUTS},
    {{"l2_distance", NULL}, .build = l2_distance, .inputs = 2},
    {.kind = {0}},
};

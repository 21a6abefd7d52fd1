/* Layers that make one value of several, and one that undoes that. */
#include "nn/layers/families.h"

#include <inttypes.h>

/* Whether all inputs have the first one's shape, but for `free_axis`. */
static bool shapes_agree(lk_call *c, int free_axis)
{
    for (int i = 1; i < c->input_count; i++) {
        lk_shape shape = c->inputs[i]->shape;
        shape.dims[free_axis] = lk_dim(c->inputs[0], free_axis);
        if (!lk_shape_equal(&shape, &c->inputs[0]->shape))
            lk_graph_fail(c->g, "its inputs %s and %s must have one shape%s%s",
                          lk_example_text(c->inputs[0]).text, lk_example_text(c->inputs[i]).text,
                          free_axis ? ", but for the axis that is joined" : "",
                          shape.rank != c->inputs[0]->shape.rank
                              ? "; a `flatten` or `reshape` can give them equally many axes"
                              : "");
    }
    return c->g->status == LK_OK;
}

/* Indices beside values of another type meet in f64, which holds both. */
static lk_value *in_one_type(lk_call *c)
{
    lk_dtype dtype = c->inputs[0]->dtype;
    for (int i = 1; i < c->input_count; i++)
        dtype = c->inputs[i]->dtype == dtype ? dtype : LK_F64;
    lk_value *parts = lk_graph_alloc(c->g, c->input_count, sizeof(lk_value));
    for (int i = 0; parts && i < c->input_count; i++)
        parts[i] = lk_cast(c->g, c->inputs[i], dtype);
    return parts;
}

static bool any_is_masked(const lk_call *c)
{
    for (int i = 0; i < c->input_count; i++)
        if (c->masks[i])
            return true;
    return false;
}

static lk_value *all_masks(lk_call *c)
{
    lk_value *masks = lk_graph_alloc(c->g, c->input_count, sizeof(lk_value));
    for (int i = 0; masks && i < c->input_count; i++)
        masks[i] = lk_mask_or_ones(c, c->masks[i], c->inputs[i]);
    return masks;
}

static lk_value merge(lk_call *c, lk_value x)
{
    int axis = lk_layer_axis(c, "axis", x);
    lk_value *parts = in_one_type(c), *masks = all_masks(c);
    if (!parts || !masks || !shapes_agree(c, axis))
        return LK_NONE;
    if (axis == 1 && any_is_masked(c))
        c->mask = lk_concat(c->g, masks, c->input_count, 1);
    return lk_concat(c->g, parts, c->input_count, axis);
}

static lk_value lengthened(lk_graph *g, lk_value x, int64_t steps)
{
    lk_shape rest = x->shape;
    rest.dims[1] = steps - lk_dim(x, 1);
    lk_value parts[] = {x, lk_expand(g, lk_like(g, x, 0), rest)};
    return rest.dims[1] ? lk_concat(g, parts, LK_COUNT(parts), 1) : x;
}

static lk_value stack(lk_call *c, lk_value x)
{
    lk_value *parts = in_one_type(c), *masks = all_masks(c);
    if (!parts || !masks)
        return LK_NONE;
    int64_t longest = lk_dim(x, 1);
    bool masked = any_is_masked(c);
    c->copies = 0;
    for (int i = 0; i < c->input_count; i++) {
        lk_shape shape = parts[i]->shape;
        shape.dims[0] = lk_dim(x, 0);
        shape.dims[1] = lk_dim(x, 1);
        if (!lk_shape_equal(&shape, &x->shape))
            return lk_graph_fail(c->g,
                                 "its inputs %s and %s must have one shape, but for their length",
                                 lk_example_text(x).text, lk_example_text(parts[i]).text);
        masked |= lk_dim(parts[i], 1) != longest;
        longest = lk_imax(longest, lk_dim(parts[i], 1));
        c->copies += lk_model_copies(c->forward->model, c->layer->inputs[i]);
    }
    for (int i = 0; i < c->input_count; i++) {
        parts[i] = lengthened(c->g, parts[i], longest);
        masks[i] = lengthened(c->g, masks[i], longest);
    }
    c->mask = masked ? lk_concat(c->g, masks, c->input_count, 0) : NULL;
    return lk_concat(c->g, parts, c->input_count, 0);
}

static lk_value unstack(lk_call *c, lk_value x)
{
    int64_t index = lk_get_integer(c->options, "index"),
            count = lk_get_integer(c->options, "count");
    if (index >= count)
        return lk_graph_fail(c->g, "'index' must be below 'count'");
    if (c->copies % count != 0)
        return lk_graph_fail(c->g, "its input %s is a stack of %" PRId64 ", not of %" PRId64,
                             lk_example_text(x).text, c->copies, count);
    int64_t rows = lk_dim(x, 0) / count;
    c->copies /= count;
    c->mask = c->mask ? lk_slice(c->g, c->mask, 0, index * rows, rows) : NULL;
    return lk_slice(c->g, x, 0, index * rows, rows);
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
    (void)x;
    const lk_value *parts = in_one_type(c);
    if (!parts)
        return LK_NONE;
    c->inputs = parts;
    return fold(c, *parts, lk_max);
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

static const lk_option unstack_options[] = {
    {"index", LK_INTEGER, .required = true, .help = "which part, from 0"},
    {"count", LK_INTEGER, .required = true, .min = 1, .help = "how many parts were stacked"},
    {0},
};

const lk_layer_type lk_combining_layers[] = {
    {{"merge", merge_options},
     .build = merge,
     .inputs = LK_MANY_INPUTS,
     .axes = 1,
     .exact = true,
     .features = LK_CONCATENATION,
     .keeps_units = true,
     .help = "joins along an axis of an example",
     .math = "y = concatenate([x1, x2, ...], axis)",
     .shapes = "[..., n1, ...], [..., n2, ...] -> [..., n1 + n2, ...]"},
    {{"stack", NULL},
     LK_BY_ELEMENT(stack, "y = the examples of x1, then those of x2, ..."),
     .inputs = LK_MANY_INPUTS,
     .exact = true,
     .stacks = true,
     .keeps_units = true,
     .help = "joins along the batch, padding and masking shorter sequences",
     .shapes = "[time1, ...], [time2, ...] -> [max(time1, time2), ...]"},
    {{"unstack", unstack_options},
     LK_BY_ELEMENT(unstack, "y = split(x, count)[index], along the batch"),
     .exact = true,
     .keeps_units = true,
     .help = "one part of a stack"},
    {{"add", NULL}, LK_BY_ELEMENT(add, "y = x1 + x2 + ..."), .inputs = LK_MANY_INPUTS},
    {{"subtract", NULL}, LK_BY_ELEMENT(subtract, "y = x1 - x2"), .inputs = 2},
    {{"multiply", NULL}, LK_BY_ELEMENT(multiply, "y = x1 * x2 * ..."), .inputs = LK_MANY_INPUTS},
    {{"average", NULL},
     LK_BY_ELEMENT(average, "y = (x1 + ... + xn) / n"),
     .inputs = LK_MANY_INPUTS,
     .keeps_units = true},
    {{"maximum", NULL},
     LK_BY_ELEMENT(maximum, "y = max(x1, x2, ...)"),
     .inputs = LK_MANY_INPUTS,
     .exact = true,
     .keeps_units = true},
    {{"l2_distance", NULL},
     LK_BY_ELEMENT(l2_distance, "y = sqrt(sum((x1 - x2)^2))"),
     .inputs = 2,
     .help = "between whole examples",
     .shapes = "[...], [...] -> [1]"},
    {.kind = {0}},
};

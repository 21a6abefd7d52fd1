/* Layers that begin, end or lend a sequence. An example is [time, ...]. */
#include "nn/layers/families.h"
#include "nn/model/label_check.h"

static lk_value mask(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    lk_value given = c->inputs[1];
    int64_t rows = lk_dim(x, 0), steps = lk_dim(x, 1), size = lk_example_size(given);
    if (x->shape.rank < 2 || (size != 1 && size != steps))
        return lk_graph_fail(g,
                             "its second input %s must hold a length, or a 0 or 1 for each step "
                             "of the sequence %s",
                             lk_example_text(given).text, lk_example_text(x).text);
    /* A length beyond the sequence is allowed, for data that was cropped. */
    lk_class_rule lengths = {
        .output = c->layer->inputs[1], .user = c->layer->name, .classes = INT32_MAX};
    if (size == 1)
        given = lk_as_classes(c->forward, lengths, given, NULL);
    given = lk_reshape(g, given, LK_SHAPE(rows, size));
    lk_value real = size == 1
                        ? lk_less(g, lk_cast(g, lk_index(g, LK_SHAPE(steps)), given->dtype), given)
                        : lk_positive(g, lk_abs(g, given));
    c->mask = lk_joint_mask(g, (lk_value[]){lk_real(c->forward, real), c->masks[0]}, 2);
    return x;
}

/* Each example's last real step in one direction. Without a real step it picks one that is zero. */
static lk_value final_step(lk_graph *g, lk_value x, lk_value mask, bool reverse)
{
    int64_t steps = lk_dim(x, 1);
    lk_shape shape = lk_shape_example(&x->shape);
    shape.dims[0] = lk_dim(x, 0);
    if (!mask)
        return lk_reshape(g, lk_slice(g, x, 1, reverse ? 0 : steps - 1, 1), shape);
    lk_value times = lk_index(g, LK_SHAPE(steps)), end = lk_integer(g, steps - 1);
    lk_value order = lk_select(g, mask, reverse ? lk_sub(g, end, times) : times, lk_integer(g, 0));
    lk_value last = lk_reduce_max(g, order, LK_AXIS(1));
    last = reverse ? lk_sub(g, end, last) : last;
    return lk_reshape(g, lk_take_along(g, x, 1, last, NULL), shape);
}

static lk_value last_time_step(lk_call *c, lk_value x)
{
    c->mask = NULL;
    return final_step(c->g, x, c->masks[0], false);
}

/* Layers such as dropout may lie in between, since they leave each direction in its half. */
static const lk_layer *find_recurrent_source(const lk_call *c)
{
    const lk_model *model = c->forward->model;
    const lk_layer *layer = lk_model_layer(model, *c->layer->inputs);
    while (layer && layer->input_count == 1 && layer->type->features == LK_ELEMENT_WISE &&
           !layer->type->rearranges)
        layer = lk_model_layer(model, *layer->inputs);
    return layer && layer->type->recurrent ? layer : NULL;
}

static lk_value final_state(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    const lk_layer *source = find_recurrent_source(c);
    if (!source)
        return lk_graph_fail(g,
                             "its input '%s' is not a recurrent layer; `last_time_step` takes any "
                             "sequence",
                             lk_model_output_name(c->forward->model, *c->layer->inputs));
    int directions = lk_get_flag(source->options, "bidirectional") ? 2 : 1;
    lk_value parts[2];
    lk_split(g, x, 2, directions, parts);
    for (int i = 0; i < directions; i++)
        parts[i] = final_step(g, parts[i], c->masks[0], i == 1);
    c->mask = NULL;
    return lk_concat(g, parts, directions, 1);
}

static lk_value repeat_vector(lk_call *c, lk_value x)
{
    int64_t rows = lk_dim(x, 0), times = lk_get_integer(c->options, "times");
    lk_value like = c->inputs[c->input_count - 1];
    if (x->shape.rank != 2)
        return lk_graph_fail(c->g, "its input %s must be a vector", lk_example_text(x).text);
    if (c->input_count == 1 ? !times : times && times != lk_dim(like, 1))
        return lk_graph_fail(c->g,
                             "it needs either 'times' or a second input, whose length it takes");
    c->mask = c->input_count > 1 ? c->masks[1] : NULL;
    return lk_expand(c->g, lk_reshape(c->g, x, LK_SHAPE(rows, 1, lk_dim(x, 1))),
                     LK_SHAPE(rows, times ? times : lk_dim(like, 1), lk_dim(x, 1)));
}

static const lk_option repeat_options[] = {
    {"times", LK_INTEGER, .min = 1, .help = "the length of its output, if it has no second input"},
    {0},
};

const lk_layer_type lk_sequence_layers[] = {
    {{"mask", NULL},
     .build = mask,
     .inputs = 2,
     .exact = true,
     .masks = true,
     .is_identity = true,
     .keeps_units = true,
     .help = "a sequence, then its length or a 0 or 1 for each step",
     .math = "y = x1; step t is real if t < x2, or if x2[t] != 0",
     .shapes = "[time, ...], [] or [time] -> [time, ...]"},
    {{"last_time_step", NULL},
     .build = last_time_step,
     .axes = 2,
     .exact = true,
     .rearranges = true,
     .keeps_units = true,
     .math = "y = x[the last real step], or 0 if there is none",
     .shapes = "[time, ...] -> [...]"},
    {{"final_state", NULL},
     .build = final_state,
     .axes = 2,
     .rearranges = true,
     .help = "of a recurrent layer: PyTorch's `h_n`, with the two directions side by side",
     .math = "y = h[the last real step], then h_reverse[the first real step]; 0 if there is none",
     .shapes = "[time, features] -> [features]"},
    {{"repeat_vector", repeat_options},
     LK_BY_ELEMENT(repeat_vector, "y[t] = x"),
     .optional_inputs = 1,
     .axes = 1,
     .exact = true,
     .rearranges = true,
     .keeps_units = true,
     .help = "makes a sequence of a vector",
     .shapes = "[features] -> [times, features]"},
    {.kind = {0}},
};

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

/* Without a real step it picks the first, which is zero. */
static lk_value last_time_step(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t rows = lk_dim(x, 0), steps = lk_dim(x, 1), width = lk_example_size(x) / steps;
    lk_shape shape = lk_shape_example(&x->shape);
    shape.dims[0] = rows;
    c->mask = NULL;
    if (!c->masks[0])
        return lk_reshape(g, lk_slice(g, x, 1, steps - 1, 1), shape);
    lk_value positions = lk_select(g, c->masks[0], lk_index(g, LK_SHAPE(steps)), lk_integer(g, 0));
    lk_value starts = lk_mul(g, lk_index(g, LK_SHAPE(rows, 1)), lk_integer(g, steps));
    lk_value last = lk_add(g, starts, lk_reduce_max(g, positions, LK_AXIS(1)));
    return lk_reshape(g, lk_gather(g, lk_reshape(g, x, LK_SHAPE(rows * steps, width)), last),
                      shape);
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

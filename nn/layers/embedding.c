/* Layers that turn indices, or positions in a sequence, into vectors. */
#include "nn/layers/families.h"
#include "nn/model/label_check.h"

#include <inttypes.h>

/* f32 holds the whole numbers up to 2^24. */
static void lint_rounding(lk_call *c, int64_t count)
{
    const lk_model *model = c->forward->model;
    const bool *origins = count > 1 << 24 && model->dtype == LK_F32
                              ? lk_forward_origins(c->forward, c->layer->inputs[0])
                              : NULL;
    LK_EACH (layer, model->layers, origins ? model->layer_count : 0)
        if (origins[lk_model_output_of(model, layer)] &&
            !(layer->type->exact && layer->type->keeps_units))
            lk_graph_fail(c->g,
                          "its indices come through layer '%s' (%s), which rounds those above "
                          "2^24; use a source's `subtract`, or train.dtype: f64",
                          layer->name, layer->type->kind.name);
}

static lk_value indices(lk_call *c, lk_value x, int64_t count)
{
    if (x->shape.rank == LK_MAX_RANK)
        return lk_graph_fail(c->g, "an example can have at most %d axes", LK_MAX_RANK - 1);
    if (lk_forward_lints(c->forward))
        lint_rounding(c, count);
    return lk_as_classes(c->forward,
                         (lk_class_rule){c->layer->name, c->layer->inputs[0], .classes = count}, x,
                         NULL);
}

static lk_value table(lk_call *c, int64_t rows, int64_t width, double deviation)
{
    lk_init init = {.deviation = deviation, .fan_in = width, .fan_out = rows};
    return lk_layer_parameter(c, "weight", LK_WEIGHT, LK_SHAPE(rows, width), init);
}

/* The option `key`, or else the number of classes of the field that the indices come from. */
static int64_t count_classes(lk_call *c, const char *key, bool shares_rows)
{
    if (lk_tree_get(c->options, key))
        return lk_get_integer(c->options, key);
    const lk_model *model = c->forward->model;
    lk_output_id id = lk_model_origin(model, *c->layer->inputs, NULL);
    lk_field field = id < model->field_count ? model->fields[id] : (lk_field){0};
    if (!field.classes)
        lk_graph_fail(c->g,
                      "it needs '%s', since its input '%s' is not a field of named classes. "
                      "`lockstep import csv --label` makes numbers into classes",
                      key, lk_model_output_name(model, id));
    else if (shares_rows && field.has_class_columns)
        lk_graph_fail(c->g,
                      "the columns of field '%s' have different classes, which would share its "
                      "rows; give each column a field and an embedding of its own",
                      field.name);
    return lk_imax(field.classes, 1);
}

static lk_value embedding(lk_call *c, lk_value x)
{
    int64_t vocabulary = count_classes(c, "vocabulary", true);
    lk_value weight = table(c, vocabulary, lk_get_integer(c->options, "units"), 1);
    lk_value index = indices(c, x, vocabulary), y = lk_gather(c->g, weight, index);
    if (!lk_tree_get(c->options, "padding_index"))
        return y;
    int64_t padding = lk_get_integer(c->options, "padding_index");
    if (padding >= vocabulary)
        return lk_graph_fail(c->g, "'padding_index' must be below the vocabulary, %" PRId64,
                             vocabulary);
    lk_value is_padding = lk_cast(c->g, lk_equal(c->g, index, lk_integer(c->g, padding)), y->dtype);
    return lk_select(c->g, lk_spread(c->g, is_padding, y), lk_detach(c->g, y), y);
}

static lk_value one_hot(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    int64_t classes = count_classes(c, "classes", false);
    x = indices(c, x, classes);
    lk_shape column = x->shape;
    column.dims[column.rank++] = 1;
    return lk_real(c->forward,
                   lk_equal(g, lk_reshape(g, x, column), lk_index(g, LK_SHAPE(classes))));
}

static lk_value position_embedding(lk_call *c, lk_value x)
{
    int64_t steps = lk_dim(x, 1);
    int64_t length =
        lk_tree_get(c->options, "length") ? lk_get_integer(c->options, "length") : steps;
    if (c->layer->parameter_count) /* the steps may be other than those that it was made for */
        length = c->forward->model->parameters[*c->layer->parameters].shape.dims[0];
    if (x->shape.rank != 3 || steps > length)
        return lk_graph_fail(
            c->g, "its input %s must be [time, features], with at most %" PRId64 " steps",
            lk_example_text(x).text, length);
    return lk_add(c->g, x, lk_slice(c->g, table(c, length, lk_dim(x, -1), 0.02), 0, 0, steps));
}

static const lk_option embedding_options[] = {
    {"vocabulary", LK_INTEGER, .min = 1,
     .help = "indices are below this; by default its field's number of classes"},
    {"units", LK_INTEGER, .required = true, .min = 1, .help = "the width of its output"},
    {"padding_index", LK_INTEGER, .help = "a row that gets no gradient from this layer"},
    {0},
};

static const lk_option one_hot_options[] = {
    {"classes", LK_INTEGER, .min = 1,
     .help = "the width of its output; by default its field's number of classes"},
    {0},
};

static const lk_option position_options[] = {
    {"length", LK_INTEGER, .min = 1,
     .help = "the rows of its weight; by default the input's steps"},
    {0},
};

const lk_layer_type lk_embedding_layers[] = {
    {{"embedding", embedding_options},
     .build = embedding,
     .exact = true,
     .takes_indices = true,
     .help = "a row of `weight [vocabulary, units]` for each index",
     .math = "y = weight[x]",
     .shapes = "[...] -> [..., units]"},
    {{"one_hot", one_hot_options},
     .build = one_hot,
     .exact = true,
     .takes_indices = true,
     .math = "y[..., i] = 1 if x == i, else 0",
     .shapes = "[...] -> [..., classes]"},
    {{"position_embedding", position_options},
     .build = position_embedding,
     .axes = 2,
     .help = "adds `weight [length, features]`",
     .math = "y[t] = x[t] + weight[t]",
     .shapes = "[time, features] -> [time, features]"},
    {.kind = {0}},
};

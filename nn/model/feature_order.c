/* Axes that run over the same features form a set: the last axis of an output, those of the outputs
 * that element-wise layers make of it, and the parameter axes that meet them. Layers then state the
 * order that a set has in PyTorch, and two statements that differ make it ambiguous. */
#include "nn/model/feature_order.h"

#include "nn/model/layer.h"

#include <stdlib.h>
#include <string.h>

/* Of an output in PyTorch. An image that no convolution reads could be stored either way. */
typedef enum channel_order { CHANNELS_LAST, UNKNOWN_LAYOUT, CHANNELS_FIRST } channel_order;

/* All members but the first count only at the root of a set. */
typedef struct axis {
    struct axis *parent;
    bool is_stated, is_of_field;
    const int64_t *indices;
    const lk_layer *cause; /* of those */
} axis;

typedef struct order_analysis {
    const lk_model *model;
    lk_region *region;
    const lk_value *outputs;
    channel_order *layouts;
    axis *axes; /* one for each output, then two for each parameter */
    const lk_layer *ambiguous;
} order_analysis;

static bool is(const lk_layer *layer, lk_feature_map map)
{
    return layer->type->features == map;
}

static int64_t width_of(const order_analysis *a, lk_output_id id)
{
    return lk_dim(a->outputs[id], -1);
}

static int rank_of(const order_analysis *a, lk_output_id id)
{
    return a->outputs[id]->shape.rank - 1;
}

/* What works on the last axis in PyTorch has had the channels moved there. */
static bool keeps_layout(const order_analysis *a, const lk_layer *layer, lk_output_id input)
{
    return rank_of(a, input) == rank_of(a, lk_model_output_of(a->model, layer)) &&
           !is(layer, LK_FULLY_CONNECTED) && !is(layer, LK_RESHAPING) && !is(layer, LK_RECURRENT) &&
           !is(layer, LK_AXIS_BOUND);
}

static void find_layouts(const order_analysis *a)
{
    enum { IMAGE_RANK = 3 };
    const lk_model *model = a->model;
    for (int f = 0; f < model->field_count; f++)
        a->layouts[f] = rank_of(a, f) >= IMAGE_RANK ? UNKNOWN_LAYOUT : CHANNELS_LAST;
    for (int i = model->layer_count - 1; i >= 0; i--) {
        const lk_layer *layer = &model->layers[i];
        channel_order *output = &a->layouts[lk_model_output_of(a->model, layer)];
        if (is(layer, LK_SLIDING_WINDOW))
            *output = CHANNELS_FIRST;
        LK_EACH (input, layer->inputs, layer->input_count)
            if (*output == CHANNELS_FIRST && keeps_layout(a, layer, *input))
                a->layouts[*input] = CHANNELS_FIRST;
    }
    LK_EACH (layer, model->layers, model->layer_count)
        LK_EACH (input, layer->inputs, layer->input_count) {
            channel_order *output = &a->layouts[lk_model_output_of(a->model, layer)];
            if (keeps_layout(a, layer, *input) && a->layouts[*input] > *output)
                *output = a->layouts[*input];
            if (layer->type->rolls_out && a->layouts[*input] != CHANNELS_LAST)
                *output = UNKNOWN_LAYOUT; /* its steps would come before the channels */
        }
}

static axis *root(axis *x)
{
    for (; x->parent; x = x->parent)
        if (x->parent->parent)
            x->parent = x->parent->parent;
    return x;
}

static axis *last_axis(const order_analysis *a, lk_output_id id)
{
    return root(&a->axes[id]);
}

static axis *parameter_axis(const order_analysis *a, int parameter, int index)
{
    return root(&a->axes[lk_model_output_count(a->model) + 2 * parameter + index]);
}

static void join(axis *x, axis *y)
{
    if (x != y)
        x->parent = y;
}

static bool joins_features(const order_analysis *a, const lk_layer *layer)
{
    return is(layer, LK_CONCATENATION) &&
           width_of(a, lk_model_output_of(a->model, layer)) != width_of(a, layer->inputs[0]);
}

/* Whether permuting the features of its inputs and parameters only permutes its output's. */
static bool is_element_wise(const order_analysis *a, const lk_layer *layer)
{
    if (is(layer, LK_FLATTENING) || is(layer, LK_RESHAPING))
        return width_of(a, lk_model_output_of(a->model, layer)) == width_of(a, layer->inputs[0]) &&
               (rank_of(a, layer->inputs[0]) == 1 || is(layer, LK_RESHAPING));
    return is(layer, LK_ELEMENT_WISE) || (is(layer, LK_CONCATENATION) && !joins_features(a, layer));
}

static bool has_input_weights(const lk_layer *layer)
{
    return is(layer, LK_FULLY_CONNECTED) || is(layer, LK_RECURRENT);
}

static void join_parameter(const order_analysis *a, const lk_layer *layer, int index)
{
    const lk_parameter *p = &a->model->parameters[index];
    lk_output_id input = layer->inputs[0];
    int last = p->shape.rank - 1;
    if (is(layer, LK_FULLY_CONNECTED)) {
        int units = last == 1 && lk_get_flag(layer->options, "transpose");
        join(parameter_axis(a, index, units), last_axis(a, lk_model_output_of(a->model, layer)));
        if (last == 1)
            join(parameter_axis(a, index, 1 - units), last_axis(a, input));
    } else if (has_input_weights(layer)) {
        if (p->kind == LK_WEIGHT)
            join(parameter_axis(a, index, 1), last_axis(a, input));
    } else if (is_element_wise(a, layer) && last < 2 && p->shape.dims[last] == width_of(a, input)) {
        join(parameter_axis(a, index, last), last_axis(a, input));
    }
}

static void join_axes(const order_analysis *a, const lk_layer *layer)
{
    lk_output_id output = lk_model_output_of(a->model, layer), first = layer->inputs[0];
    LK_EACH (index, layer->parameters, layer->parameter_count)
        join_parameter(a, layer, *index);
    if (!is_element_wise(a, layer))
        return;
    LK_EACH (input, layer->inputs, layer->input_count)
        join(last_axis(a, *input), last_axis(a, first));
    if (width_of(a, output) == width_of(a, first)) /* a distance has one feature */
        join(last_axis(a, output), last_axis(a, first));
}

static void blame(order_analysis *a, const lk_layer *layer)
{
    if (!a->ambiguous || layer < a->ambiguous)
        a->ambiguous = layer;
}

static void state(order_analysis *a, axis *x, const int64_t *indices, int64_t count,
                  const lk_layer *cause)
{
    if (!x->is_stated) {
        x->is_stated = true;
        x->indices = indices;
        x->cause = cause;
    } else if (!indices != !x->indices ||
               (indices && memcmp(indices, x->indices, count * sizeof *indices) != 0)) {
        blame(a, x->indices ? x->cause : cause);
    }
}

static void state_same_order(order_analysis *a, axis *x)
{
    state(a, x, NULL, 0, NULL);
}

/* `flat` holds the elements of `image`, which PyTorch lists channel by channel. */
static lk_status state_flattened(order_analysis *a, const lk_layer *layer, lk_output_id flat,
                                 lk_output_id image)
{
    int64_t count = width_of(a, flat), channels = width_of(a, image);
    int64_t *indices = lk_region_alloc(a->region, count, sizeof *indices);
    if (!indices)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        indices[i] = i % channels * (count / channels) + i / channels;
    state(a, last_axis(a, flat), indices, count, layer);
    return LK_OK;
}

/* Whether an axis of `to` runs over both positions and channels of `from`. */
static bool mixes_channels(lk_value from, lk_value to)
{
    int64_t channels = lk_dim(from, -1), size = 1;
    for (int index = to->shape.rank - 1; size < channels && index > 0; index--)
        size *= lk_dim(to, index);
    return size != channels;
}

static lk_status state_layer(order_analysis *a, const lk_layer *layer)
{
    lk_output_id x = layer->inputs[0], y = lk_model_output_of(a->model, layer);
    if (is_element_wise(a, layer) || joins_features(a, layer) || is(layer, LK_FULLY_CONNECTED))
        return LK_OK;
    if ((is(layer, LK_FLATTENING) || is(layer, LK_RESHAPING)) &&
        !lk_tree_get(layer->options, "channels_first")) {
        if (a->layouts[x] != CHANNELS_LAST && mixes_channels(a->outputs[x], a->outputs[y])) {
            if (a->layouts[x] == CHANNELS_FIRST && rank_of(a, y) == 1)
                return state_flattened(a, layer, y, x);
            blame(a, layer);
        }
        /* A flat field is in the order that the job says. */
        if (rank_of(a, x) == 1 && !last_axis(a, x)->is_of_field &&
            a->layouts[y] == CHANNELS_FIRST && mixes_channels(a->outputs[y], a->outputs[x]))
            return state_flattened(a, layer, x, y);
    }
    state_same_order(a, last_axis(a, y));
    for (int i = has_input_weights(layer); i < layer->input_count; i++)
        state_same_order(a, last_axis(a, layer->inputs[i]));
    LK_EACH (index, layer->parameters, has_input_weights(layer) ? 0 : layer->parameter_count)
        for (int i = 0; i < 2; i++)
            state_same_order(a, parameter_axis(a, *index, i));
    return LK_OK;
}

static lk_status state_merge(order_analysis *a, const lk_layer *layer)
{
    lk_output_id output = lk_model_output_of(a->model, layer);
    const lk_layer *cause = NULL;
    LK_EACH (input, layer->inputs, layer->input_count) {
        axis *part = last_axis(a, *input);
        part->is_stated = true;
        cause = !cause && part->indices ? part->cause : cause;
    }
    int64_t *indices = NULL, offset = 0;
    if (cause && !(indices = lk_region_alloc(a->region, width_of(a, output), sizeof *indices)))
        return LK_NO_MEMORY;
    LK_EACH (input, layer->inputs, indices ? layer->input_count : 0) {
        const int64_t *part = last_axis(a, *input)->indices;
        for (int64_t i = 0; i < width_of(a, *input); i++)
            indices[offset + i] = offset + (part ? part[i] : i);
        offset += width_of(a, *input);
    }
    state(a, last_axis(a, output), indices, offset, cause);
    return LK_OK;
}

static lk_status analyze(order_analysis *a, lk_feature_order *order)
{
    const lk_model *model = a->model;
    int outputs = lk_model_output_count(model);
    a->layouts = lk_region_alloc(a->region, outputs, sizeof *a->layouts);
    a->axes = lk_region_alloc(a->region, outputs + 2 * model->parameter_count, sizeof *a->axes);
    order->permutations =
        lk_region_alloc(a->region, model->parameter_count, sizeof *order->permutations);
    if (!a->layouts || !a->axes || !order->permutations)
        return LK_NO_MEMORY;
    find_layouts(a);
    LK_EACH (layer, model->layers, model->layer_count)
        join_axes(a, layer);
    for (int f = 0; f < model->field_count; f++) {
        last_axis(a, f)->is_of_field = true;
        state_same_order(a, last_axis(a, f));
    }
    LK_EACH (layer, model->layers, model->layer_count)
        LK_TRY(state_layer(a, layer));
    LK_EACH (layer, model->layers, model->layer_count)
        if (joins_features(a, layer))
            LK_TRY(state_merge(a, layer));
    for (int p = 0; p < model->parameter_count; p++)
        for (int i = 0; i < 2; i++)
            order->permutations[p].indices[i] = parameter_axis(a, p, i)->indices;
    order->ambiguous = a->ambiguous;
    return LK_OK;
}

lk_status lk_model_find_feature_order(const lk_model *model, lk_region *region,
                                      lk_feature_order *order)
{
    lk_scoped_graph g = {0};
    lk_forward f = {.g = &g, .model = model};
    if (!lk_forward_run(&f, &(lk_batch){.rows = 1}))
        return g.status;
    return analyze(&(order_analysis){model, region, .outputs = f.outputs}, order);
}

lk_status lk_permute_parameter(const lk_permutation *permutation, lk_direction direction,
                               const lk_tensor *array)
{
    const int64_t *rows = permutation->indices[0], *columns = permutation->indices[1];
    if (!rows && !columns)
        return LK_OK;
    int64_t count = lk_shape_size(&array->shape), width = count / array->shape.dims[0];
    int64_t size = lk_dtypes[array->dtype].size;
    char *data = array->data, *before = lk_alloc(count, size);
    if (!before)
        return LK_NO_MEMORY;
    memcpy(before, data, count * size);
    for (int64_t ours = 0; ours < count; ours++) {
        int64_t row = ours / width, column = ours % width;
        int64_t theirs = (rows ? rows[row] : row) * width + (columns ? columns[column] : column);
        if (direction == LK_TO_PYTORCH)
            memcpy(data + theirs * size, before + ours * size, size);
        else
            memcpy(data + ours * size, before + theirs * size, size);
    }
    free(before);
    return LK_OK;
}

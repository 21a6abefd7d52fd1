#include "nn/model/layer.h"

#include <inttypes.h>
#include <string.h>

lk_value lk_span(lk_graph *g, const lk_model *model, void *buffer, int64_t offset, lk_shape shape)
{
    char *start = buffer ? (char *)buffer + offset * lk_dtypes[model->dtype].size : NULL;
    return lk_input(g, start, model->dtype, shape);
}

lk_value lk_parameter_value(lk_graph *g, const lk_model *model, const lk_train_buffers *memory,
                            const lk_parameter *p)
{
    char *all = memory->parameters;
    return lk_input(g, all ? all + p->offset * lk_dtypes[model->dtype].size : NULL, p->dtype,
                    p->shape);
}

bool *lk_forward_origins(lk_forward *t, lk_output_id signal)
{
    const lk_model *model = t->model;
    bool *origins = lk_graph_alloc(t->g, model->field_count + model->layer_count, sizeof *origins);
    if (origins && signal >= 0)
        lk_model_mark_origins(model, signal, origins);
    return origins;
}

lk_value lk_register_at(lk_graph *g, const lk_train_buffers *memory, size_t offset, lk_dtype dtype,
                        lk_shape shape)
{
    return lk_input(g, memory->registers ? (char *)memory->registers + offset : NULL, dtype, shape);
}

lk_value lk_per_channel(lk_graph *g, const lk_tree *options, const char *key, lk_value x)
{
    const lk_tree *list = lk_tree_get(options, key);
    if (list->kind == LK_TREE_SCALAR)
        return lk_like(g, x, lk_as_real(list));
    if (x->shape.rank < 2 || list->count != lk_dim(x, -1))
        return lk_graph_fail(g, "'%s' has %d values, but must have one for each channel of %s", key,
                             list->count, lk_example_text(x).text);
    double *values = lk_graph_alloc(g, list->count, sizeof *values), *next = values;
    if (!values)
        return LK_NONE;
    LK_EACH_CHILD (item, list)
        *next++ = lk_as_real(item);
    return lk_table(g, x->dtype, values, list->count);
}

lk_axes lk_read_axes(lk_graph *g, const lk_tree *list, lk_value x, int first)
{
    lk_axes axes = 0;
    int rank = x->shape.rank - first;
    for (int i = 0; i < (list->kind == LK_TREE_LIST ? list->count : 1); i++) {
        const char *text = lk_tree_at(list, i)->text;
        int64_t axis = 0;
        if (!lk_parse_integer(text, &axis) || axis < -rank || axis >= rank) {
            lk_graph_fail(g, "'%s' names axis %s, which %s does not have", list->key, text,
                          (first ? lk_example_text(x) : lk_shape_text(x->shape)).text);
            return 0;
        }
        axes |= LK_AXIS(first + (axis < 0 ? axis + rank : axis));
    }
    return axes;
}

lk_value lk_by_example(lk_forward *t, lk_output_id signal, lk_value x)
{
    lk_shape shape = LK_SHAPE(lk_model_copies(t->model, signal), t->rows, lk_example_size(x));
    return lk_permute(t->g, lk_reshape(t->g, x, shape), (int[]){1, 0, 2});
}

void lk_forward_blame(const lk_tree *options, const char *noun, const char *name)
{
    lk_set_message("%s '%s': %s", noun, name, lk_error_message());
    lk_tree_blame(options);
}

static lk_dtype exact_type(const lk_model *model, lk_dtype stored)
{
    bool fits = stored == model->dtype || lk_dtypes[stored].size < lk_dtypes[model->dtype].size;
    if (stored == LK_U64) /* whose upper half is negative as i64 */
        return LK_F64;
    return fits ? model->dtype : lk_dtypes[stored].compute_type;
}

static lk_value prepare_input(lk_forward *t, const lk_layer_type *type, lk_output_id signal)
{
    lk_graph *g = t->g;
    lk_value x = t->signals[signal];
    lk_shape shape = x->shape;
    if (shape.rank == type->axes)
        shape.dims[shape.rank++] = 1;
    if (shape.rank - 1 < type->axes)
        return lk_graph_fail(g, "%s needs an input of %d axes, channels last, not %s",
                             type->kind.name, type->axes, lk_example_text(x).text);
    lk_dtype dtype = type->exact ? exact_type(t->model, x->dtype) : t->model->dtype;
    return lk_fill(g, lk_cast(g, lk_reshape(g, x, shape), dtype), t->masks[signal], 0);
}

/* Makes a signal that a registered layer reads one floating-point node, from which all its readers
 * start. Otherwise each would cast it anew, and a derivative by it would miss the others. */
static void make_differentiable(lk_forward *t, lk_output_id signal)
{
    lk_value x = t->signals[signal];
    x = lk_exact_real(t->g, lk_cast(t->g, x, exact_type(t->model, x->dtype)));
    t->signals[signal] = lk_alias(t->g, x);
}

static bool *read_by_registered_layers(lk_forward *t)
{
    const lk_model *model = t->model;
    bool *read = lk_graph_alloc(t->g, model->field_count + model->layer_count, sizeof *read);
    LK_EACH (layer, model->layers, read ? model->layer_count : 0)
        LK_EACH (input, layer->inputs, layer->input_count)
            read[*input] |= layer->type->registered;
    return read;
}

static lk_value first_mask(const lk_call *c)
{
    for (int i = 1; i < c->input_count; i++)
        for (int j = 0; j < i; j++)
            if (c->masks[i] && c->masks[j] &&
                !lk_shape_equal(&c->masks[i]->shape, &c->masks[j]->shape))
                return NULL;
    return lk_joint_mask(c->g, c->masks, c->input_count);
}

static bool prepare_call(lk_call *c)
{
    const lk_forward *t = c->trace;
    const lk_layer *layer = c->layer;
    lk_value *inputs = lk_graph_alloc(c->g, layer->input_count, sizeof(lk_value));
    lk_value *masks = lk_graph_alloc(c->g, layer->input_count, sizeof(lk_value));
    if (t->model->complete)
        c->parameters = lk_graph_alloc(c->g, layer->parameter_count, sizeof(lk_value));
    c->copies = lk_model_copies(t->model, layer->inputs[0]);
    for (int i = 0; i < layer->input_count && c->g->status == LK_OK; i++) {
        inputs[i] = prepare_input(c->trace, layer->type, layer->inputs[i]);
        masks[i] = t->masks[layer->inputs[i]];
        int64_t copies = lk_model_copies(t->model, layer->inputs[i]);
        if (copies != c->copies && strcmp(layer->type->kind.name, "stack") != 0)
            lk_graph_fail(c->g,
                          "one input is a stack of %" PRId64 " and another of %" PRId64
                          "; unstack first",
                          c->copies, copies);
    }
    c->inputs = inputs;
    c->masks = masks;
    c->mask = c->g->status == LK_OK ? first_mask(c) : NULL;
    return c->g->status == LK_OK;
}

static void apply(lk_forward *t, lk_layer *layer, lk_output_id output)
{
    const lk_layer_type *type = layer->type;
    lk_call c = {.g = t->g,
                 .trace = t,
                 .layer = layer,
                 .options = layer->options,
                 .input_count = layer->input_count,
                 .training = t->training && !lk_get_flag(layer->options, "frozen")};
    if (!prepare_call(&c))
        return;
    lk_value x = c.inputs[0];
    t->signals[output] = type->build        ? type->build(&c, x)
                         : type->recomputed ? lk_recomputed(t->g, type->formula, x)
                                            : type->formula(t->g, x);
    t->masks[output] = c.mask;
    t->moves[output] = lk_layer_moves(&c);
    layer->copies = c.copies;
    if (!t->model->complete)
        lk_layer_check_sharing(&c);
    if (c.mask && lk_dim(c.mask, 1) != lk_dim(t->signals[output], 1))
        lk_graph_fail(
            t->g,
            "it turns the steps of the masked input %s into %s; give them an axis of channels",
            lk_example_text(x).text, lk_example_text(t->signals[output]).text);
}

bool lk_forward_run(lk_forward *t, const lk_batch *batch)
{
    lk_graph *g = t->g;
    lk_model *model = t->model;
    t->rows = batch->rows;
    t->signals = lk_graph_alloc(g, model->field_count + model->layer_count, sizeof(lk_value));
    t->masks = lk_graph_alloc(g, model->field_count + model->layer_count, sizeof(lk_value));
    t->moves = lk_graph_alloc(g, model->field_count + model->layer_count, sizeof(lk_moves));
    t->parameters = lk_graph_alloc(g, model->parameter_count, sizeof(lk_value));
    t->observations = lk_graph_alloc(g, model->parameter_count, sizeof(lk_value));
    const bool *differentiable = read_by_registered_layers(t);
    for (int f = 0; f < model->field_count && g->status == LK_OK; f++) {
        t->signals[f] = lk_input(g, batch->fields[f].data, batch->fields[f].dtype,
                                 lk_shape_batch(batch->rows, &model->fields[f].shape));
        if (differentiable[f])
            make_differentiable(t, f);
    }
    g->autocast = model->autocast;
    for (int i = 0; i < model->layer_count && g->status == LK_OK; i++) {
        lk_layer *layer = &model->layers[i];
        apply(t, layer, model->field_count + i);
        if (g->status == LK_OK && differentiable[model->field_count + i])
            make_differentiable(t, model->field_count + i);
        if (g->status == LK_INVALID)
            lk_forward_blame(layer->options, "layer", layer->name);
    }
    g->autocast = LK_F32; /* losses and metrics are not rounded */
    return g->status == LK_OK;
}

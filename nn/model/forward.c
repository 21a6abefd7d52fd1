#include "nn/model/forward.h"

#include "nn/model/augmentation.h"
#include "nn/model/layer.h"

#include <inttypes.h>

bool *lk_forward_origins(lk_forward *f, lk_output_id id)
{
    const lk_model *model = f->model;
    bool *origins = lk_graph_alloc(f->g, lk_model_output_count(model), sizeof *origins);
    if (origins && id >= 0)
        lk_model_mark_origins(model, id, origins);
    return origins;
}

void lk_forward_needs_only(lk_forward *f, lk_output_id id)
{
    bool *needed = lk_graph_alloc(f->g, lk_model_output_count(f->model), sizeof *needed);
    if (!needed)
        return;
    if (id >= 0)
        needed[id] = true;
    lk_model_mark_mask_sources(f->model, needed);
    lk_model_needs(f->model, needed);
    f->needed = needed;
}

lk_value lk_by_example(lk_forward *f, lk_output_id id, lk_value x)
{
    lk_shape shape = LK_SHAPE(lk_model_copies(f->model, id), f->rows, lk_example_size(x));
    return lk_permute(f->g, lk_reshape(f->g, x, shape), (int[]){1, 0, 2});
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

static lk_value prepare_input(lk_forward *f, const lk_layer_type *type, lk_output_id id)
{
    lk_graph *g = f->g;
    lk_value x = f->outputs[id];
    lk_shape shape = x->shape;
    if (shape.rank == type->axes)
        shape.dims[shape.rank++] = 1;
    if (shape.rank - 1 < type->axes)
        return lk_graph_fail(g, "%s needs an input of %d axes, channels last, not %s",
                             type->kind.name, type->axes, lk_example_text(x).text);
    lk_dtype dtype = type->exact ? exact_type(f->model, x->dtype) : f->model->dtype;
    return lk_fill(g, lk_cast(g, lk_reshape(g, x, shape), dtype), f->masks[id], 0);
}

/* Makes an output that a layer may differentiate by one floating-point node, from which all its
 * readers start. Otherwise each would cast it anew, and a derivative by it would miss the others.
 */
static void make_differentiable(lk_forward *f, lk_output_id id)
{
    lk_value x = f->outputs[id];
    x = lk_exact_real(f->g, lk_cast(f->g, x, exact_type(f->model, x->dtype)));
    f->outputs[id] = lk_alias(f->g, x);
}

static bool *find_differentiated(lk_forward *f)
{
    const lk_model *model = f->model;
    bool *read = lk_graph_alloc(f->g, lk_model_output_count(model), sizeof *read);
    LK_EACH (layer, model->layers, read ? model->layer_count : 0)
        for (int i = 0; i < layer->input_count; i++)
            read[layer->inputs[i]] |= layer->type->registered || (layer->type->differentiated &&
                                                                  layer->type->differentiated[i]);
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
    const lk_forward *f = c->forward;
    const lk_layer *layer = c->layer;
    lk_value *inputs = lk_graph_alloc(c->g, layer->input_count, sizeof(lk_value));
    lk_value *masks = lk_graph_alloc(c->g, layer->input_count, sizeof(lk_value));
    c->parameters = lk_graph_alloc(c->g, layer->parameter_count, sizeof(lk_value));
    c->copies = lk_model_copies(f->model, layer->inputs[0]);
    for (int i = 0; i < layer->input_count && c->g->status == LK_OK; i++) {
        inputs[i] = prepare_input(c->forward, layer->type, layer->inputs[i]);
        masks[i] = f->masks[layer->inputs[i]];
        int64_t copies = lk_model_copies(f->model, layer->inputs[i]);
        if (copies != c->copies && !layer->type->stacks)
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

static void apply(lk_forward *f, const lk_layer *layer, lk_output_id output)
{
    const lk_layer_type *type = layer->type;
    lk_call c = {.g = f->g,
                 .forward = f,
                 .layer = layer,
                 .options = layer->options,
                 .input_count = layer->input_count,
                 .training = f->training && !lk_get_flag(layer->options, "frozen")};
    if (!prepare_call(&c))
        return;
    lk_value x = c.inputs[0];
    f->outputs[output] = type->build        ? type->build(&c, x)
                         : type->recomputed ? lk_recomputed(f->g, type->formula, x)
                                            : type->formula(f->g, x);
    f->masks[output] = c.mask;
    f->moves[output] = lk_layer_moves(&c, f->outputs[output]);
    if (f->draft) {
        lk_layer_draft(&c)->copies = c.copies;
        lk_layer_check_sharing(&c);
    }
    if (c.mask && lk_dim(c.mask, 1) != lk_dim(f->outputs[output], 1))
        lk_graph_fail(
            f->g,
            "it turns the steps of the masked input %s into %s; give them an axis of channels",
            lk_example_text(x).text, lk_example_text(f->outputs[output]).text);
}

static void run_layer(lk_forward *f, const lk_layer *layer)
{
    lk_output_id output = lk_model_output_of(f->model, layer);
    f->outputs[output] = LK_NONE;
    if (!lk_model_runs(f->model, layer))
        return;
    apply(f, layer, output);
    if (f->g->status == LK_OK && f->differentiable[output])
        make_differentiable(f, output);
    if (f->g->status == LK_INVALID)
        lk_forward_blame(layer->options, "layer", layer->name);
}

void lk_forward_layers(lk_forward *f, const lk_layer *first, const lk_layer *end)
{
    for (const lk_layer *layer = first; layer < end && f->g->status == LK_OK;) {
        int span = lk_model_recomputed_layers(f->model, layer);
        if (f->before_layers)
            f->before_layers(f, layer);
        int first_node = f->g->count;
        for (int i = 0; i < lk_imax(span, 1) && layer < end && f->g->status == LK_OK; i++)
            run_layer(f, layer++);
        if (span)
            lk_graph_recompute(f->g, first_node);
    }
}

static void read_fields(lk_forward *f, const lk_batch *batch)
{
    lk_graph *g = f->g;
    const lk_field *fields = f->model->fields;
    for (int id = 0; id < f->model->field_count && g->status == LK_OK; id++) {
        lk_tensor given = batch->fields ? batch->fields[id] : (lk_tensor){0};
        int64_t rows = lk_shape_equal(&given.shape, &LK_ONE_FOR_ALL) ? 1 : batch->rows;
        lk_value x = lk_input(g, given.data, given.dtype, lk_shape_batch(rows, &fields[id].shape));
        f->outputs[id] = lk_expand(g, x, lk_shape_batch(batch->rows, &fields[id].shape));
        if (f->differentiable[id])
            make_differentiable(f, id);
    }
    for (int id = 0; id < f->model->field_count && g->status == LK_OK; id++)
        if (fields[id].lengths) {
            lk_value lengths = lk_cast(g, f->outputs[fields[id].lengths], LK_I64);
            lk_value steps = lk_index(g, LK_SHAPE(fields[id].shape.dims[0]));
            f->masks[id] =
                lk_real(f, lk_less(g, steps, lk_reshape(g, lengths, LK_SHAPE(batch->rows, 1))));
        }
}

bool lk_forward_begin(lk_forward *f, int64_t rows)
{
    lk_graph *g = f->g;
    const lk_model *model = f->model;
    f->rows = rows;
    f->outputs = lk_graph_alloc(g, lk_model_output_count(model), sizeof(lk_value));
    f->masks = lk_graph_alloc(g, lk_model_output_count(model), sizeof(lk_value));
    f->moves = lk_graph_alloc(g, lk_model_output_count(model), sizeof(lk_moves));
    f->parameters = lk_graph_alloc(g, model->parameter_count, sizeof(lk_value));
    f->observations = lk_graph_alloc(g, model->parameter_count, sizeof(lk_value));
    f->differentiable = find_differentiated(f);
    return g->status == LK_OK;
}

bool lk_forward_run(lk_forward *f, const lk_batch *batch)
{
    lk_graph *g = f->g;
    const lk_model *model = f->model;
    lk_forward_begin(f, batch->rows);
    read_fields(f, batch);
    g->autocast = model->autocast;
    lk_forward_layers(f, model->layers, model->layers + model->layer_count);
    g->autocast = LK_F32; /* losses and metrics are not rounded */
    return g->status == LK_OK;
}

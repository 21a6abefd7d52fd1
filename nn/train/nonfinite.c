/* Finds where a step's numbers stopped being finite. */
#include "nn/model/layer.h"
#include "nn/train/gradients.h"
#include "nn/train/graphs.h"

typedef struct recorder {
    lk_graph *g;
    double *nonfinite;
} recorder;

static void record(void *context, int index, lk_value x)
{
    const recorder *r = context;
    lk_graph *g = r->g;
    lk_value sum = lk_input(g, r->nonfinite + index, LK_F64, LK_SCALAR);
    lk_assign(g, sum, lk_add(g, sum, lk_cast(g, lk_nan_if_nonfinite(g, x), LK_F64)));
}

void lk_build_nonfinite_check(lk_graph *g, const lk_buffer_layout *layout,
                              const lk_train_buffers *buffers, const lk_batch *batch,
                              double *nonfinite)
{
    lk_forward f = lk_forward_over(g, layout, buffers, true);
    if (!lk_forward_run(&f, batch))
        return;
    int count = lk_model_output_count(f.model);
    for (lk_output_id id = 0; id < count; id++)
        record(&(recorder){g, nonfinite}, id,
               lk_fill(g, lk_real(&f, f.outputs[id]), f.masks[id], 0));
    lk_backward_pass(&f, buffers, lk_training_loss(&f, buffers, NULL), record, NULL,
                     &(recorder){g, nonfinite + count});
}

/* Follows such values back from a loss, and so skips those that a mask hides. */
static lk_output_id find_origin(const lk_model *model, const double *nonfinite, lk_output_id id)
{
    if (id < 0 || !isnan(nonfinite[id]))
        return -1;
    const lk_layer *layer = lk_model_layer(model, id);
    for (int i = 0; layer && i < layer->input_count; i++)
        if (isnan(nonfinite[layer->inputs[i]]))
            return find_origin(model, nonfinite, layer->inputs[i]);
    return id;
}

static lk_text name_layer(const char *where, const lk_layer *layer)
{
    return lk_text_format(", first in %s layer '%s' (%s)", where, layer->name,
                          layer->type->kind.name);
}

static lk_text name_output(const lk_model *model, lk_output_id id)
{
    return id >= model->field_count
               ? name_layer("the output of", &model->layers[id - model->field_count])
               : lk_text_format(", first in the data of field '%s'", model->fields[id].name);
}

/* A layer's output may be finite though its input is not, as that of tanh is. */
static lk_text name_gradient(const lk_model *model, const double *nonfinite, const lk_layer *layer)
{
    LK_EACH (input, layer->inputs, layer->input_count)
        if (isnan(nonfinite[*input]))
            return name_output(model, find_origin(model, nonfinite, *input));
    return name_layer("the gradient of", layer);
}

lk_text lk_model_first_nonfinite(const lk_model *model, const double *nonfinite,
                                 bool loss_is_finite)
{
    for (int i = 0; !loss_is_finite && i < model->loss_count; i++) {
        const lk_output_id operands[] = LK_NAN_OPERANDS(&model->losses[i]);
        for (int o = 0; o < LK_COUNT(operands); o++) {
            lk_output_id origin = find_origin(model, nonfinite, operands[o]);
            if (origin >= 0)
                return name_output(model, origin);
        }
    }
    const double *gradients = nonfinite + lk_model_output_count(model);
    for (int i = model->parameter_count - 1; loss_is_finite && i >= 0; i--)
        if (isnan(gradients[i]))
            return name_gradient(model, nonfinite, model->parameters[i].layer);
    return (lk_text){""};
}

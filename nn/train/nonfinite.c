/* Finds where a step's numbers stopped being finite. */
#include "nn/model/layer.h"

#include <stdio.h>

typedef struct finder {
    lk_forward trace;
    double *flaws;
} finder;

static void note(const finder *f, int index, lk_value x)
{
    lk_graph *g = f->trace.g;
    lk_value sum = lk_input(g, f->flaws + index, LK_F64, LK_SCALAR);
    lk_assign(g, sum, lk_add(g, sum, lk_cast(g, lk_nan_if_nonfinite(g, x), LK_F64)));
}

static void note_gradient(void *context, int parameter, lk_value gradient)
{
    const finder *f = context;
    const lk_model *model = f->trace.model;
    note(f, model->field_count + model->layer_count + parameter, gradient);
}

void lk_build_nonfinite_check(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                              const lk_batch *batch, double *flaws)
{
    finder f = {{.g = g, .model = model, .memory = memory, .training = true}, flaws};
    lk_forward *t = &f.trace;
    if (!lk_forward_run(t, batch))
        return;
    for (lk_output_id s = 0; s < model->field_count + model->layer_count; s++)
        note(&f, s, lk_fill(g, lk_real(t, t->signals[s]), t->masks[s], 0));
    lk_forward_backward(t, lk_forward_objective(t), note_gradient, &f);
}

/* Follows the flaw back from a loss, and so passes over those that a mask hides. */
static lk_output_id find_origin(const lk_model *model, const double *flaws, lk_output_id signal)
{
    if (signal < 0 || !isnan(flaws[signal]))
        return -1;
    const lk_layer *layer =
        signal < model->field_count ? NULL : &model->layers[signal - model->field_count];
    for (int i = 0; layer && i < layer->input_count; i++)
        if (isnan(flaws[layer->inputs[i]]))
            return find_origin(model, flaws, layer->inputs[i]);
    return signal;
}

static lk_text name_layer(const char *place, const lk_layer *layer)
{
    lk_text text;
    snprintf(text.text, sizeof text.text, ", first in %s layer '%s' (%s)", place, layer->name,
             layer->type->kind.name);
    return text;
}

lk_text lk_model_first_nonfinite(const lk_model *model, const double *flaws, bool loss_is_finite)
{
    lk_text text = {""};
    for (int i = 0; !loss_is_finite && i < model->loss_count; i++) {
        const lk_criterion *loss = &model->losses[i];
        const lk_output_id operands[] = {loss->input, loss->target, loss->sample_weight};
        for (int o = 0; o < LK_COUNT(operands); o++) {
            lk_output_id origin = find_origin(model, flaws, operands[o]);
            if (origin >= model->field_count)
                return name_layer("the output of", &model->layers[origin - model->field_count]);
            if (origin >= 0) {
                snprintf(text.text, sizeof text.text, ", first in the data of field '%s'",
                         model->fields[origin].name);
                return text;
            }
        }
    }
    const double *gradients = flaws + model->field_count + model->layer_count;
    for (int i = model->parameter_count - 1; loss_is_finite && i >= 0; i--)
        if (isnan(gradients[i]))
            return name_layer("the gradient of", model->parameters[i].layer);
    return text;
}

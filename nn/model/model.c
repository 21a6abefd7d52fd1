#include "nn/model/model.h"

#include "nn/model/layer.h"

void lk_model_needs(const lk_model *model, bool *needed)
{
    for (lk_output_id id = lk_model_output_count(model) - 1; id >= model->field_count; id--) {
        const lk_layer *layer = lk_model_layer(model, id);
        /* A layer in a rollout has the value of its last step, which takes all the others. */
        for (lk_output_id inner = id - 1; layer->type->rolls_out && inner >= layer->inputs[1];
             inner--)
            needed[id] |= needed[inner];
        LK_EACH (input, layer->inputs, needed[id] ? layer->input_count : 0)
            needed[*input] = true;
    }
    for (int f = 0; f < model->field_count; f++)
        if (needed[f] && model->fields[f].lengths)
            needed[model->fields[f].lengths] = true;
}

void lk_model_mark_origins(const lk_model *model, lk_output_id id, bool *origins)
{
    origins[id] = true;
    for (int i = id - model->field_count; i >= 0; i--) {
        const lk_layer *layer = &model->layers[i];
        int count = layer->type->masks ? 1 : layer->input_count;
        for (int input = 0; origins[model->field_count + i] && input < count; input++)
            origins[layer->inputs[input]] = true;
    }
}

void lk_mark_operands(const lk_criterion *criteria, int count, bool *needed)
{
    LK_EACH (m, criteria, count) {
        const lk_output_id operands[] = {m->input, m->target, m->mask, m->sample_weight};
        for (int o = 0; o < LK_COUNT(operands); o++)
            if (operands[o] >= 0)
                needed[operands[o]] = true;
    }
}

void lk_model_mark_criterion_inputs(const lk_model *model, bool *needed)
{
    lk_mark_operands(model->losses, model->loss_count, needed);
    lk_mark_operands(model->metrics, model->metric_count, needed);
}

void lk_model_mark_mask_sources(const lk_model *model, bool *needed)
{
    LK_EACH (loss, model->losses, model->loss_count) {
        lk_criterion without_input = *loss;
        without_input.input = -1;
        lk_mark_operands(&without_input, 1, needed);
    }
    LK_EACH (layer, model->layers, model->layer_count)
        LK_EACH (id, layer->inputs, layer->type->masks ? layer->input_count : 0)
            needed[*id] = true;
}

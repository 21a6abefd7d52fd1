#include "nn/doubts.h"

#include "nn/layer.h"

static bool measures_read(const lk_measure *measures, int count, lk_signal signal)
{
    LK_EACH (m, measures, count)
        if (m->input == signal || m->target == signal || m->mask == signal ||
            m->sample_weight == signal)
            return true;
    return false;
}

static bool is_read(const lk_model *model, lk_signal signal)
{
    LK_EACH (layer, model->layers, model->layer_count)
        LK_EACH (input, layer->inputs, layer->input_count)
            if (*input == signal)
                return true;
    return measures_read(model->losses, model->loss_count, signal) ||
           measures_read(model->metrics, model->metric_count, signal);
}

static bool reads_target_by_default(const lk_model *model)
{
    const lk_layer *first = model->layers;
    LK_EACH (loss, model->losses, model->loss_count)
        if (loss->target == 0 && first->inputs[0] == 0)
            return !lk_tree_get(first->options, "input") && !lk_tree_get(first->options, "inputs");
    return false;
}

static bool is_regressed(const lk_model *model, const lk_measure *metric)
{
    bool regressed = false;
    LK_EACH (loss, model->losses, model->loss_count)
        if (loss->target == metric->target) {
            if (!lk_loss_is_regression(loss))
                return false;
            regressed = true;
        }
    return regressed;
}

static bool ignores_init(const lk_model *model, const lk_layer *layer)
{
    LK_EACH (index, layer->parameters, layer->parameter_count)
        if (model->parameters[*index].layer == layer &&
            lk_parameter_takes_init(&model->parameters[*index]))
            return false;
    return lk_tree_get(layer->options, "init") && !layer->inherits_init;
}

void lk_model_tell_doubts(const lk_model *model, void (*notice)(void *context, const char *text),
                          void *context)
{
    for (lk_signal f = 0; f < model->field_count; f++) {
        const char *name = model->fields[f].name;
        if (!is_read(model, f) && reads_target_by_default(model))
            lk_tell(notice, context,
                    "nothing reads field '%s', while the first layer reads the target '%s', as "
                    "that is listed first; give the layer `input: %s`",
                    name, model->fields[0].name, name);
        else if (!is_read(model, f))
            lk_tell(notice, context,
                    "nothing reads field '%s'; name it as an `input` or a `target`, or remove it",
                    name);
    }
    LK_EACH (m, model->metrics, model->metric_count) {
        const lk_tree *threshold = lk_tree_get(m->options, "threshold");
        if (lk_as_real(threshold) != 0 && !m->independent)
            lk_tell(notice, context,
                    "metric '%s' chooses the largest of several logits, so its `threshold` does "
                    "nothing",
                    m->name);
        if (threshold && lk_as_real(threshold) == 0 && m->independent && is_regressed(model, m))
            lk_tell(notice, context,
                    "metric '%s' only asks whether the output is above 0 and the target above 0.5; "
                    "a regression is judged by mae, rmse or r2, and labels need a `threshold`",
                    m->name);
    }
    LK_EACH (layer, model->layers, model->layer_count)
        if (ignores_init(model, layer)) {
            lk_tell(notice, context,
                    "layer '%s' (%s) has no weight that its `init` applies to; xavier and he need "
                    "one of two or more axes",
                    layer->name, layer->type->kind.name);
            break; /* its copies would say the same */
        }
}

#include "nn/model/warnings.h"

#include "nn/model/layer.h"

static bool measures_read(const lk_criterion *measures, int count, lk_output_id signal)
{
    LK_EACH (m, measures, count)
        if (m->input == signal || m->target == signal || m->mask == signal ||
            m->sample_weight == signal)
            return true;
    return false;
}

static bool is_read(const lk_model *model, lk_output_id signal)
{
    LK_EACH (layer, model->layers, model->layer_count)
        LK_EACH (input, layer->inputs, layer->input_count)
            if (*input == signal)
                return true;
    return measures_read(model->losses, model->loss_count, signal) ||
           measures_read(model->metrics, model->metric_count, signal);
}

void lk_model_warn(const lk_model *model, void (*notice)(void *context, const char *text),
                   void *context)
{
    for (lk_output_id f = 0; f < model->field_count; f++)
        if (!is_read(model, f))
            lk_report_line(
                notice, context,
                "nothing reads field '%s'; name it as an `input` or a `target`, or remove it",
                model->fields[f].name);
}

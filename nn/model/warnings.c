#include "nn/model/warnings.h"

static bool criteria_read(const lk_criterion *criteria, int count, lk_output_id id)
{
    LK_EACH (m, criteria, count)
        if (m->input == id || m->target == id || m->mask == id || m->sample_weight == id)
            return true;
    return false;
}

static bool is_read(const lk_model *model, lk_output_id id)
{
    LK_EACH (layer, model->layers, model->layer_count)
        LK_EACH (input, layer->inputs, layer->input_count)
            if (*input == id)
                return true;
    return criteria_read(model->losses, model->loss_count, id) ||
           criteria_read(model->metrics, model->metric_count, id);
}

void lk_model_warn(const lk_model *model, void (*warn)(void *context, const char *text),
                   void *context)
{
    for (lk_output_id f = 0; f < model->field_count; f++)
        if (!is_read(model, f))
            lk_report_line(
                warn, context,
                "nothing reads field '%s'; name it as an `input` or a `target`, or remove it",
                model->fields[f].name);
}

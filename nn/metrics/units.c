#include "nn/metrics/units.h"

#include "nn/loss/loss.h"
#include "nn/model/layer.h"

#include <string.h>

/* `layer` may be NULL. */
static bool changes_units(const lk_layer *layer)
{
    return layer && layer->type->changes_units;
}

static bool undoes(const lk_model *model, const lk_layer *layer, const lk_layer *done)
{
    const char *inverse_of = layer->type->inverse_of;
    return inverse_of && done && strcmp(inverse_of, done->type->kind.name) == 0 &&
           (!layer->shared_key || &model->layers[layer->source] == done);
}

/* An input, and the target that has its units. */
typedef struct pair {
    lk_output_id input, target;
    bool found;
    const lk_layer *unmatched; /* a later change of units that the target cannot follow */
} pair;

/* From the first loss towards `id`, and no further than to the target `wanted`. */
static pair follow(const lk_model *model, lk_output_id id, lk_output_id wanted)
{
    const lk_criterion *loss = model->losses;
    const lk_layer *layer = lk_model_layer(model, id);
    if (id == loss->input)
        return (pair){id, loss->target, .found = true};
    if (!layer || !(layer->type->formula || layer->type->keeps_units || changes_units(layer)))
        return (pair){0};
    pair p = follow(model, layer->inputs[0], wanted);
    bool is_first = p.input == loss->input, is_next = p.input == layer->inputs[0];
    if (!p.found || p.unmatched)
        return p;
    lk_encoding encoding = lk_loss_type_of(loss)->input;
    if (is_first && encoding != LK_PLAIN_VALUES && layer->type->decodes == encoding)
        return (pair){id, p.target, .found = true};
    if (p.target == wanted)
        return p;
    const lk_layer *done = lk_model_layer(model, p.target);
    if (undoes(model, layer, done))
        return (pair){id, done->inputs[0], .found = true};
    if (changes_units(layer))
        p.unmatched = layer;
    else if (!is_first && is_next && layer->type->clips)
        p.input = id;
    return p;
}

/* Whether the output is the first loss's target, in those units or in earlier ones. */
static bool is_form_of_target(const lk_model *model, lk_output_id id)
{
    lk_output_id form = model->losses->target;
    while (form != id && changes_units(lk_model_layer(model, form)))
        form = lk_model_layer(model, form)->inputs[0];
    return form == id;
}

static lk_status lint_units(const lk_model *model, const lk_criterion *m, const pair *chosen)
{
    const lk_criterion *loss = model->losses;
    if (chosen->unmatched && !(m->names_input && m->names_target))
        return lk_tree_fail(m->options,
                            "metric '%s': layer '%s' (%s) gives the output other units than the "
                            "loss has; name the metric's `input` and `target`",
                            m->name, chosen->unmatched->name, chosen->unmatched->type->kind.name);
    lk_encoding encoding = lk_loss_type_of(loss)->input;
    if (!m->names_input && m->input == loss->input && encoding != LK_PLAIN_VALUES)
        return lk_tree_fail(m->options,
                            "metric '%s' would compare the %s of %s with the target; end the model "
                            "in %s, or name the metric's `input`",
                            m->name, encoding == LK_LOGITS ? "logits" : "log rates", loss->name,
                            encoding == LK_LOGITS ? "sigmoid or softmax" : "exp");
    pair p = follow(model, m->input, -1);
    if (p.found && !p.unmatched && p.target != m->target && is_form_of_target(model, m->target))
        return lk_tree_fail(m->options,
                            "metric '%s': its input '%s' has the units of '%s', not of its target "
                            "'%s'; change its `input` or its `target`",
                            m->name, lk_model_output_name(model, m->input),
                            lk_model_output_name(model, p.target),
                            lk_model_output_name(model, m->target));
    return LK_OK;
}

/* `layer` may be NULL. */
static bool keeps_meaning(const lk_layer *layer, const lk_criterion *loss)
{
    return layer && (layer->type->is_identity ||
                     (layer->type->clips && lk_loss_type_of(loss)->input == LK_PLAIN_VALUES));
}

lk_output_id lk_model_predicted_field(const lk_model *model)
{
    const lk_criterion *loss = model->losses;
    lk_output_id last = lk_model_output_count(model) - 1;
    while (last != loss->input && keeps_meaning(lk_model_layer(model, last), loss))
        last = *lk_model_layer(model, last)->inputs;
    pair p = follow(model, last, -1);
    bool is_log_rate = last == loss->input && lk_loss_type_of(loss)->input == LK_LOG_RATES;
    return p.found && p.input == last && p.target < model->field_count && !is_log_rate ? p.target
                                                                                       : -1;
}

lk_status lk_choose_units(const lk_model *model, lk_criterion *m)
{
    if (model->losses->target < 0 || m->target < 0)
        return LK_OK;
    lk_output_id end = m->names_input ? m->input : lk_model_output_count(model) - 1;
    pair p = follow(model, end, m->names_target ? m->target : -1);
    if (p.found && !m->names_input && (!m->names_target || p.target == m->target))
        m->input = p.input;
    if (p.found && !m->names_target && p.target != m->target) {
        m->target = p.target;
        lk_tree_get(m->options, "target")->text = lk_model_output_name(model, p.target);
    }
    return model->lint ? lint_units(model, m, &p) : LK_OK;
}

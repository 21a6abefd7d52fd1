#include "nn/builder/lint.h"

#include "nn/model/init.h"
#include "nn/model/layer.h"
#include "nn/optim/constraint.h"
#include "nn/optim/optimizer.h"

#include <string.h>

/* The first owner's key applies, which a layer that shares the parameter may repeat. */
static bool owner_agrees(const lk_parameter *p, const lk_tree *key)
{
    const lk_tree *theirs = lk_tree_get(p->layer->options, key->key);
    return theirs && lk_as_real(theirs) == lk_as_real(key) &&
           lk_get_is(theirs, "type", lk_get_string(key, "type"));
}

static bool is_trainable(const lk_parameter *p)
{
    return p->role == LK_TRAINED || p->role == LK_FIXED;
}

/* The keys that act on a layer's parameters. */
static const struct parameter_key {
    const char *name;
    const char *needs;
    bool (*takes)(const lk_parameter *p); /* NULL if any does */
    bool of_owner; /* it acts only on trainable parameters, and only in their first layer */
    bool decays;
} parameter_keys[] = {
    {"share", .needs = "parameters"},
    {"frozen", .needs = "parameters or random draws"},
    {"reinit", .needs = "parameters"},
    {"lr_scale", "trained parameters of its own", .of_owner = true},
    {"weight_decay",
     "a weight of its own with two or more axes, or the optimizer's `decay_vectors`",
     .of_owner = true, .decays = true},
    {"constraint", "a `weight` of its own with two or more axes", lk_parameter_takes_constraint,
     .of_owner = true},
    {"init", "a `weight` of its own, for xavier and he with two or more axes",
     lk_parameter_takes_init, .of_owner = true},
    {"weight_noise", "a `weight`", .takes = lk_is_weight},
};

static bool acts_on(const lk_model *model, const struct parameter_key *row, const lk_tree *key,
                    const lk_parameter *p)
{
    if (row->of_owner && !(is_trainable(p) && owner_agrees(p, key)))
        return false;
    if (row->decays)
        return lk_parameter_decays(model, p) || lk_as_real(key) == 0;
    return !row->takes || row->takes(p);
}

static bool acts_on_entry(const lk_model *model, const lk_layer_entry *entry,
                          const struct parameter_key *row, const lk_tree *key)
{
    LK_EACH (layer, model->layers + entry->first, entry->count) {
        /* A layer in a block that has the key itself overrides the block's on purpose. */
        const lk_tree *own = lk_tree_get(layer->options, key->key);
        if (layer->type->random && strcmp(key->key, "frozen") == 0)
            return true;
        LK_EACH (index, layer->parameters, layer->parameter_count)
            if (acts_on(model, row, own ? own : key, &model->parameters[*index]))
                return true;
    }
    return false;
}

static lk_status lint_thawing(const lk_model *model, const lk_layer_entry *entry,
                              const lk_tree *key)
{
    LK_EACH (layer, model->layers + entry->first, entry->count)
        LK_EACH (index, layer->parameters, layer->parameter_count) {
            const lk_layer *owner = model->parameters[*index].layer;
            if (owner < model->layers + entry->first && lk_get_flag(owner->options, "frozen"))
                return lk_tree_fail(key,
                                    "layer '%s': 'frozen: false' cannot train what it shares with "
                                    "the frozen layer '%s'; list the use that trains first",
                                    entry->name, owner->name);
        }
    return LK_OK;
}

static lk_status lint_key(const lk_model *model, const lk_layer_entry *entry, const lk_tree *key)
{
    bool is_set = true;
    /* A block may share another whatever its layers are, since a setting can replace those. */
    if (key->kind == LK_TREE_NULL || (entry->is_block && strcmp(key->key, "share") == 0))
        return LK_OK;
    if (strcmp(key->key, "frozen") == 0 || strcmp(key->key, "reinit") == 0)
        lk_parse_flag(key->text, &is_set);
    if (!is_set)
        return strcmp(key->key, "frozen") == 0 ? lint_thawing(model, entry, key) : LK_OK;
    LK_EACH (row, parameter_keys, LK_COUNT(parameter_keys))
        if (strcmp(row->name, key->key) == 0 && !acts_on_entry(model, entry, row, key))
            return lk_tree_fail(key, "layer '%s' (%s): '%s' has no effect, as that needs %s",
                                entry->name, lk_get_string(entry->options, "type"), key->key,
                                row->needs);
    return LK_OK;
}

static lk_status lint_keys(const lk_model *model)
{
    LK_EACH (entry, model->entries, model->entry_count) {
        const lk_tree *key = entry->options->first;
        for (int i = 0; i < entry->own_keys; i++, key = key->next)
            LK_TRY(lint_key(model, entry, key));
    }
    return LK_OK;
}

/* Each has a flag for each output. */
typedef struct roles {
    bool *trained; /* it has come through trained parameters */
    bool *inputs;  /* a loss's input takes values from it */
    bool *targets; /* a target, mask or weight that is data takes values from it */
    bool *read;    /* a loss or a metric depends on it */
} roles;

static void mark_targets(const lk_model *model, const lk_criterion *m, const roles *r)
{
    const lk_output_id operands[] = {m->target, m->mask, m->sample_weight};
    LK_EACH (operand, operands, LK_COUNT(operands))
        if (*operand >= 0 && !r->trained[*operand])
            lk_model_mark_origins(model, *operand, r->targets);
}

static void find_roles(const lk_model *model, const roles *r)
{
    LK_EACH (layer, model->layers, model->layer_count) {
        bool *trained = &r->trained[lk_model_output_of(model, layer)];
        LK_EACH (input, layer->inputs, layer->input_count)
            *trained |= r->trained[*input];
        LK_EACH (index, layer->parameters, layer->parameter_count)
            *trained |= is_trainable(&model->parameters[*index]);
    }
    LK_EACH (loss, model->losses, model->loss_count) {
        lk_model_mark_origins(model, loss->input, r->inputs);
        mark_targets(model, loss, r);
    }
    lk_model_mark_criterion_inputs(model, r->read);
    lk_model_needs(model, r->read);
}

/* An autoencoder reads its target too. It is told from a slip by having no other input. */
static lk_status lint_default_inputs(const lk_model *model, const roles *r)
{
    lk_output_id other = 0;
    while (other < model->field_count && (r->targets[other] || model->fields[other].is_implied ||
                                          (r->read[other] && !r->inputs[other])))
        other++;
    LK_EACH (entry, model->entries, other < model->field_count ? model->entry_count : 0) {
        lk_output_id input = entry->default_input;
        lk_output_id output = model->field_count + entry->first + entry->count - 1;
        if (input < 0 || !r->targets[input] || r->targets[output] || !r->inputs[output])
            continue;
        const char *name = lk_model_output_name(model, input);
        return lk_tree_fail(entry->options,
                            "layer '%s' names no input, so it would read '%s', which a loss takes "
                            "as its target, mask or weight; give it `input: %s`, or `input: %s` "
                            "if that is meant",
                            entry->name, name, model->fields[other].name, name);
    }
    return LK_OK;
}

lk_status lk_model_lint_batch(const lk_model *model, int64_t examples)
{
    const lk_layer *norm = model->vector_norm;
    if (!norm || examples > 1)
        return LK_OK;
    return lk_tree_fail(norm->options,
                        "layer '%s': batch_norm would see one value at a time, and give only its "
                        "bias; it needs a batch_size, a micro_batch_size and a training set of two "
                        "or more, unlike layer_norm",
                        norm->name);
}

lk_status lk_model_lint(const lk_model *model)
{
    LK_TRY(lint_keys(model));
    if (model->micro_batch_size)
        LK_TRY(lk_model_lint_batch(model, model->micro_batch_size));
    size_t count = lk_model_output_count(model);
    lk_scoped_region scratch = {0};
    bool *flags = lk_region_alloc(&scratch, 4 * count, sizeof *flags);
    if (!flags)
        return LK_NO_MEMORY;
    roles r = {flags, flags + count, flags + 2 * count, flags + 3 * count};
    find_roles(model, &r);
    return lint_default_inputs(model, &r);
}

static bool criteria_read(const lk_criterion *criteria, int count, lk_output_id id)
{
    LK_EACH (m, criteria, count)
        if (m->input == id || m->target == id || m->mask == id || m->sample_weight == id)
            return true;
    return false;
}

bool lk_model_reads(const lk_model *model, lk_output_id id)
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
        if (!lk_model_reads(model, f) && !model->fields[f].is_implied)
            lk_report_line(
                warn, context,
                "nothing reads field '%s'; name it as an `input` or a `target`, or remove it",
                model->fields[f].name);
}

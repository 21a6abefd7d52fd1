#include "nn/builder/criteria.h"

#include "nn/builder/extension.h"
#include "nn/builder/standardized_loss.h"
#include "nn/metrics/metric.h"
#include "nn/metrics/units.h"
#include "nn/model/names.h"

#include <string.h>

static lk_status find_operand(const lk_model *model, const lk_criterion *criterion,
                              const lk_tree *name, lk_output_id *id)
{
    if (lk_model_find_output(model, name ? name->text : NULL, id) == LK_OK)
        return LK_OK;
    return lk_tree_fail(name ? name : criterion->options, "%s: %s", criterion->name,
                        lk_error_message());
}

static lk_status find_operands(const lk_model *model, lk_criterion *criterion)
{
    const lk_tree *options = criterion->options;
    LK_TRY(find_operand(model, criterion, lk_tree_get(options, "input"), &criterion->input));
    const lk_tree *target = lk_tree_get(options, "target"), *mask = lk_tree_get(options, "mask"),
                  *weight = lk_tree_get(options, "sample_weight");
    double number = 0;
    criterion->target = criterion->mask = criterion->sample_weight = -1;
    if (mask)
        LK_TRY(find_operand(model, criterion, mask, &criterion->mask));
    if (weight)
        LK_TRY(find_operand(model, criterion, weight, &criterion->sample_weight));
    if (target && (target->quoted || !lk_parse_real(target->text, &number)))
        return find_operand(model, criterion, target, &criterion->target);
    return LK_OK;
}

static lk_status read_kind(lk_model *model, lk_tree *options, const lk_registry *registry,
                           lk_criterion *criterion)
{
    LK_TRY(lk_options_choose(&model->region, options, registry, &criterion->type));
    criterion->options = options;
    criterion->name = lk_get_string(options, lk_tree_get(options, "name") ? "name" : "type");
    criterion->log_key = criterion->name;
    criterion->ignores_nan = lk_get_flag(options, "ignore_nan");
    return LK_OK;
}

static lk_status read_loss(lk_model *model, lk_tree *options, lk_criterion *loss)
{
    LK_TRY(read_kind(model, options, &lk_losses, loss));
    LK_TRY(find_operands(model, loss));
    LK_TRY(lk_standardize_operands(model, loss));
    if (loss->ignores_nan && loss->target < 0 && model->lint)
        return lk_tree_fail(
            options, "%s: 'ignore_nan' has no effect without a field or a layer as its 'target'",
            loss->name);
    return LK_OK;
}

/* A loss without a name whose type has come before gets its position too. `keys` is a set. */
static lk_status name_loss(lk_model *model, lk_criterion *loss, lk_tree *keys)
{
    lk_region *region = &model->region;
    if (!lk_tree_get(loss->options, "name") && lk_tree_get(keys, loss->name))
        loss->name = lk_region_format(region, "%s_%d", loss->name, (int)(loss - model->losses));
    lk_tree *member = lk_tree_create(region, LK_TREE_SCALAR, "", keys);
    if (!member || !loss->name ||
        !(loss->log_key = lk_region_format(region, "loss/%s", loss->name)))
        return LK_NO_MEMORY;
    if (lk_tree_get(keys, loss->name))
        return lk_tree_fail(loss->options, "the name '%s' is taken; give this loss another 'name'",
                            loss->name);
    lk_tree_append(keys, loss->name, member);
    return LK_OK;
}

/* The output whose values these are, whatever their units. */
static lk_output_id source_of(const lk_model *model, lk_output_id id)
{
    const lk_layer *layer = lk_model_layer(model, id);
    bool passes_on = layer && (layer->type->changes_units || layer->type->keeps_units);
    return passes_on && layer->input_count == 1 ? source_of(model, layer->inputs[0]) : id;
}

static bool loss_ignores_nan(const lk_model *model, lk_output_id target)
{
    LK_EACH (loss, model->losses, model->loss_count)
        if (loss->ignores_nan && source_of(model, loss->target) == source_of(model, target))
            return true;
    return false;
}

/* A metric takes what it does not say from the first loss. A null says "none". One that looks at a
 * layer of its own choice, without a target, takes nothing. */
static lk_status read_metric(lk_model *model, lk_tree *options, lk_criterion *metric)
{
    static const char *const shared[] = {"input", "mask", "sample_weight", "target"};
    metric->names_input = lk_tree_entry(options, "input");
    metric->names_target = lk_tree_entry(options, "target");
    metric->names_threshold = lk_tree_get(options, "threshold");
    LK_TRY(read_kind(model, options, &lk_metrics, metric));
    bool has_target = lk_metric_type_of(metric)->compares != LK_NOTHING;
    int count = has_target ? LK_COUNT(shared) : metric->names_input ? 0 : LK_COUNT(shared) - 1;
    for (int i = 0; i < count; i++) {
        const lk_tree *theirs = lk_tree_get(model->losses[0].options, shared[i]);
        if (theirs && !lk_tree_entry(options, shared[i]))
            LK_TRY(lk_tree_append_copy(&model->region, options, theirs));
    }
    LK_TRY(find_operands(model, metric));
    lk_tree *threshold = lk_tree_get(options, "threshold");
    if (threshold && !metric->names_threshold && lk_model_probabilities(model, metric->input))
        threshold->text = "0.5";
    if (lk_metric_type_of(metric)->compares == LK_PREDICTED_QUANTITIES)
        LK_TRY(lk_choose_units(model, metric));
    if (!lk_tree_get(options, "ignore_nan"))
        metric->ignores_nan = loss_ignores_nan(model, metric->target);
    return LK_OK;
}

static lk_status check_logits(const lk_model *model, const lk_criterion *loss)
{
    const lk_layer *layer = lk_model_probabilities(model, loss->input);
    if (!layer || lk_loss_type_of(loss)->input != LK_LOGITS || !model->lint)
        return LK_OK;
    const char *type = layer->type->kind.name;
    return lk_tree_fail(loss->options, "%s takes logits, but layer '%s' ends in %s; remove the %s",
                        loss->name, layer->name, type, type);
}

static bool has_key(const lk_criterion *metric, const char *key)
{
    const char *suffix = lk_metric_type_of(metric)->suffix;
    size_t length = strlen(metric->name);
    return strncmp(key, metric->name, length) == 0 &&
           (!key[length] || (suffix && strcmp(key + length, suffix) == 0));
}

/* A metric's name is a key in the log, beside the keys that every line has. */
static lk_status check_metric_name(const lk_model *model, const lk_criterion *metric)
{
    static const char *const reserved[] = {"split", "step", "epoch", "loss", "seconds", "examples"};
    bool taken = false;
    LK_EACH (loss, model->losses, lk_model_loss_terms(model))
        taken |= strcmp(metric->name, loss->log_key) == 0;
    for (int i = 0; i < LK_COUNT(reserved); i++)
        taken |= strcmp(metric->name, reserved[i]) == 0;
    LK_EACH (other, model->metrics, model->metric_count) /* of two alike, the later is to blame */
        taken |= has_key(other, metric->name) && (other < metric || !has_key(metric, other->name));
    return taken ? lk_tree_fail(metric->options,
                                "the name '%s' is taken; give this metric another 'name'",
                                metric->name)
                 : LK_OK;
}

static lk_status find_classifiers(lk_model *model)
{
    int count = lk_model_output_count(model);
    bool *origins = lk_region_alloc(&model->region, count, sizeof *origins);
    if (!origins)
        return LK_NO_MEMORY;
    LK_EACH (loss, model->losses, model->loss_count) {
        lk_class_kind classes = lk_loss_type_of(loss)->classes;
        lk_model_mark_origins(model, loss->input, origins);
        bool reconstructs = loss->target >= 0 && origins[loss->target];
        loss->classifies = classes == LK_ONE_OF_MANY || (classes == LK_BINARY && !reconstructs);
        memset(origins, false, count * sizeof *origins);
    }
    lk_model_mark_origins(model, count - 1, origins);
    LK_EACH (loss, model->losses, model->loss_count) {
        if (!model->classifier && loss->classifies && loss->target >= 0)
            model->classifier = loss;
        if (!model->output_classifier && loss->classifies && origins[loss->input])
            model->output_classifier = loss;
    }
    LK_EACH (metric, model->metrics, model->metric_count) {
        metric->classifies = lk_metric_type_of(metric)->compares == LK_PREDICTED_CLASSES;
        if (!model->classifier && metric->classifies && metric->target >= 0)
            model->classifier = metric;
    }
    return LK_OK;
}

lk_status lk_model_read_criteria(lk_model *model, const lk_tree *job)
{
    const lk_tree *losses = lk_tree_get(job, "losses"), *metrics = lk_tree_get(job, "metrics");
    if (losses->count == 0)
        return lk_tree_fail(losses, "'losses' is empty");
    model->losses = lk_region_alloc(&model->region, losses->count, sizeof(lk_criterion));
    model->metrics =
        lk_region_alloc(&model->region, metrics ? metrics->count : 0, sizeof(lk_criterion));
    lk_tree *keys = lk_tree_create(&model->region, LK_TREE_MAP, "", losses);
    if (!model->losses || !model->metrics || !keys)
        return LK_NO_MEMORY;
    LK_EACH_CHILD (options, losses)
        LK_TRY(read_loss(model, options, &model->losses[model->loss_count++]));
    LK_EACH (loss, model->losses, model->loss_count)
        LK_TRY(name_loss(model, loss, keys));
    LK_EACH_CHILD (options, metrics)
        LK_TRY(read_metric(model, options, &model->metrics[model->metric_count++]));
    for (int i = 0; i < model->loss_count; i++)
        LK_TRY(check_logits(model, &model->losses[i]));
    for (int i = 0; i < model->metric_count; i++)
        LK_TRY(check_metric_name(model, &model->metrics[i]));
    return find_classifiers(model);
}

#include "tools/catalogs.h"

#include "io/job/settings.h"
#include "nn/builder/extension.h"
#include "nn/metrics/metric.h"
#include "nn/model/init.h"
#include "nn/model/noise.h"
#include "nn/optim/constraint.h"
#include "nn/optim/optimizer.h"
#include "nn/optim/schedule.h"

#include <stdio.h>

static lk_text sentence(const char *help, const char *rest)
{
    lk_text said;
    snprintf(said.text, sizeof said.text, "%s%s%s", help ? help : "",
             !help   ? ""
             : *rest ? ". "
                     : ".",
             rest);
    return said;
}

static lk_text no_text(const lk_registry_entry *kind)
{
    (void)kind;
    return sentence(NULL, "");
}

lk_text layer_text(const lk_registry_entry *kind)
{
    const lk_layer_type *type = (const lk_layer_type *)kind;
    char inputs[64] = "";
    if (type->optional_inputs)
        snprintf(inputs, sizeof inputs, "Up to %d inputs.", 1 + type->optional_inputs);
    else if (type->inputs)
        snprintf(inputs, sizeof inputs, "Two %sinputs.",
                 type->inputs == LK_MANY_INPUTS ? "or more " : "");
    return sentence(type->help, inputs);
}

static lk_text loss_text(const lk_registry_entry *kind)
{
    return sentence(((const lk_loss_type *)kind)->help, "");
}

static lk_text metric_text(const lk_registry_entry *kind)
{
    const lk_metric_type *type = (const lk_metric_type *)kind;
    char rest[128] = "";
    if (type->column)
        snprintf(rest, sizeof rest, "%s is better.%s%s%s", type->minimised ? "Lower" : "Higher",
                 type->suffix ? " Also gives `<name>" : "", type->suffix ? type->suffix : "",
                 type->suffix ? "`." : "");
    return sentence(type->help, rest);
}

const placed_catalog placed_catalogs[] = {
    {"Inits", "layer.init", &lk_inits, no_text},
    {"Constraints", "layer.constraint", &lk_constraints, no_text},
    {"Weight noise", "layer.weight_noise", &lk_weight_noises, no_text},
    {"Losses", "losses", &lk_losses, loss_text},
    {"Metrics", "metrics", &lk_metrics, metric_text},
    {"Optimizers", "train.optimizer", &lk_optimizers, no_text},
    {"Schedules", "train.schedule", &lk_schedules, no_text},
    {0},
};

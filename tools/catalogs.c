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

static description sentence(const char *help, const char *rest)
{
    description said = {.math = "", .shapes = ""};
    snprintf(said.text, sizeof said.text, "%s%s%s", help ? help : "",
             !help   ? ""
             : *rest ? ". "
                     : ".",
             rest);
    return said;
}

static description defined(description said, const char *math, const char *shapes)
{
    said.math = math ? math : "";
    said.shapes = shapes ? shapes : "";
    return said;
}

static description no_text(const lk_registry_entry *kind)
{
    (void)kind;
    return sentence(NULL, "");
}

description layer_text(const lk_registry_entry *kind)
{
    const lk_layer_type *type = (const lk_layer_type *)kind;
    char inputs[64] = "";
    if (type->optional_inputs)
        snprintf(inputs, sizeof inputs, "Up to %d inputs.", 1 + type->optional_inputs);
    else if (type->inputs)
        snprintf(inputs, sizeof inputs, "Two %sinputs.",
                 type->inputs == LK_MANY_INPUTS ? "or more " : "");
    return defined(sentence(type->help, inputs), type->math, type->shapes);
}

static description loss_text(const lk_registry_entry *kind)
{
    const lk_loss_type *type = (const lk_loss_type *)kind;
    const char *mean = type->per_example ? "The mean over the examples."
                       : type->per_row   ? "The mean over the rows."
                                         : "The mean over the outputs.";
    return defined(sentence(type->help, mean), type->math, type->shapes);
}

static description metric_text(const lk_registry_entry *kind)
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
    {"Inits", "layer.init", &lk_inits, no_text, NULL},
    {"Constraints", "layer.constraint", &lk_constraints, no_text, NULL},
    {"Weight noise", "layer.weight_noise", &lk_weight_noises, no_text, NULL},
    {"Losses", "losses", &lk_losses, loss_text,
     "In a formula, `y` is the input and `t` the target, which has the input's shape unless shapes "
     "are given. A row is the last axis of the input, and `sum` runs along it. Each score is "
     "multiplied by `sample_weight` and `output_weights`. Masked outputs and rows are left out of "
     "the mean."},
    {"Metrics", "metrics", &lk_metrics, metric_text, NULL},
    {"Optimizers", "train.optimizer", &lk_optimizers, no_text, NULL},
    {"Schedules", "train.schedule", &lk_schedules, no_text, NULL},
    {0},
};

#include "nn/optim/schedule.h"

typedef struct lk_schedule_type {
    lk_registry_entry kind;
    double (*left)(double progress); /* of the way down, if it has an end */
} schedule_type;

static double linear(double progress)
{
    return 1 - progress;
}

static double cosine(double progress)
{
    return (1 + cos(M_PI * progress)) / 2;
}

double lk_model_rate(const lk_model *model, int64_t done, int64_t total)
{
    const lk_tree *options = lk_tree_get(model->train, "schedule");
    double rate = lk_get_real(lk_tree_get(model->train, "optimizer"), "lr");
    int64_t warmup = lk_get_integer(options, "warmup_steps"),
            every = lk_get_integer(options, "every");
    if (done < warmup)
        return rate * ((double)(done + 1) / (double)warmup);
    if (every)
        return rate * pow(lk_get_real(options, "factor"), floor((double)done / (double)every));
    if (!model->schedule->left)
        return rate;
    double length = fmax(lk_get_real_or(options, "steps", (double)total) - (double)warmup, 1);
    double final = lk_get_real(options, "final");
    return rate *
           (final + (1 - final) * model->schedule->left(fmin((double)(done - warmup) / length, 1)));
}

bool lk_model_rate_follows_length(const lk_model *model)
{
    return model->schedule->left && !lk_tree_get(lk_tree_get(model->train, "schedule"), "steps");
}

static const lk_option decay_options[] = {
    {"final", LK_REAL, .fallback = "0", .help = "fraction of the rate that is left at the end"},
    {"steps", LK_INTEGER, .min = 1, .max = 0x1p53,
     .help = "after which it ends; by default the run's length"},
    {0},
};

static const lk_option step_options[] = {
    {"every", LK_INTEGER, .required = true, .min = 1, .max = 0x1p53,
     .help = "steps between two drops"},
    {"factor", LK_REAL, .fallback = "0.1", .help = "of one drop"},
    {0},
};

static const schedule_type types[] = {
    {{"constant", NULL}, NULL},
    {{"linear", decay_options}, linear},
    {{"cosine", decay_options}, cosine},
    {{"step", step_options}, NULL},
    {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_TEXT, .fallback = "constant", .help = "which schedule"},
    {"warmup_steps", LK_INTEGER, .fallback = "0", .help = "over which the rate first rises"},
    {0},
};

const lk_registry lk_schedules = {"schedule", types, sizeof *types, common_options, NULL};

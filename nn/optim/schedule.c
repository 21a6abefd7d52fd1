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

static double rate_after(const lk_model *model, int64_t drops)
{
    const lk_tree *options = lk_tree_get(model->train, "schedule");
    double rate = lk_get_real(lk_tree_get(model->train, "optimizer"), "lr");
    double lowered = rate * pow(lk_get_real(options, "factor"), (double)drops);
    return fmin(rate, fmax(lowered, lk_get_real(options, "min_lr")));
}

void lk_plateau_observe(const lk_model *model, lk_plateau *p, int64_t done, double score,
                        bool is_minimised)
{
    const lk_tree *options = lk_tree_get(model->train, "schedule");
    if (done < lk_get_integer(options, "warmup_steps"))
        return;
    p->best = p->scores++ ? p->best : NAN;
    double margin = lk_get_real(options, "threshold") *
                    (lk_get_is(options, "threshold_mode", "rel") ? fabs(p->best) : 1);
    bool improves = !isfinite(p->best) ? isfinite(score)
                    : is_minimised     ? score < p->best - margin
                                       : score > p->best + margin;
    p->best = improves ? score : p->best;
    p->stale = improves || p->cooldown > 0 ? 0 : p->stale + 1;
    p->cooldown -= p->cooldown > 0;
    if (p->stale <= lk_get_integer(options, "patience"))
        return;
    p->drops +=
        rate_after(model, p->drops) - rate_after(model, p->drops + 1) > lk_get_real(options, "eps");
    p->cooldown = lk_get_integer(options, "cooldown");
    p->stale = 0;
}

double lk_model_rate(const lk_model *model, const lk_plateau *plateau, int64_t done, int64_t total)
{
    const lk_tree *options = lk_tree_get(model->train, "schedule");
    double rate = rate_after(model, plateau->drops);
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

static const lk_option plateau_options[] = {
    {"metric", LK_TEXT, .fallback = "loss", .help = "the validation score that must improve"},
    {"patience", LK_INTEGER, .fallback = "10",
     .help = "validations in a row that may fail to improve it; the next lowers the rate"},
    {"factor", LK_REAL, .fallback = "0.1", .above_min = true, .max = 1, .below_max = true,
     .help = "of one drop"},
    {"threshold", LK_REAL, .fallback = "1e-4", .help = "by which a score must beat the best"},
    {"threshold_mode", LK_TEXT, .fallback = "rel", .choices = LK_CHOICES("rel", "abs"),
     .help = "whether that is a fraction of the best score"},
    {"cooldown", LK_INTEGER, .fallback = "0", .help = "validations after a drop that do not count"},
    {"min_lr", LK_REAL, .fallback = "0", .help = "below which the rate does not drop"},
    {"eps", LK_REAL, .fallback = "1e-8", .help = "a smaller drop is not made"},
    {0},
};

static const schedule_type types[] = {
    {{"constant", NULL}, NULL},           {{"linear", decay_options}, linear},
    {{"cosine", decay_options}, cosine},  {{"step", step_options}, NULL},
    {{"plateau", plateau_options}, NULL}, {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_TEXT, .fallback = "constant", .help = "which schedule"},
    {"warmup_steps", LK_INTEGER, .fallback = "0", .help = "over which the rate first rises"},
    {0},
};

const lk_registry lk_schedules = {"schedule", types, sizeof *types, common_options, NULL};

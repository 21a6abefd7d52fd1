#include "nn/model/init.h"

#include "core/base/random.h"

#include <string.h>

typedef struct distribution {
    double centre, bound, deviation;
} distribution;

/* A norm's weight takes only an `init` that was meant for it and that needs no fans. */
bool lk_parameter_takes_init(const lk_parameter *p)
{
    const char *type = lk_get_string(lk_tree_get(p->layer->options, "init"), "type");
    bool by_fans = strncmp(type, "xavier", 6) == 0 || strncmp(type, "he", 2) == 0;
    return *type && lk_is_weight(p) &&
           (p->init.fan_in > 0 || !(p->layer->inherits_init || by_fans));
}

static distribution distribution_of(const lk_parameter *p)
{
    const lk_tree *init = lk_tree_get(p->layer->options, "init");
    double fan_in = (double)p->init.fan_in, fans = fan_in + (double)p->init.fan_out;
    if (init && p->kind == LK_BIAS)
        return (distribution){0};
    if (!lk_parameter_takes_init(p))
        return (distribution){p->init.constant, p->init.bound, p->init.deviation};
    if (lk_get_is(init, "type", "xavier_uniform"))
        return (distribution){.bound = sqrt(6 / fans)};
    if (lk_get_is(init, "type", "xavier_normal"))
        return (distribution){.deviation = sqrt(2 / fans)};
    if (lk_get_is(init, "type", "he_uniform"))
        return (distribution){.bound = sqrt(6 / fan_in)};
    if (lk_get_is(init, "type", "he_normal"))
        return (distribution){.deviation = sqrt(2 / fan_in)};
    double low = lk_get_real(init, "low"), high = lk_get_real(init, "high");
    return (distribution){(low + high) / 2, (high - low) / 2, lk_get_real(init, "std")};
}

lk_value lk_initial_value(lk_graph *g, const lk_model *model, const lk_parameter *p)
{
    distribution d = distribution_of(p);
    lk_value key = lk_integer(g, (int64_t)lk_random_key(model->seed, p->name)),
             index = lk_index(g, p->shape);
    lk_value stream = lk_integer(g, -1);
    if (d.deviation != 0)
        return lk_scale(g, lk_normal(g, LK_F64, key, stream, index), d.deviation);
    if (d.bound != 0)
        return lk_add_scalar(g, lk_scale(g, lk_uniform(g, LK_F64, key, stream, index), 2 * d.bound),
                             d.centre - d.bound);
    return lk_constant(g, LK_F64, d.centre);
}

static const lk_option normal_options[] = {
    {"std", LK_REAL, .required = true, .help = "the standard deviation"},
    {0},
};

static const lk_option uniform_options[] = {
    {"low", LK_REAL, .required = true, .min = -INFINITY, .help = "the lower bound"},
    {"high", LK_REAL, .required = true, .min = -INFINITY, .help = "the upper bound"},
    {0},
};

static const lk_registry_entry kinds[] = {
    {"xavier_uniform", NULL},
    {"xavier_normal", NULL},
    {"he_uniform", NULL},
    {"he_normal", NULL},
    {"zeros", NULL},
    {"normal", normal_options},
    {"uniform", uniform_options},
    {0},
};

const lk_registry lk_inits = {"init", kinds, sizeof *kinds, lk_type_option, NULL};

#include "nn/model/init.h"

#include "core/base/random.h"

typedef struct distribution {
    double centre, bound, deviation;
} distribution;

typedef struct init_type {
    lk_registry_entry kind;
    double gain; /* the variance is this over the fan; 0 if the options give the distribution */
    bool with_fan_out; /* the fan is fan_in + fan_out, and not fan_in */
    bool normal;
    double value;
} init_type;

static const init_type *type_of(const lk_tree *init)
{
    return (const init_type *)lk_registry_find(&lk_inits, lk_get_string(init, "type"), NULL);
}

lk_status lk_init_check(lk_region *region, lk_tree *init, const char *owner)
{
    const void *type = NULL;
    LK_TRY(lk_options_choose(region, init, &lk_inits, &type));
    if (lk_get_real(init, "low") > lk_get_real(init, "high"))
        return lk_tree_fail(init, "layer '%s': 'low' is above 'high'", owner);
    return LK_OK;
}

bool lk_init_needs_fans(const lk_tree *init)
{
    return type_of(init)->gain > 0;
}

/* A norm's weight takes only an `init` that was meant for it and that needs no fans. */
bool lk_parameter_takes_init(const lk_parameter *p)
{
    const lk_tree *init = lk_tree_get(p->layer->options, "init");
    return init && !p->init.own && lk_is_weight(p) &&
           (p->init.fan_in > 0 || !(p->layer->inherits_init || lk_init_needs_fans(init)));
}

static distribution distribution_of(const lk_parameter *p)
{
    const lk_tree *init = p->init.own ? p->init.own : lk_tree_get(p->layer->options, "init");
    if (!p->init.own && init && p->kind == LK_BIAS)
        return (distribution){0};
    if (!p->init.own && !lk_parameter_takes_init(p))
        return (distribution){p->init.constant, p->init.bound, p->init.deviation};
    const init_type *type = type_of(init);
    double fan = (double)p->init.fan_in + (type->with_fan_out ? (double)p->init.fan_out : 0);
    if (type->normal)
        return (distribution){.deviation = sqrt(type->gain / fan)};
    if (type->gain > 0)
        return (distribution){.bound = sqrt(3 * type->gain / fan)};
    double value = lk_get_real_or(init, "value", type->value);
    double low = lk_get_real(init, "low"), high = lk_get_real(init, "high");
    return (distribution){value + (low + high) / 2, (high - low) / 2, lk_get_real(init, "std")};
}

lk_value lk_initial_value(lk_graph *g, const lk_model *model, const lk_parameter *p, lk_value index)
{
    distribution d = distribution_of(p);
    lk_value key = lk_integer(g, (int64_t)lk_random_key(model->seed, p->name));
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

static const lk_option constant_options[] = {
    {"value", LK_REAL, .required = true, .min = -INFINITY, .help = "of every element"},
    {0},
};

static const init_type types[] = {
    {{"xavier_uniform", NULL}, .gain = 2, .with_fan_out = true},
    {{"xavier_normal", NULL}, .gain = 2, .with_fan_out = true, .normal = true},
    {{"he_uniform", NULL}, .gain = 2},
    {{"he_normal", NULL}, .gain = 2, .normal = true},
    {.kind = {"zeros", NULL}},
    {{"ones", NULL}, .value = 1},
    {.kind = {"constant", constant_options}},
    {.kind = {"normal", normal_options}},
    {.kind = {"uniform", uniform_options}},
    {.kind = {0}},
};

const lk_registry lk_inits = {"init", types, sizeof *types, lk_type_option, NULL};

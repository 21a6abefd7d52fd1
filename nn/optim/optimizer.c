/* The optimizers, with the formulas and the option names of torch.optim. */
#include "nn/optim/optimizer.h"

#include "nn/model/forward.h"
#include "nn/optim/lbfgs.h"

#include <string.h>

/* State with the weight's shape, which starts at zero. */
static lk_value moment(lk_update *u, const char *name)
{
    const lk_model *model = u->model;
    int index = 0;
    while (index < model->moment_count && strcmp(model->moments[index], name) != 0)
        index++;
    if (index == LK_MAX_MOMENTS)
        return lk_graph_fail(u->g, "it has more than %d moments", LK_MAX_MOMENTS);
    if (index == model->moment_count)
        u->draft->moments[u->draft->moment_count++] = name;
    return lk_input(u->g, u->moments[index], model->dtype, u->weight->shape);
}

lk_value lk_keep(lk_update *u, lk_value state, lk_value next)
{
    next = lk_select(u->g, u->allowed, next, state);
    lk_assign(u->g, state, next);
    return next;
}

void lk_optimizer_find_moments(lk_graph *g, lk_model *model)
{
    const lk_optimizer_type *type = model->optimizer;
    lk_update u = {g, model, model, .options = lk_tree_get(model->train, "optimizer")};
    u.weight = u.gradient = lk_input(g, NULL, model->dtype, LK_SHAPE(1));
    u.rate = u.count = lk_input(g, NULL, LK_F64, LK_SCALAR);
    u.allowed = lk_input(g, NULL, model->dtype, LK_SCALAR);
    if (type->direction)
        u.direction = type->direction(&u);
    type->next_weight(&u);
    if (g->status == LK_INVALID)
        lk_forward_blame(u.options, "optimizer", type->kind.name);
}

/* Scalars are worked out once, in f64, and only then meet the parameters. */
static lk_value times(lk_update *u, lk_value x, lk_value scalar)
{
    return lk_mul(u->g, x, lk_cast(u->g, scalar, x->dtype));
}

static lk_value decayed_gradient(lk_update *u)
{
    return u->decay == 0 ? u->gradient
                         : lk_add(u->g, u->gradient, lk_scale(u->g, u->weight, u->decay));
}

static lk_value moving_average(lk_update *u, const char *name, lk_value x, double beta)
{
    lk_value old = moment(u, name);
    return lk_keep(u, old, lk_add(u->g, lk_scale(u->g, old, beta), lk_scale(u->g, x, 1 - beta)));
}

static lk_value sgd(lk_update *u)
{
    lk_graph *g = u->g;
    double momentum = lk_get_real(u->options, "momentum"),
           dampening = lk_get_real(u->options, "dampening");
    bool nesterov = lk_get_flag(u->options, "nesterov");
    if (nesterov && (momentum == 0 || dampening != 0))
        return lk_graph_fail(g, "'nesterov' needs a momentum and no dampening");
    lk_value step = decayed_gradient(u);
    if (momentum != 0) {
        lk_value old = moment(u, "momentum_buffer"), fresh = step, one = lk_like(g, u->count, 1);
        if (dampening != 0) /* the first gradient goes in whole */
            fresh = times(
                u, step,
                lk_select(g, lk_equal(g, u->count, one), one, lk_add_scalar(g, one, -dampening)));
        lk_value velocity = lk_keep(u, old, lk_add(g, lk_scale(g, old, momentum), fresh));
        step = nesterov ? lk_add(g, step, lk_scale(g, velocity, momentum)) : velocity;
    }
    return lk_sub(g, u->weight, times(u, step, u->rate));
}

/* 1 - beta^count */
static lk_value bias_correction(lk_update *u, double beta)
{
    return lk_neg(u->g, lk_expm1(u->g, lk_scale(u->g, u->count, log(beta))));
}

static lk_value adam_step(lk_update *u, lk_value gradient, lk_value rate)
{
    lk_graph *g = u->g;
    const lk_tree *betas = lk_tree_get(u->options, "betas");
    if (betas && betas->count != 2)
        return lk_graph_fail(g, "'betas' must be a list of two numbers");
    double beta1 = betas ? lk_as_real(betas->first) : 0.9,
           beta2 = betas ? lk_as_real(betas->last) : 0.999;
    lk_value root = lk_sqrt(g, bias_correction(u, beta2));
    lk_value size = lk_div(g, lk_mul(g, rate, root), bias_correction(u, beta1));
    lk_value eps = lk_cast(g, lk_scale(g, root, lk_get_real(u->options, "eps")), gradient->dtype);
    size = lk_cast(g, size, gradient->dtype);

    lk_value mean = moving_average(u, "exp_avg", gradient, beta1);
    lk_value power = moving_average(u, "exp_avg_sq", lk_square(g, gradient), beta2);
    if (lk_get_flag(u->options, "amsgrad")) {
        lk_value peak = moment(u, "max_exp_avg_sq");
        power = lk_keep(u, peak, lk_max(g, peak, power));
    }
    return lk_div(g, lk_mul(g, mean, size), lk_add(g, lk_sqrt(g, power), eps));
}

static lk_value adam(lk_update *u)
{
    return lk_sub(u->g, u->weight, adam_step(u, decayed_gradient(u), u->rate));
}

static lk_value adamw(lk_update *u)
{
    lk_graph *g = u->g;
    lk_value kept = times(u, u->weight, lk_add_scalar(g, lk_scale(g, u->rate, -u->decay), 1));
    return lk_sub(g, kept, adam_step(u, u->gradient, u->rate));
}

static lk_value with_momentum(lk_update *u, lk_value step)
{
    double momentum = lk_get_real(u->options, "momentum");
    if (momentum == 0)
        return step;
    lk_value old = moment(u, "momentum_buffer");
    return lk_keep(u, old, lk_add(u->g, lk_scale(u->g, old, momentum), step));
}

static lk_value over_root(lk_update *u, lk_value x, lk_value power)
{
    return lk_div(u->g, x,
                  lk_add_scalar(u->g, lk_sqrt(u->g, power), lk_get_real(u->options, "eps")));
}

static lk_value rmsprop(lk_update *u)
{
    lk_graph *g = u->g;
    double alpha = lk_get_real(u->options, "alpha");
    lk_value gradient = decayed_gradient(u);
    lk_value power = moving_average(u, "square_avg", lk_square(g, gradient), alpha);
    if (lk_get_flag(u->options, "centered")) { /* rounding must not take the variance below 0 */
        lk_value mean = moving_average(u, "grad_avg", gradient, alpha);
        power = lk_max(g, lk_sub(g, power, lk_square(g, mean)), lk_like(g, power, 0));
    }
    return lk_sub(g, u->weight, times(u, with_momentum(u, over_root(u, gradient, power)), u->rate));
}

static lk_value adagrad(lk_update *u)
{
    lk_graph *g = u->g;
    lk_value slowing =
        lk_scale(g, lk_add_scalar(g, u->count, -1), lk_get_real(u->options, "lr_decay"));
    lk_value rate = lk_div(g, u->rate, lk_add_scalar(g, slowing, 1));
    lk_value gradient = decayed_gradient(u), old = moment(u, "sum");
    lk_value power = lk_add_scalar(g, lk_keep(u, old, lk_add(g, old, lk_square(g, gradient))),
                                   lk_get_real(u->options, "initial_accumulator_value"));
    return lk_sub(g, u->weight, times(u, over_root(u, gradient, power), rate));
}

/* The direction, made `trust` times as long as the weight; unchanged for a vector, or if either is
 * 0. */
static lk_value trusted(lk_update *u, double trust)
{
    lk_graph *g = u->g;
    lk_value size = u->weight_norm, length = u->direction_norm;
    if (!size)
        return u->direction;
    lk_value ratio = lk_scale(g, lk_div(g, size, length), trust);
    return times(
        u, u->direction,
        lk_select(g, lk_positive(g, lk_min(g, size, length)), ratio, lk_like(g, ratio, 1)));
}

static lk_value lars(lk_update *u)
{
    lk_value step = trusted(u, lk_get_real(u->options, "trust"));
    return lk_sub(u->g, u->weight, times(u, with_momentum(u, step), u->rate));
}

static lk_value lamb_direction(lk_update *u)
{
    lk_value step = adam_step(u, u->gradient, lk_like(u->g, u->rate, 1));
    return lk_add(u->g, step, lk_scale(u->g, u->weight, u->decay));
}

static lk_value lamb(lk_update *u)
{
    return lk_sub(u->g, u->weight, times(u, trusted(u, 1), u->rate));
}

#define RATE(value) "lr", LK_REAL, .fallback = (value), .help = "the learning rate"
#define DECAY(value) \
    "weight_decay", LK_REAL, .fallback = (value), .help = "how strongly weights are drawn to 0"
#define EPS(value) \
    "eps", LK_REAL, .fallback = (value), .above_min = true, .help = "added to the divisor"
#define MOMENTUM(value) \
    "momentum", LK_REAL, .fallback = (value), .help = "fraction of the velocity that is kept"
#define BETAS                                       \
    "betas", LK_REALS, .max = 1, .below_max = true, \
                       .help = "how slowly the two moments move; [0.9, 0.999]"
#define AMSGRAD \
    "amsgrad", LK_FLAG, .fallback = "false", .help = "divide by the largest second moment so far"

static const lk_option sgd_options[] = {
    {RATE("1e-3")},
    {DECAY("0")},
    {MOMENTUM("0")},
    {"dampening", LK_REAL, .fallback = "0", .max = 1,
     .help = "fraction of the gradient that is left out of it"},
    {"nesterov", LK_FLAG, .fallback = "false", .help = "look ahead along the velocity"},
    {0},
};
static const lk_option adam_options[] = {{RATE("1e-3")}, {DECAY("0")}, {BETAS},
                                         {EPS("1e-8")},  {AMSGRAD},    {0}};
static const lk_option adamw_options[] = {{RATE("1e-3")}, {DECAY("0.01")}, {BETAS},
                                          {EPS("1e-8")},  {AMSGRAD},       {0}};

static const lk_option rmsprop_options[] = {
    {RATE("1e-2")},
    {DECAY("0")},
    {"alpha", LK_REAL, .fallback = "0.99", .max = 1, .help = "how slowly the second moment moves"},
    {EPS("1e-8")},
    {MOMENTUM("0")},
    {"centered", LK_FLAG, .fallback = "false", .help = "divide by the variance's root instead"},
    {0},
};
static const lk_option adagrad_options[] = {
    {RATE("1e-2")},
    {DECAY("0")},
    {"lr_decay", LK_REAL, .fallback = "0",
     .help = "the rate is divided by 1 + this * the steps done"},
    {"initial_accumulator_value", LK_REAL, .fallback = "0", .help = "added to the sum of squares"},
    {EPS("1e-10")},
    {0},
};
static const lk_option lars_options[] = {
    {RATE("1e-3")},
    {DECAY("0")},
    {"trust", LK_REAL, .fallback = "0.001",
     .help = "a step's length as a fraction of the weight's"},
    {MOMENTUM("0.9")},
    {0},
};
static const lk_option lamb_options[] = {{RATE("1e-3")}, {DECAY("0")}, {BETAS}, {EPS("1e-6")}, {0}};

static const lk_optimizer_type types[] = {
    {{"sgd", sgd_options}, .next_weight = sgd},
    {{"adam", adam_options}, .next_weight = adam},
    {{"adamw", adamw_options}, .next_weight = adamw},
    {{"rmsprop", rmsprop_options}, .next_weight = rmsprop},
    {{"adagrad", adagrad_options}, .next_weight = adagrad},
    {{"lars", lars_options}, .next_weight = lars, .direction = decayed_gradient},
    {{"lamb", lamb_options}, .next_weight = lamb, .direction = lamb_direction},
    {{"lbfgs", lk_lbfgs_options}, .configure = lk_lbfgs_configure},
    {.kind = {0}},
};

static const lk_option common_options[] = {
    {"type", LK_TEXT, .required = true, .help = "which optimizer"},
    {"decay_vectors", LK_FLAG, .fallback = "true",
     .help = "whether parameters of one axis decay too"},
    {0},
};

const lk_registry lk_optimizers = {"optimizer", types, sizeof *types, common_options, NULL};

/* Activations: layers that can also be named by another layer's `activation`. */
#include "nn/layers/families.h"

static lk_value identity(lk_graph *g, lk_value x)
{
    (void)g;
    return x;
}

static lk_value leaky_relu(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    return lk_select(g, lk_positive(g, x), x, lk_scale(g, x, lk_get_real(c->options, "slope")));
}

/* The exponential never sees a positive number, whose overflow would make the gradient NaN. */
static lk_value exponential_unit(lk_graph *g, lk_value x, double alpha)
{
    lk_value positive = lk_positive(g, x);
    lk_value negative_part = lk_expm1(g, lk_select(g, positive, lk_like(g, x, 0), x));
    return lk_select(g, positive, x, lk_scale(g, negative_part, alpha));
}

static lk_value elu(lk_graph *g, lk_value x)
{
    return exponential_unit(g, x, 1);
}

static lk_value selu(lk_graph *g, lk_value x)
{
    return lk_scale(g, exponential_unit(g, x, 1.6732632423543772), 1.0507009873554805);
}

static lk_value gelu(lk_graph *g, lk_value x)
{
    return lk_mul(g, lk_scale(g, x, 0.5),
                  lk_add_scalar(g, lk_erf(g, lk_scale(g, x, M_SQRT1_2)), 1));
}

static lk_value gelu_tanh(lk_graph *g, lk_value x)
{
    double gain = M_2_SQRTPI * M_SQRT1_2;
    lk_value cubic =
        lk_mul(g, x, lk_add_scalar(g, lk_scale(g, lk_square(g, x), 0.044715 * gain), gain));
    return lk_mul(g, lk_scale(g, x, 0.5), lk_add_scalar(g, lk_tanh(g, cubic), 1));
}

static lk_value silu(lk_graph *g, lk_value x)
{
    return lk_mul(g, x, lk_sigmoid(g, x));
}

static lk_value mish(lk_graph *g, lk_value x)
{
    return lk_mul(g, x, lk_tanh(g, lk_softplus(g, x)));
}

static lk_value softsign(lk_graph *g, lk_value x)
{
    return lk_div(g, x, lk_add_scalar(g, lk_abs(g, x), 1));
}

static const lk_option leaky_relu_options[] = {
    {"slope", LK_REAL, .fallback = "0.01", .min = -INFINITY, .help = "below zero"},
    {0},
};

#define FORMULA(function, text) .formula = (function), .features = LK_ELEMENT_WISE, .math = (text)
#define INVERSE_OF(type) .changes_units = true, .inverse_of = (type)

const lk_layer_type lk_activation_layers[] = {
    {{"relu", NULL}, FORMULA(lk_relu, "y = max(x, 0)"), .clips = true},
    {{"leaky_relu", leaky_relu_options},
     LK_BY_ELEMENT(leaky_relu, "y = x if x > 0, else slope * x")},
    {{"elu", NULL}, FORMULA(elu, "y = x if x > 0, else exp(x) - 1"), .recomputed = true},
    {{"selu", NULL},
     FORMULA(selu, "y = 1.0507 * (x if x > 0, else 1.6733 * (exp(x) - 1))"),
     .recomputed = true},
    {{"gelu", NULL}, FORMULA(gelu, "y = x / 2 * (1 + erf(x / sqrt(2)))"), .recomputed = true},
    {{"gelu_tanh", NULL},
     FORMULA(gelu_tanh, "y = x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))"),
     .recomputed = true},
    {{"silu", NULL}, FORMULA(silu, "y = x * sigmoid(x)"), .recomputed = true},
    {{"mish", NULL}, FORMULA(mish, "y = x * tanh(softplus(x))"), .recomputed = true},
    {{"sigmoid", NULL}, FORMULA(lk_sigmoid, "y = 1 / (1 + exp(-x))"), .decodes = LK_LOGITS},
    {{"tanh", NULL}, FORMULA(lk_tanh, "y = tanh(x)")},
    {{"softplus", NULL}, FORMULA(lk_softplus, "y = log(1 + exp(x))")},
    {{"softsign", NULL}, FORMULA(softsign, "y = x / (1 + abs(x))"), .recomputed = true},
    {{"softmax", NULL},
     FORMULA(lk_softmax, "y = exp(x) / sum(exp(x))"),
     .axes = 1,
     .decodes = LK_LOGITS,
     .competing = true,
     .help = "over the last axis"},
    {{"log_softmax", NULL},
     FORMULA(lk_log_softmax, "y = x - log(sum(exp(x)))"),
     .axes = 1,
     .help = "over the last axis"},
    {{"identity", NULL},
     FORMULA(identity, "y = x"),
     .exact = true,
     .is_identity = true,
     .keeps_units = true},
    {{"log", NULL}, FORMULA(lk_log, "y = log(x)"), .changes_units = true},
    {{"log1p", NULL}, FORMULA(lk_log1p, "y = log(1 + x)"), .changes_units = true},
    {{"exp", NULL}, FORMULA(lk_exp, "y = exp(x)"), INVERSE_OF("log"), .decodes = LK_LOG_RATES},
    {{"expm1", NULL}, FORMULA(lk_expm1, "y = exp(x) - 1"), INVERSE_OF("log1p")},
    {{"sqrt", NULL}, FORMULA(lk_sqrt, "y = sqrt(x)"), .changes_units = true},
    {{"square", NULL}, FORMULA(lk_square, "y = x^2"), INVERSE_OF("sqrt")},
    {{"abs", NULL}, FORMULA(lk_abs, "y = abs(x)")},
    {{"sin", NULL}, FORMULA(lk_sin, "y = sin(x)")},
    {{"cos", NULL}, FORMULA(lk_cos, "y = cos(x)")},
    {.kind = {0}},
};

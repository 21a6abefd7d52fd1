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

const lk_layer_type lk_activation_layers[] = {
    {{"relu", NULL}, .formula = lk_relu},
    {{"leaky_relu", leaky_relu_options}, .build = leaky_relu},
    {{"elu", NULL}, .formula = elu, .recomputed = true},
    {{"selu", NULL}, .formula = selu, .recomputed = true},
    {{"gelu", NULL}, .formula = gelu, .recomputed = true},
    {{"gelu_tanh", NULL}, .formula = gelu_tanh, .recomputed = true},
    {{"silu", NULL}, .formula = silu, .recomputed = true},
    {{"mish", NULL}, .formula = mish, .recomputed = true},
    {{"sigmoid", NULL}, .formula = lk_sigmoid},
    {{"tanh", NULL}, .formula = lk_tanh},
    {{"softplus", NULL}, .formula = lk_softplus},
    {{"softsign", NULL}, .formula = softsign, .recomputed = true},
    {{"softmax", NULL}, .formula = lk_softmax, .axes = 1},
    {{"log_softmax", NULL}, .formula = lk_log_softmax, .axes = 1},
    {{"identity", NULL}, .formula = identity, .exact = true, .keeps_units = true},
    {{"log", NULL}, .formula = lk_log},
    {{"log1p", NULL}, .formula = lk_log1p},
    {{"exp", NULL}, .formula = lk_exp},
    {{"expm1", NULL}, .formula = lk_expm1},
    {{"sqrt", NULL}, .formula = lk_sqrt},
    {{"square", NULL}, .formula = lk_square},
    {{"abs", NULL}, .formula = lk_abs},
    {{"sin", NULL}, .formula = lk_sin},
    {{"cos", NULL}, .formula = lk_cos},
    {.kind = {0}},
};

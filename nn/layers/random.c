/* Layers that disturb their input in training, and pass it on unchanged otherwise. */
#include "nn/layer.h"

static lk_value dropout(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    double rate = lk_get_real(c->options, "rate");
    if (!c->training || rate == 0)
        return x;
    lk_value dropped = lk_less(g, lk_layer_uniform(c, x->shape), lk_like(g, x, rate));
    if (lk_get_flag(c->options, "rescale") && rate < 1)
        x = lk_scale(g, x, 1 / (1 - rate));
    return lk_select(g, dropped, lk_like(g, x, 0), x);
}

static const lk_option dropout_options[] = {
    {"rate", LK_REAL, .required = true, .max = 1, .help = "share of values set to zero"},
    {"rescale", LK_FLAG, .fallback = "true", .help = "divide the rest by 1 - rate"},
    {0},
};

const lk_layer_type lk_random_layers[] = {
    {{"dropout", dropout_options}, .build = dropout},
    {.kind = {0}},
};

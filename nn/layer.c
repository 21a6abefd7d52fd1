/* What layers ask of the model: parameters, statistics and random numbers. */
#include "nn/layer.h"

#include "core/random.h"

#include <string.h>

static int find_parameter(const lk_call *c, const char *key)
{
    const lk_layer *layer = c->layer;
    for (int i = layer->first_parameter; i < layer->first_parameter + layer->parameter_count; i++)
        if (strcmp(c->trace->model->parameters[i].key, key) == 0)
            return i;
    return -1;
}

/* The first trace finds the parameters: there, each is new when its layer asks for it. */
static int declare(lk_call *c, lk_parameter parameter)
{
    lk_trace *t = c->trace;
    lk_model *model = t->model;
    int count = model->parameter_count;
    parameter.layer = c->layer;
    parameter.name = lk_region_format(&model->region, "%s.%s", c->layer->name, parameter.key);
    model->parameters = lk_region_grow(&model->region, model->parameters, count, sizeof parameter);
    t->parameters = lk_region_grow(&c->g->region, t->parameters, count, sizeof(lk_value));
    if (!parameter.name || !model->parameters || !t->parameters) {
        c->g->status = LK_NO_MEMORY;
        return -1;
    }
    if (c->layer->parameter_count++ == 0)
        c->layer->first_parameter = count;
    model->parameters[count] = parameter;
    return model->parameter_count++;
}

static lk_value use_parameter(lk_call *c, lk_parameter wanted)
{
    lk_trace *t = c->trace;
    if (c->g->status != LK_OK)
        return LK_NONE;
    int index = t->model->complete ? find_parameter(c, wanted.key) : declare(c, wanted);
    if (index < 0)
        return lk_graph_fail(c->g, "'%s' was not there when the model was made", wanted.key);
    const lk_parameter *p = &t->model->parameters[index];
    t->parameters[index] = lk_span(c->g, t->model, t->memory->parameters, p->offset, p->shape);
    return t->parameters[index];
}

lk_value lk_layer_parameter(lk_call *c, const char *key, lk_shape shape, lk_start start)
{
    return use_parameter(
        c, (lk_parameter){.key = key, .shape = shape, .role = LK_FIXED, .start = start});
}

lk_value lk_layer_weight(lk_call *c, lk_shape shape, int64_t fan_in, int64_t fan_out)
{
    lk_start start = {.bound = 1 / sqrt((double)fan_in), .fan_in = fan_in, .fan_out = fan_out};
    return lk_layer_parameter(c, "weight", shape, start);
}

lk_value lk_layer_bias(lk_call *c, int64_t width, int64_t fan_in)
{
    if (!lk_get_flag(c->options, "bias"))
        return NULL;
    lk_start start = {.bound = fan_in ? 1 / sqrt((double)fan_in) : 0};
    return lk_layer_parameter(c, "bias", LK_SHAPE(width), start);
}

lk_value lk_layer_statistic(lk_call *c, const char *key, int64_t width, double start)
{
    return use_parameter(c, (lk_parameter){.key = key,
                                           .shape = LK_SHAPE(width),
                                           .role = LK_STATISTIC,
                                           .start.constant = start});
}

void lk_layer_observe(lk_call *c, const char *key, lk_value value, int64_t weight)
{
    lk_graph *g = c->g;
    if (!c->trace->model->complete || g->status != LK_OK)
        return;
    lk_value parts[] = {lk_reshape(g, lk_scale(g, value, (double)weight), LK_SHAPE(lk_size(value))),
                        lk_reshape(g, lk_like(g, value, (double)weight), LK_SHAPE(1))};
    c->trace->observations[find_parameter(c, key)] = lk_concat(g, parts, LK_COUNT(parts), 0);
}

lk_value lk_layer_uniform(lk_call *c, lk_value x)
{
    lk_graph *g = c->g;
    const lk_trace *t = c->trace;
    lk_value key = lk_integer(g, (int64_t)lk_random_key(t->model->seed, c->layer->name));
    lk_value step = LK_REGISTER(g, t->memory, clock.step, LK_I64);
    lk_value first = LK_REGISTER(g, t->memory, clock.first, LK_I64);
    lk_value skipped = lk_mul(g, first, lk_integer(g, lk_example_size(x)));
    return lk_uniform(g, x->dtype, key, step, lk_add(g, lk_index(g, x->shape), skipped));
}

int lk_layer_axis(lk_call *c, const char *key, lk_value x)
{
    lk_axes axes = lk_read_axes(c->g, lk_tree_get(c->options, key), x, 1);
    return axes ? __builtin_ctz(axes) : 0;
}

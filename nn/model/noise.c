#include "nn/model/noise.h"

#include "core/base/random.h"

typedef struct draw_kind {
    lk_distribution *from;
    lk_dtype dtype;
    const char *name;
} draw_kind;

/* Each step has two streams, since a normal draw takes both. Negative ones start the parameters,
 * and evaluation has two that no step reaches. */
static lk_value draw(const lk_forward *f, draw_kind kind, lk_value copy, lk_value index)
{
    lk_graph *g = f->g;
    lk_value key = lk_integer(g, (int64_t)(lk_random_key(f->model->seed, kind.name) >> 1));
    lk_value step = f->training ? lk_input(g, f->bindings.step, LK_I64, LK_SCALAR)
                                : lk_integer(g, INT64_MAX / 2);
    lk_value stream = lk_add_scalar(g, lk_scale(g, step, 2), 1);
    return kind.from(g, kind.dtype, copy ? lk_add(g, key, copy) : key, stream, index);
}

const lk_layer *lk_layer_leader(const lk_call *c)
{
    const lk_layer *layer = c->layer;
    while (lk_tree_get(layer->options, "like"))
        layer = &c->forward->model->layers[layer->source];
    return layer;
}

/* What to add to a layer's key at this step of the rollouts that it is in, or NULL. Each rollout
 * has a spacing of its own, so that the steps of nested ones do not meet. */
static lk_value rollout_offset(const lk_forward *f, const lk_layer *layer)
{
    lk_graph *g = f->g;
    lk_value offset = NULL;
    for (const lk_rollout_step *step = f->rollout; step; step = step->outer) {
        if (layer < step->state)
            continue;
        int64_t spacing = (int64_t)(lk_random_key(0, step->state->name) >> 40 | 1 << 24);
        lk_value own = lk_mul(g, step->index, lk_integer(g, -spacing));
        offset = offset ? lk_add(g, offset, own) : own;
    }
    return offset;
}

static lk_value draw_for_examples(lk_call *c, draw_kind kind, lk_shape shape)
{
    lk_graph *g = c->g;
    const lk_forward *f = c->forward;
    lk_shape example = lk_shape_example(&shape);
    int64_t size = lk_shape_size(&example);
    lk_value skipped =
        lk_mul(g, lk_input(g, f->bindings.first, LK_I64, LK_SCALAR), lk_integer(g, size));
    lk_value offset = rollout_offset(f, lk_layer_leader(c));
    if (c->copies == 1) /* in the batch's own shape, so that it fuses with what it disturbs */
        return draw(f, kind, offset, lk_add(g, lk_index(g, shape), skipped));
    lk_value index = lk_add(g, lk_index(g, LK_SHAPE(f->rows * size)), skipped);
    lk_value copy = lk_index(g, LK_SHAPE(c->copies, 1));
    return lk_reshape(g, draw(f, kind, offset ? lk_add(g, offset, copy) : copy, index), shape);
}

lk_value lk_layer_draw(lk_call *c, lk_distribution *from, lk_shape shape)
{
    draw_kind kind = {from, c->forward->model->dtype, lk_layer_leader(c)->name};
    return draw_for_examples(c, kind, shape);
}

lk_value lk_formula_draw(lk_call *c, lk_distribution *from, lk_dtype dtype, int call,
                         lk_shape shape)
{
    /* No layer has a slash in its name. */
    const char *name = lk_region_format(&c->g->region, "%s/%d", c->layer->name, call);
    if (name)
        return draw_for_examples(c, (draw_kind){from, dtype, name}, shape);
    c->g->status = LK_NO_MEMORY;
    return LK_NONE;
}

lk_value lk_add_weight_noise(lk_call *c, const lk_parameter *p, lk_value weight)
{
    lk_graph *g = c->g;
    const lk_tree *noise = lk_tree_get(c->options, "weight_noise");
    if (!noise || !c->training || !lk_is_weight(p))
        return weight;
    bool is_gaussian = lk_get_is(noise, "type", "gaussian");
    draw_kind kind = {is_gaussian ? lk_normal : lk_uniform, p->dtype, p->name};
    lk_value drawn = draw(c->forward, kind, NULL, lk_index(g, p->shape));
    if (is_gaussian)
        return lk_add(g, weight, lk_scale(g, drawn, lk_get_real(noise, "std")));
    double rate = lk_get_real(noise, "rate");
    lk_value dropped = lk_less(g, drawn, lk_like(g, weight, rate));
    return lk_select(g, dropped, lk_like(g, weight, 0), lk_scale(g, weight, 1 / (1 - rate)));
}

static const lk_option drop_connect_options[] = {
    {"rate", LK_REAL, .required = true, .max = 1, .below_max = true,
     .help = "fraction of weights set to zero; the rest are divided by 1 - rate"},
    {0},
};

static const lk_option gaussian_options[] = {
    {"std", LK_REAL, .required = true, .help = "of what is added to each weight"},
    {0},
};

static const lk_registry_entry kinds[] = {
    {"drop_connect", drop_connect_options},
    {"gaussian", gaussian_options},
    {0},
};

const lk_registry lk_weight_noises = {"weight noise", kinds, sizeof *kinds, lk_type_option, NULL};

/* Masks, which tell a sequence's real steps from its padding. */
#include "nn/model/layer.h"

lk_value lk_spread(lk_graph *g, lk_value mask, lk_value x)
{
    lk_shape shape = mask->shape;
    while (shape.rank < x->shape.rank)
        shape.dims[shape.rank++] = 1;
    return lk_reshape(g, mask, shape);
}

/* Select, not multiply: NaN times zero is still NaN. */
lk_value lk_fill(lk_graph *g, lk_value x, lk_value mask, double value)
{
    return mask ? lk_select(g, lk_spread(g, mask, x), x, lk_like(g, x, value)) : x;
}

lk_value lk_joint_mask(lk_graph *g, const lk_value *masks, int count)
{
    lk_value joint = NULL;
    for (int i = 0; i < count; i++)
        if (masks[i] && masks[i] != joint)
            joint = joint ? lk_mul(g, joint, masks[i]) : masks[i];
    return joint;
}

/* What the readers of a signal need of it: nothing, what a mask marks, or all. */
typedef struct demand {
    lk_value mask;
    bool all;
} demand;

static void add_demand(lk_graph *g, demand *d, lk_value x, lk_value mask)
{
    lk_shape shape = x->shape;
    d->all |= !mask;
    for (int axis = 0; !d->all && axis < LK_MAX_RANK; axis++) {
        shape.dims[axis] = lk_dim(mask, axis);
        d->all |= lk_dim(mask, axis) != 1 && lk_dim(mask, axis) != lk_dim(x, axis);
    }
    if (d->all) {
        d->mask = NULL;
        return;
    }
    mask = lk_reshape(g, mask, shape);
    d->mask = d->mask ? lk_max(g, d->mask, mask) : mask;
}

lk_value lk_used_mask(lk_forward *t, lk_output_id signal)
{
    lk_graph *g = t->g;
    const lk_model *model = t->model;
    int count = model->field_count + model->layer_count;
    demand *demands = lk_graph_alloc(g, count, sizeof *demands);
    if (!demands)
        return NULL;
    LK_EACH (loss, model->losses, model->loss_count) {
        lk_comparison c;
        demands[loss->input] = (demand){.all = true};
        if (loss->target >= 0 && lk_compare(t, loss, &c))
            add_demand(g, &demands[loss->target], t->signals[loss->target], c.real);
    }
    for (lk_output_id s = count - 1; s >= model->field_count; s--) {
        const lk_layer *layer = lk_model_layer(model, s);
        lk_value mask = layer->type->rearranges ? NULL : demands[s].mask;
        if (lk_layer_is(layer, "mask"))
            mask = t->masks[s];
        for (int i = 0; (demands[s].all || demands[s].mask) && i < layer->input_count; i++)
            add_demand(g, &demands[layer->inputs[i]], t->signals[layer->inputs[i]], mask);
    }
    /* A standardize that only lends its statistics follows the readers of its input. */
    const lk_layer *layer = lk_model_layer(model, signal);
    bool is_read = demands[signal].all || demands[signal].mask;
    lk_value later = demands[is_read || !layer ? signal : layer->inputs[0]].mask;
    if (!later || !t->masks[signal])
        return later ? later : t->masks[signal];
    return lk_mul(g, later, lk_spread(g, t->masks[signal], later));
}

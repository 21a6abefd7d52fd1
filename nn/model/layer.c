/* What layers ask of the model: parameters and statistics. */
#include "nn/model/layer.h"

#include "nn/model/noise.h"

#include <string.h>

/* Its index among the layer's own, or their count. */
static int find_slot(const lk_layer *layer, const char *key)
{
    int slot = 0;
    while (slot < layer->parameter_count && strcmp(layer->keys[slot], key) != 0)
        slot++;
    return slot;
}

/* One name is one parameter, so `parameter_names` can share any. Returns -1 if the name is new. */
static int find_namesake(lk_call *c, const lk_parameter *wanted)
{
    const lk_model *model = c->forward->model;
    LK_EACH (p, model->parameters, model->names_parameters ? model->parameter_count : 0) {
        if (strcmp(p->name, wanted->name) != 0)
            continue;
        if (!lk_shape_equal(&p->shape, &wanted->shape))
            lk_graph_fail(c->g, "it needs a '%s' of shape %s, but '%s' has shape %s", wanted->key,
                          lk_shape_text(wanted->shape).text, p->name, lk_shape_text(p->shape).text);
        if (p->role == LK_DATASET_STAT || (wanted->role != LK_FIXED && wanted->role != p->role))
            lk_graph_fail(c->g, "its '%s' cannot be '%s', which gets its values in another way",
                          wanted->key, p->name);
        return (int)(p - model->parameters);
    }
    return -1;
}

static int create(lk_call *c, lk_parameter parameter)
{
    lk_forward *f = c->forward;
    lk_model *model = f->draft;
    int count = model->parameter_count;
    parameter.layer = c->layer;
    parameter.dtype = parameter.role == LK_DATASET_STAT ? LK_F64 : model->dtype;
    const lk_tree *names = lk_layer_parameter_names(c->layer, parameter.key);
    parameter.name = names
                         ? lk_tree_at(names, 0)->text
                         : lk_region_format(&model->region, "%s.%s", c->layer->name, parameter.key);
    int namesake = parameter.name ? find_namesake(c, &parameter) : -1;
    if (namesake >= 0)
        return namesake;
    model->parameters = lk_region_grow(&model->region, model->parameters, count, sizeof parameter);
    f->parameters = lk_region_grow(&c->g->region, f->parameters, count, sizeof(lk_value));
    if (!parameter.name || !model->parameters || !f->parameters) {
        c->g->status = LK_NO_MEMORY;
        return -1;
    }
    model->parameters[count] = parameter;
    f->parameters[count] = NULL;
    return model->parameter_count++;
}

static int borrow(lk_call *c, const lk_parameter *wanted)
{
    const lk_model *model = c->forward->model;
    const lk_layer *source = &model->layers[c->layer->source];
    int slot = find_slot(source, wanted->key);
    if (slot == source->parameter_count) {
        lk_graph_fail(c->g, "layer '%s' (%s) has no '%s' to share", source->name,
                      source->type->kind.name, wanted->key);
        return -1;
    }
    const lk_parameter *p = &model->parameters[source->parameters[slot]];
    if (p->role == LK_DATASET_STAT && *c->layer->shared_key)
        lk_graph_fail(c->g, "'%s' is computed with the rest of its layer; share all of '%s'",
                      p->name, source->name);
    if (!lk_shape_equal(&p->shape, &wanted->shape))
        lk_graph_fail(c->g, "it needs a '%s' of shape %s, but '%s' has shape %s", wanted->key,
                      lk_shape_text(wanted->shape).text, p->name, lk_shape_text(p->shape).text);
    return source->parameters[slot];
}

/* The first pass finds the parameters: there, each is new when its layer asks for it. */
static void declare(lk_call *c, lk_parameter wanted)
{
    lk_layer *layer = lk_layer_draft(c);
    const char *shared = layer->shared_key;
    lk_region *region = &c->forward->draft->region;
    int count = layer->parameter_count;
    layer->keys = lk_region_grow(region, layer->keys, count, sizeof *layer->keys);
    if (!layer->keys || !(wanted.key = lk_region_format(region, "%s", wanted.key))) {
        c->g->status = LK_NO_MEMORY;
        return;
    }
    layer->keys[count] = wanted.key;
    int index = shared && (!*shared || strcmp(shared, wanted.key) == 0) ? borrow(c, &wanted)
                                                                        : create(c, wanted);
    layer->parameters = lk_region_grow(region, layer->parameters, count, sizeof index);
    c->parameters = lk_region_grow(&c->g->region, c->parameters, count, sizeof(lk_value));
    if (!layer->parameters || !c->parameters) {
        c->g->status = LK_NO_MEMORY;
    } else if (c->g->status == LK_OK) {
        c->parameters[count] = NULL;
        layer->parameters[layer->parameter_count++] = index;
    }
}

static bool lists(const lk_tree *list, const char *key)
{
    for (int i = 0; list && i < lk_imax(list->count, 1); i++)
        if (lk_tree_at(list, i) && strcmp(lk_tree_at(list, i)->text, key) == 0)
            return true;
    return false;
}

/* A shared parameter is one node, so its gradient arrives once, and in its first owner's turn. */
static lk_value use_parameter(lk_call *c, lk_parameter wanted)
{
    lk_forward *f = c->forward;
    if (c->g->status != LK_OK)
        return LK_NONE;
    int slot = find_slot(c->layer, wanted.key);
    if (slot == c->layer->parameter_count && f->draft && !f->model->resized_for)
        declare(c, wanted);
    if (slot == c->layer->parameter_count)
        return lk_graph_fail(c->g, "'%s' was not there when the model was made", wanted.key);
    int index = c->layer->parameters[slot];
    const lk_parameter *p = &f->model->parameters[index];
    if (!lk_shape_equal(&p->shape, &wanted.shape))
        return lk_graph_fail(c->g, "its input %s needs a '%s' of shape %s, but it has one of %s",
                             lk_example_text(*c->inputs).text, wanted.key,
                             lk_shape_text(wanted.shape).text, lk_shape_text(p->shape).text);
    void *address = f->bindings.parameters ? f->bindings.parameters[index] : (void *)p;
    if (!f->parameters[index])
        f->parameters[index] = lk_input(c->g, address, p->dtype, p->shape);
    if (c->parameters[slot])
        return c->parameters[slot];
    lk_value value = f->parameters[index];
    if (p->layer != c->layer && lk_get_flag(c->options, "frozen")) /* other uses may train it */
        value = lk_detach(c->g, value);
    if (lists(lk_tree_get(c->options, "frozen_parameters"), wanted.key))
        value = lk_detach(c->g, value);
    c->parameters[slot] = lk_add_weight_noise(c, p, value);
    return c->parameters[slot];
}

static void check_has(lk_call *c, const char *key, const char *option)
{
    if (find_slot(c->layer, key) == c->layer->parameter_count)
        lk_graph_fail(c->g, "%s has no parameter '%s' for '%s'", c->layer->type->kind.name, key,
                      option);
}

void lk_layer_check_sharing(lk_call *c)
{
    const lk_layer *layer = c->layer;
    const char *key = layer->shared_key;
    if (key && *key && find_slot(layer, key) == layer->parameter_count)
        lk_graph_fail(c->g, "%s has no parameter '%s' to share", layer->type->kind.name, key);
    LK_EACH_CHILD (names, lk_tree_get(c->options, "parameter_names"))
        check_has(c, names->key, "parameter_names");
    const lk_tree *frozen = lk_tree_get(c->options, "frozen_parameters");
    for (int i = 0; frozen && i < lk_imax(frozen->count, 1) && lk_tree_at(frozen, i); i++)
        check_has(c, lk_tree_at(frozen, i)->text, "frozen_parameters");
}

lk_value lk_layer_parameter(lk_call *c, const char *key, lk_parameter_kind kind, lk_shape shape,
                            lk_init init)
{
    return use_parameter(
        c,
        (lk_parameter){.key = key, .kind = kind, .shape = shape, .role = LK_FIXED, .init = init});
}

void lk_layer_make_transient(lk_call *c, const char *key)
{
    if (c->forward->draft && c->g->status == LK_OK)
        c->forward->draft->parameters[c->layer->parameters[find_slot(c->layer, key)]].is_transient =
            true;
}

lk_value lk_layer_weight(lk_call *c, lk_shape shape, int64_t fan_in, int64_t fan_out)
{
    lk_init init = {.bound = 1 / sqrt((double)fan_in), .fan_in = fan_in, .fan_out = fan_out};
    return lk_layer_parameter(c, "weight", LK_WEIGHT, shape, init);
}

lk_value lk_layer_bias(lk_call *c, int64_t width, int64_t fan_in)
{
    if (!lk_get_flag(c->options, "bias"))
        return NULL;
    lk_init init = {.bound = fan_in ? 1 / sqrt((double)fan_in) : 0};
    return lk_layer_parameter(c, "bias", LK_BIAS, LK_SHAPE(width), init);
}

lk_value lk_layer_statistic(lk_call *c, const char *key, int64_t width, double start)
{
    return use_parameter(
        c, (lk_parameter){
               .key = key, .role = LK_STATISTIC, .shape = LK_SHAPE(width), .init.constant = start});
}

void lk_layer_dataset_stats(lk_call *c, int64_t width, lk_value *mean, lk_value *std)
{
    *mean = use_parameter(c, (lk_parameter){.key = "mean",
                                            .kind = LK_DATASET_MEAN,
                                            .role = LK_DATASET_STAT,
                                            .shape = LK_SHAPE(width)});
    *std = use_parameter(c, (lk_parameter){.key = "std",
                                           .kind = LK_DATASET_STD,
                                           .role = LK_DATASET_STAT,
                                           .shape = LK_SHAPE(width),
                                           .init.constant = 1});
}

bool lk_layer_is_used(const lk_call *c)
{
    lk_forward *f = c->forward;
    const lk_model *model = f->model;
    if (!f->used && (f->used = lk_graph_alloc(c->g, lk_model_output_count(model), sizeof(bool)))) {
        lk_model_mark_criterion_inputs(model, f->used);
        lk_model_needs(model, f->used);
    }
    return !f->used || f->used[lk_model_output_of(model, c->layer)];
}

void lk_layer_observe(lk_call *c, const char *key, lk_value value, lk_value weight)
{
    lk_graph *g = c->g;
    const lk_forward *f = c->forward;
    if (f->draft || g->status != LK_OK)
        return;
    int index = c->layer->parameters[find_slot(c->layer, key)];
    if (lk_get_flag(f->model->parameters[index].layer->options, "frozen")) /* its first owner */
        return;
    lk_value parts[] = {lk_reshape(g, lk_mul(g, value, weight), LK_SHAPE(lk_size(value))),
                        lk_reshape(g, weight, LK_SHAPE(1))};
    lk_value seen = lk_concat(g, parts, LK_COUNT(parts), 0);
    if (!lk_layer_is_used(c)) /* so a NaN here fails no step, and is left out */
        seen = lk_select(g, lk_finite(g, lk_nan_if_nonfinite(g, seen)), seen, lk_like(g, seen, 0));
    lk_value *all = &f->observations[index];
    *all = *all ? lk_add(g, *all, seen) : seen;
}

lk_value lk_mask_or_ones(lk_call *c, lk_value mask, lk_value x)
{
    lk_value one = lk_constant(c->g, c->forward->model->dtype, 1);
    return mask ? mask : lk_expand(c->g, one, LK_SHAPE(lk_dim(x, 0), lk_dim(x, 1)));
}

int lk_layer_axis(lk_call *c, const char *key, lk_value x)
{
    lk_axes axes = lk_read_axes(c->g, lk_tree_get(c->options, key), x, 1);
    return axes ? __builtin_ctz(axes) : 0;
}

int64_t lk_slice_bound(const lk_tree *options, const char *key, int64_t length, int64_t otherwise)
{
    int64_t at = lk_tree_get(options, key) ? lk_get_integer(options, key) : otherwise;
    return lk_imin(lk_imax(at < 0 ? at + length : at, 0), length);
}

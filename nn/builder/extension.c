/* The registry. An entry never changes or goes, so only adding one takes the lock. */
#include "nn/builder/extension.h"

#include "core/eager/eager.h"
#include "nn/builder/expand.h"
#include "nn/builder/independence.h"
#include "nn/formula/layer.h"
#include "nn/layers/families.h"
#include "nn/model/label_check.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_SETTINGS = 32, MOST_INPUTS = 32 };

typedef struct extension_entry {
    union { /* first, so that a layer's or a loss's type leads back here */
        lk_registry_entry kind;
        lk_layer_type layer;
        lk_loss_type loss;
    };
    lk_extension extension;
    lk_option options[MOST_SETTINGS + 1];
    lk_region region;
    const struct extension_entry *next;
} extension_entry;

static _Atomic(const extension_entry *) layers, losses;

static const extension_entry *find(const extension_entry *e, const char *name,
                                   lk_suggestion *suggestion)
{
    for (; e && strcmp(e->kind.name, name) != 0; e = e->next)
        if (suggestion)
            lk_suggestion_offer(suggestion, e->kind.name);
    return e;
}

const lk_layer_type *lk_find_layer_type(const char *name, lk_suggestion *suggestion)
{
    for (const lk_layer_family *family = lk_layer_families; family->types; family++)
        for (const lk_layer_type *type = family->types; type->kind.name; type++) {
            if (strcmp(type->kind.name, name) == 0)
                return type;
            if (suggestion)
                lk_suggestion_offer_term(suggestion, type->kind.name);
        }
    if (strcmp(lk_formula_layers->kind.name, name) == 0)
        return lk_formula_layers;
    return (const lk_layer_type *)find(layers, name, suggestion);
}

static const lk_registry_entry *find_registered_loss(const char *name, lk_suggestion *suggestion)
{
    return (const lk_registry_entry *)find(losses, name, suggestion);
}

const lk_registry lk_losses = {"loss", lk_loss_types, sizeof *lk_loss_types, lk_loss_options,
                               find_registered_loss};

/* Its indices are checked as an embedding's are. `rule` names the layer or loss. */
static void check_indices(lk_forward *f, int first, lk_class_rule rule, int64_t rows)
{
    lk_graph *g = f->g;
    for (int id = first, end = g->count; id < end; id++) {
        lk_value indices = g->nodes[id];
        if (indices->mark != LK_CHECKED_INDEX)
            continue;
        lk_value x = indices->inputs[1];
        if (x->shape.rank == 0 || lk_dim(x, 0) != rows) { /* then all examples are to blame */
            x = lk_reshape(g, lk_reduce_max(g, x, lk_all_axes(x)), LK_SCALAR);
            x = lk_expand(g, x, LK_SHAPE(rows));
        }
        rule.classes = indices->cut.start;
        lk_as_classes(f, rule, x, lk_finite(g, x));
    }
}

static lk_value call_extension(const extension_entry *e, lk_forward *f, lk_workspace *w,
                               const lk_tree *options, lk_class_rule rule, const lk_value *values,
                               int count)
{
    const lk_tensor *inputs[MOST_INPUTS] = {0};
    double settings[MOST_SETTINGS] = {0};
    lk_graph *g = w->graph;
    int first = g->count;
    if (g->status != LK_OK)
        return LK_NONE;
    for (int i = 0; i < count; i++)
        inputs[i] = lk_handle_for(w, values[i]);
    for (int i = 0; e->options[i].name; i++)
        settings[i] = lk_get_real(options, e->options[i].name);
    const lk_tensor *y = e->extension.build(w, inputs, settings, e->extension.context);
    g->status = lk_workspace_status(w);
    lk_value result = y && lk_check_operand(w, y) == LK_OK ? lk_handle_of(y)->symbol : NULL;
    lk_workspace_clear(w);
    if (!result || result->shape.rank == 0 || lk_dim(result, 0) != lk_dim(*values, 0))
        return lk_graph_fail(
            g, "it must return a tensor of its workspace whose first axis is the batch's");
    if (f->probe)
        lk_probe_extension(f, first, values, count, result);
    check_indices(f, first, rule, lk_dim(result, 0));
    return lk_cast(g, result, (*values)->dtype);
}

static lk_value build_layer(lk_call *c, lk_value x)
{
    lk_forward *f = c->forward;
    lk_value sources[MOST_INPUTS];
    (void)x;
    for (int i = 0; i < c->input_count; i++)
        sources[i] = f->outputs[c->layer->inputs[i]];
    lk_workspace w = {.graph = c->g,
                      .layer = c,
                      .inputs = c->inputs,
                      .sources = sources,
                      .input_count = c->input_count};
    lk_class_rule rule = {c->layer->name, .output = lk_model_output_of(f->model, c->layer)};
    return call_extension((const extension_entry *)c->layer->type, f, &w, c->options, rule,
                          c->inputs, c->input_count);
}

static lk_value score_loss(lk_comparison *c, lk_value y, lk_value target)
{
    lk_value inputs[] = {y, lk_expand(c->g, target, y->shape)};
    lk_class_rule rule = {c->criterion->name, .output = c->criterion->input};
    lk_value scores = call_extension(c->criterion->type, c->forward, &(lk_workspace){.graph = c->g},
                                     c->options, rule, inputs, 2);
    if (!lk_shape_equal(&scores->shape, &y->shape))
        return lk_graph_fail(c->g, "it must return a score for each output of %s, not %s",
                             lk_example_text(y).text, lk_example_text(scores).text);
    return scores;
}

lk_tensor *lk_tensor_parameter(lk_workspace *w, const char *name, lk_shape shape, double center,
                               double bound)
{
    lk_eager *e = lk_eager_begin(&(lk_eager){.w = w, .call = __func__}, NULL, 0);
    if (!w || !w->layer || !name || !*name || strchr(name, '/'))
        return lk_eager_end(
            e, lk_graph_fail(e->g, "it needs a layer's workspace, and a name without '/'"));
    if (lk_check_form(LK_F32, &shape) != LK_OK || lk_shape_size(&shape) == 0 ||
        shape.rank % LK_MAX_RANK == 0 || !isfinite(center + bound))
        return lk_eager_end(
            e, lk_graph_fail(
                   e->g, "'%s' needs a shape of 1 to %d axes that is not empty, and a finite start",
                   name, LK_MAX_RANK - 1));
    lk_init init = {.constant = center, .bound = bound};
    if (shape.rank > 1) { /* for `init`, as of PyTorch's layout */
        init.fan_in = lk_shape_size(&shape) / shape.dims[0];
        init.fan_out = lk_shape_size(&shape) / shape.dims[1];
    }
    /* The name is all that the public call has to tell its kind by. */
    lk_parameter_kind kind = strstr(name, "bias")     ? LK_BIAS
                             : strstr(name, "weight") ? LK_WEIGHT
                                                      : LK_OTHER_PARAMETER;
    lk_value parameter = lk_layer_parameter(w->layer, name, kind, shape, init);
    e->first_node = e->g->count; /* the layer keeps it */
    return lk_eager_end(e, parameter);
}

static lk_status copy_settings(extension_entry *e, const lk_setting *settings,
                               const lk_option *common)
{
    for (int i = 0; settings && settings[i].name; i++) {
        bool taken = false;
        for (const lk_option *option = common; option->name; option++)
            taken |= strcmp(option->name, settings[i].name) == 0;
        if (taken || i == MOST_SETTINGS || !isfinite(settings[i].fallback))
            return lk_fail(LK_INVALID,
                           "'%s': the setting '%s' must have a name of its own and a finite "
                           "fallback, and be one of at most %d",
                           e->kind.name, settings[i].name, MOST_SETTINGS);
        lk_option *option = &e->options[i];
        *option = (lk_option){lk_region_format(&e->region, "%s", settings[i].name), LK_REAL,
                              .min = -INFINITY};
        option->fallback =
            lk_region_format(&e->region, "%s", lk_real_text(settings[i].fallback).text);
        if (!option->name || !option->fallback)
            return LK_NO_MEMORY;
    }
    return LK_OK;
}

static lk_status add(extension_entry made, const lk_extension *extension,
                     _Atomic(const extension_entry *) *list, const lk_option *common)
{
    made.extension = *extension;
    extension_entry *e = lk_region_alloc(&made.region, 1, sizeof *e);
    if (!e)
        return LK_NO_MEMORY;
    *e = made;
    e->kind = (lk_registry_entry){lk_region_format(&e->region, "%s", extension->name), e->options};
    lk_status status = e->kind.name ? copy_settings(e, extension->settings, common) : LK_NO_MEMORY;
    e->next = *list;
    if (status == LK_OK)
        *list = e;
    else
        lk_region_free(&(lk_region){e->region.chunks, NULL});
    return status;
}

static lk_status register_type(const lk_extension *extension, bool is_layer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!extension || !extension->name || !*extension->name || !extension->build ||
        extension->inputs < 0 || extension->inputs > MOST_INPUTS)
        return lk_fail(LK_INVALID, "an extension needs a name, a function, and at most %d inputs",
                       MOST_INPUTS);
    pthread_mutex_lock(&lock);
    lk_status status = LK_OK;
    if (is_layer ? lk_find_layer_type(extension->name, NULL) != NULL
                 : lk_registry_find(&lk_losses, extension->name, NULL) != NULL)
        status = lk_fail(LK_INVALID, "there is a %s '%s' already", is_layer ? "layer" : "loss",
                         extension->name);
    else if (is_layer)
        status = add((extension_entry){.layer = {.build = build_layer,
                                                 .inputs = extension->inputs,
                                                 .rearranges = true,
                                                 .registered = true}},
                     extension, &layers, lk_layer_options);
    else
        status = add((extension_entry){.loss = {.score = score_loss, .registered = true}},
                     extension, &losses, lk_loss_options);
    pthread_mutex_unlock(&lock);
    return status;
}

lk_status lk_register_layer(const lk_extension *layer)
{
    return register_type(layer, true);
}

lk_status lk_register_loss(const lk_extension *loss)
{
    return register_type(loss, false);
}

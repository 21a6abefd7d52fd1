/* The graph that ends a step: it checks and clips the summed gradients, then moves the parameters.
 */
#include "nn/optimizer.h"

#include <string.h>

lk_value lk_moment(lk_update *u, const char *name)
{
    lk_model *model = u->model;
    int index = 0;
    while (index < model->moment_count && strcmp(model->moments[index], name) != 0)
        index++;
    if (index == model->moment_count)
        model->moments[model->moment_count++] = name;
    return lk_span(u->g, model, u->memory->moments[index], u->offset, u->weight->shape);
}

/* Returns the gated value, so that `next` itself need not outlive the assignment. */
lk_value lk_keep(lk_update *u, lk_value moment, lk_value next)
{
    next = lk_select(u->g, u->allowed, next, moment);
    lk_assign(u->g, moment, next);
    return next;
}

static double decay_of(const lk_parameter *p, const lk_tree *optimizer)
{
    if (p->shape.rank < 2 && !lk_get_flag(optimizer, "decay_vectors"))
        return 0;
    return lk_get_real_or(p->layer->options, "weight_decay",
                          lk_get_real(optimizer, "weight_decay"));
}

static double rate_scale_of(const lk_parameter *p)
{
    return lk_get_real_or(p->layer->options, "lr_scale", 1);
}

static const lk_tree *constraint_of(const lk_parameter *p)
{
    return p->shape.rank > 1 && strstr(p->key, "weight")
               ? lk_tree_get(p->layer->options, "constraint")
               : NULL;
}

static bool updated_alike(const lk_parameter *a, const lk_parameter *b, const lk_tree *optimizer)
{
    return !constraint_of(a) && !constraint_of(b) && rate_scale_of(a) == rate_scale_of(b) &&
           decay_of(a, optimizer) == decay_of(b, optimizer);
}

static lk_value clipped_by_value(const lk_update *u, int64_t offset, lk_shape shape)
{
    lk_value gradient = lk_span(u->g, u->model, u->memory->sums, offset, shape);
    if (u->unscale)
        gradient = lk_mul(u->g, gradient, u->unscale);
    double limit = lk_get_real(u->model->train, "clip_value");
    return limit > 0 ? lk_clamp(u->g, gradient, -limit, limit) : gradient;
}

/* The factor that brings the gradient's norm within clip_norm, or NULL. */
static lk_value norm_factor(const lk_update *u)
{
    lk_graph *g = u->g;
    double limit = lk_get_real(u->model->train, "clip_norm");
    if (limit == 0)
        return NULL;
    /* In f64, because the square of an exploding gradient is beyond f32. */
    lk_value gradient =
        lk_cast(g, clipped_by_value(u, 0, LK_SHAPE(u->model->trained_size)), LK_F64);
    lk_value norm = lk_sqrt(g, lk_total(g, lk_square(g, gradient)));
    lk_value factor = lk_div(g, lk_like(g, norm, limit), lk_shift(g, norm, 1e-6));
    return lk_cast(g, lk_min(g, factor, lk_like(g, norm, 1)), u->model->dtype);
}

/* Updates the parameters from `first` to `last` as one array. The padding between them stays 0. */
static void update_stretch(lk_update u, const lk_parameter *first, const lk_parameter *last,
                           lk_value factor)
{
    lk_graph *g = u.g;
    lk_shape shape = first->shape;
    if (last != first)
        shape = LK_SHAPE(last->offset + lk_shape_size(&last->shape) - first->offset);
    u.offset = first->offset;
    u.decay = decay_of(first, u.options);
    u.rate = lk_scale(g, u.rate, rate_scale_of(first));
    u.weight = lk_span(g, u.model, u.memory->parameters, u.offset, shape);
    u.gradient = clipped_by_value(&u, u.offset, shape);
    if (factor)
        u.gradient = lk_mul(g, u.gradient, factor);
    lk_value next = u.model->optimizer->next_weight(&u);
    if (g->status == LK_INVALID) {
        lk_trace_blame(u.options, "optimizer", u.model->optimizer->kind.name);
        return;
    }
    const lk_tree *constraint = constraint_of(first);
    lk_keep(&u, u.weight, constraint ? lk_constrain(g, constraint, next) : next);
    if (constraint && g->status == LK_INVALID)
        lk_trace_blame(constraint, "the constraint on", first->name);
}

static void update_statistic(lk_update u, const lk_parameter *p)
{
    lk_graph *g = u.g;
    lk_value old = lk_span(g, u.model, u.memory->parameters, p->offset, p->shape);
    lk_value sum = lk_span(g, u.model, u.memory->sums, p->sum_offset, p->shape);
    lk_value weight = lk_span(g, u.model, u.memory->sums, p->sum_offset + lk_size(old), LK_SCALAR);
    lk_value change = lk_sub(g, lk_div(g, sum, weight), old);
    lk_value next = lk_add(g, old, lk_scale(g, change, lk_get_real(p->layer->options, "momentum")));
    lk_keep(&u, old, lk_select(g, weight, next, old));
}

/* Reports the step to the host, and returns whether it may change anything. */
static lk_value judge_step(lk_graph *g, const lk_model *model, const lk_memory *memory)
{
    int64_t end = lk_loss_offset(model) + 1;
    lk_value sums = lk_span(g, model, memory->sums, 0, LK_SHAPE(end));
    lk_value finite = lk_finite(g, lk_total(g, lk_sub(g, sums, sums))); /* 0, or NaN */
    lk_value asks = lk_span(g, model, memory->sums, end, LK_SHAPE(LK_ASK_COUNT));
    lk_value failures = lk_span(g, model, memory->sums, end + LK_ASK_FAIL, LK_SCALAR);
    lk_assign(g, LK_ASKS(g, memory, outcome.asks), asks);
    lk_assign(g, LK_REGISTER(g, memory, outcome.loss, LK_F64),
              lk_span(g, model, memory->sums, end - 1, LK_SCALAR));
    lk_assign(g, LK_REGISTER(g, memory, outcome.finite, LK_F64), finite);
    lk_value halted = LK_REGISTER(g, memory, halted, LK_F64), zero = lk_like(g, finite, 0);
    lk_value allowed = lk_select(g, halted, zero, lk_select(g, failures, zero, finite));
    lk_assign(g, halted, lk_equal(g, allowed, zero));
    return allowed;
}

void lk_build_update(lk_graph *g, lk_model *model, const lk_memory *memory)
{
    lk_update u = {.g = g,
                   .model = model,
                   .memory = memory,
                   .options = lk_tree_get(model->train, "optimizer"),
                   .allowed = judge_step(g, model, memory),
                   .rate = LK_REGISTER(g, memory, clock.rate, LK_F64)};
    lk_value updates = LK_REGISTER(g, memory, updates, LK_F64);
    u.count = lk_shift(g, updates, 1);
    lk_keep(&u, updates, u.count);
    if (model->narrow == LK_F16)
        u.unscale = lk_cast(
            g, lk_div(g, lk_like(g, u.rate, 1), LK_REGISTER(g, memory, clock.loss_scale, LK_F64)),
            model->dtype);
    lk_value factor = norm_factor(&u);

    const lk_parameter *first = NULL, *last = NULL;
    for (int i = 0; i < model->parameter_count && g->status == LK_OK; i++) {
        const lk_parameter *p = &model->parameters[i];
        if (p->role == LK_STATISTIC)
            update_statistic(u, p);
        if (p->role != LK_TRAINED)
            continue;
        if (first && (model->optimizer->layerwise || !updated_alike(first, p, u.options))) {
            update_stretch(u, first, last, factor);
            first = NULL;
        }
        first = first ? first : p;
        last = p;
    }
    if (first && g->status == LK_OK)
        update_stretch(u, first, last, factor);
}

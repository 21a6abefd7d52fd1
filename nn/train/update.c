/* The graphs that end a step: they check and clip the summed gradients, move the parameters of the
 * rank's shard, gather those of the others, and apply the constraints. */
#include "nn/optim/optimizer.h"
#include "nn/train/shard.h"

#include <string.h>

lk_value lk_moment(lk_update *u, const char *name)
{
    lk_model *model = u->model;
    int index = 0;
    while (index < model->moment_count && strcmp(model->moments[index], name) != 0)
        index++;
    if (index == model->moment_count)
        model->moments[model->moment_count++] = name;
    return lk_span(u->g, model, u->memory->moments[index], u->place, u->weight->shape);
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

static bool updated_alike(const lk_model *model, const lk_parameter *a, const lk_parameter *b)
{
    const lk_tree *options = lk_tree_get(model->train, "optimizer");
    return !model->optimizer->direction && rate_scale_of(a) == rate_scale_of(b) &&
           decay_of(a, options) == decay_of(b, options);
}

static lk_value clipped_by_value(const lk_update *u, const lk_micro_batch *piece)
{
    lk_value gradient =
        lk_span(u->g, u->model, u->memory->sums, piece->offset, LK_SHAPE(piece->size));
    if (u->unscale)
        gradient = lk_mul(u->g, gradient, u->unscale);
    double limit = lk_get_real(u->model->train, "clip_value");
    return limit > 0 ? lk_clamp(u->g, gradient, -limit, limit) : gradient;
}

/* The factor that brings the gradient's norm within clip_norm, or NULL. */
static lk_value norm_factor(const lk_update *u, const lk_parameter_shard *shard, lk_value *room)
{
    lk_graph *g = u->g;
    double limit = lk_get_real(u->model->train, "clip_norm");
    if (limit == 0)
        return NULL;
    for (int i = 0; i < shard->piece_count; i++)
        room[i] = clipped_by_value(u, &shard->pieces[i]);
    lk_value norm = lk_sqrt(g, lk_sum_all(g, lk_shard_sum_squares(g, shard, room)));
    lk_value factor = lk_div(g, lk_like(g, norm, limit), lk_add_scalar(g, norm, 1e-6));
    return lk_cast(g, lk_min(g, factor, lk_like(g, norm, 1)), u->model->dtype);
}

static lk_update begin_piece(lk_update u, const lk_parameter_shard *shard, int index,
                             lk_value factor)
{
    const lk_micro_batch *piece = &shard->pieces[index];
    const lk_parameter *first = shard->stretches[piece->stretch].first;
    u.place = piece->place;
    u.decay = decay_of(first, u.options);
    u.rate = lk_scale(u.g, u.rate, rate_scale_of(first));
    u.weight = lk_span(u.g, u.model, u.memory->parameters, piece->offset, LK_SHAPE(piece->size));
    u.gradient = clipped_by_value(&u, piece);
    if (factor)
        u.gradient = lk_mul(u.g, u.gradient, factor);
    if (u.model->optimizer->direction)
        u.direction = u.model->optimizer->direction(&u);
    return u;
}

static void end_piece(lk_update *u)
{
    lk_keep(u, u->weight, u->model->optimizer->next_weight(u));
}

/* A parameter's norms may need the pieces of other ranks, so all directions come first. */
static void update_layerwise(lk_update u, const lk_parameter_shard *shard, lk_value factor,
                             lk_value *room)
{
    lk_graph *g = u.g;
    lk_update *updates = lk_graph_alloc(g, shard->piece_count, sizeof *updates);
    if (!updates)
        return;
    for (int i = 0; i < shard->piece_count; i++) {
        updates[i] = begin_piece(u, shard, i, factor);
        room[i] = updates[i].direction;
    }
    lk_value direction_norms = lk_sqrt(g, lk_shard_sum_squares(g, shard, room));
    for (int i = 0; i < shard->piece_count; i++)
        room[i] = updates[i].weight;
    lk_value weight_norms = lk_sqrt(g, lk_shard_sum_squares(g, shard, room));
    for (int i = 0; i < shard->piece_count; i++) {
        int stretch = shard->pieces[i].stretch;
        if (shard->stretches[stretch].first->shape.rank > 1) {
            updates[i].weight_norm = lk_slice(g, weight_norms, 0, stretch, 1);
            updates[i].direction_norm = lk_slice(g, direction_norms, 0, stretch, 1);
        }
        end_piece(&updates[i]);
    }
}

static void update_shard(lk_update u)
{
    lk_graph *g = u.g;
    lk_parameter_shard shard = lk_shard_cut(g, u.model, u.memory, updated_alike);
    lk_value *room = lk_graph_alloc(g, shard.piece_count, sizeof(lk_value));
    if (g->status != LK_OK || shard.stretch_count == 0)
        return;
    lk_value factor = norm_factor(&u, &shard, room);
    if (u.model->optimizer->direction)
        update_layerwise(u, &shard, factor, room);
    for (int i = 0; !u.model->optimizer->direction && i < shard.piece_count; i++) {
        lk_update piece = begin_piece(u, &shard, i, factor);
        end_piece(&piece);
    }
    if (g->status == LK_INVALID)
        lk_forward_blame(u.options, "optimizer", u.model->optimizer->kind.name);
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

static lk_value sums_are_finite(lk_graph *g, const lk_model *model, void *sums)
{
    const lk_division *d = &model->division;
    int64_t end = lk_loss_offset(model) + 1, gradients = lk_model_bucketed_size(model);
    if (!d->sharded)
        return lk_finite(g, lk_nan_if_nonfinite(g, lk_span(g, model, sums, 0, LK_SHAPE(end))));
    lk_value buckets = lk_span(g, model, sums, 0, LK_SHAPE(d->buckets, d->bucket_size));
    lk_value own = lk_nan_if_nonfinite(g, lk_slice(g, buckets, 1, d->shard_start, d->shard_size));
    lk_value rest =
        lk_nan_if_nonfinite(g, lk_span(g, model, sums, gradients, LK_SHAPE(end - gradients)));
    return lk_finite(g, lk_add(g, lk_all_reduce(g, own), rest));
}

/* Reports the step to the host, and returns whether it may change anything. */
static lk_value judge_step(lk_graph *g, const lk_model *model, const lk_train_buffers *memory)
{
    int64_t end = lk_loss_offset(model) + 1;
    lk_value finite = sums_are_finite(g, model, memory->sums);
    /* Bitwise sums hear nothing from a rank without micro-batches. */
    lk_value asks = model->bitwise ? lk_all_reduce(g, LK_ASKS(g, memory, clock.asks))
                                   : lk_span(g, model, memory->sums, end, LK_SHAPE(LK_ASK_COUNT));
    lk_value failures =
        lk_reshape(g, lk_positive(g, lk_slice(g, asks, 0, LK_ASK_FAIL, 1)), LK_SCALAR);
    lk_assign(g, LK_ASKS(g, memory, outcome.asks), asks);
    lk_assign(g, LK_REGISTER(g, memory, outcome.loss, LK_F64),
              lk_span(g, model, memory->sums, end - 1, LK_SCALAR));
    lk_assign(g, LK_REGISTER(g, memory, outcome.finite, LK_F64), finite);
    lk_value halted = LK_REGISTER(g, memory, halted, LK_F64), zero = lk_like(g, finite, 0);
    lk_value allowed = lk_select(g, halted, zero, lk_select(g, failures, zero, finite));
    lk_assign(g, halted, lk_equal(g, allowed, zero));
    return allowed;
}

void lk_build_update(lk_graph *g, lk_model *model, const lk_train_buffers *memory)
{
    lk_update u = {.g = g,
                   .model = model,
                   .memory = memory,
                   .options = lk_tree_get(model->train, "optimizer"),
                   .allowed = judge_step(g, model, memory),
                   .rate = LK_REGISTER(g, memory, clock.rate, LK_F64)};
    lk_value updates = LK_REGISTER(g, memory, updates, LK_F64);
    u.count = lk_add_scalar(g, updates, 1);
    lk_keep(&u, updates, u.count);
    if (model->autocast == LK_F16)
        u.unscale = lk_cast(
            g, lk_div(g, lk_like(g, u.rate, 1), LK_REGISTER(g, memory, clock.loss_scale, LK_F64)),
            model->dtype);
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].role == LK_STATISTIC)
            update_statistic(u, &model->parameters[i]);
    update_shard(u);
    const lk_division *d = &model->division;
    for (int64_t bucket = 0; d->sharded && bucket < d->buckets; bucket++)
        lk_exchange(g,
                    lk_span(g, model, memory->parameters, bucket * d->bucket_size,
                            LK_SHAPE(d->bucket_size)),
                    LK_ALL_GATHER);
}

void lk_build_constraints(lk_graph *g, lk_model *model, const lk_train_buffers *memory)
{
    lk_value halted = LK_REGISTER(g, memory, halted, LK_F64);
    for (int i = 0; i < model->parameter_count && g->status == LK_OK; i++) {
        const lk_parameter *p = &model->parameters[i];
        const lk_tree *constraint = lk_tree_get(p->layer->options, "constraint");
        if (!constraint || p->role != LK_TRAINED || !lk_parameter_takes_constraint(p))
            continue;
        lk_value weight = lk_span(g, model, memory->parameters, p->offset, p->shape);
        lk_assign(g, weight, lk_select(g, halted, weight, lk_constrain(g, constraint, weight)));
        if (g->status == LK_INVALID)
            lk_forward_blame(constraint, "the constraint on", p->name);
    }
}

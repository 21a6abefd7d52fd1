/* The graphs that move the parameters. An update checks and clips the summed gradients, moves the
 * parameters of the rank's shard, and all-gathers those of the others. */
#include "nn/model/values.h"
#include "nn/optim/constraint.h"
#include "nn/optim/optimizer.h"
#include "nn/train/gatherer.h"
#include "nn/train/graphs.h"
#include "nn/train/shard.h"

typedef struct updater {
    lk_update common; /* to all segments */
    const lk_buffer_layout *layout;
    const lk_train_buffers *buffers;
    lk_parameter_shard shard;
    lk_value unscale;     /* undoes the loss scale, or NULL */
    lk_value clip_factor; /* brings the gradient's norm within clip_norm, or NULL */
    lk_value *values;     /* room for one of each segment */
} updater;

static double decay_of(const lk_model *model, const lk_parameter *p)
{
    double common = lk_get_real(lk_tree_get(model->train, "optimizer"), "weight_decay");
    return lk_parameter_decays(model, p) ? lk_get_real_or(p->layer->options, "weight_decay", common)
                                         : 0;
}

static double rate_scale_of(const lk_parameter *p)
{
    return lk_get_real_or(p->layer->options, "lr_scale", 1);
}

static bool updated_alike(const lk_model *model, const lk_parameter *a, const lk_parameter *b)
{
    return !model->optimizer->direction && rate_scale_of(a) == rate_scale_of(b) &&
           decay_of(model, a) == decay_of(model, b);
}

static lk_value segment_of(const updater *up, void *buffer, bool is_sharded,
                           const lk_shard_segment *segment)
{
    return lk_span(up->common.g, up->layout, buffer,
                   is_sharded ? segment->shard_offset : segment->offset, LK_SHAPE(segment->size));
}

static lk_value clipped_by_value(const updater *up, const lk_shard_segment *segment)
{
    lk_graph *g = up->common.g;
    lk_value gradient =
        segment_of(up, up->buffers->gradients, up->layout->shards_gradients, segment);
    if (up->unscale)
        gradient = lk_mul(g, gradient, up->unscale);
    double limit = lk_get_real(up->common.model->train, "clip_value");
    return limit > 0 ? lk_clamp(g, gradient, -limit, limit) : gradient;
}

static lk_value find_clip_factor(const updater *up)
{
    lk_graph *g = up->common.g;
    double limit = lk_get_real(up->common.model->train, "clip_norm");
    if (limit == 0)
        return NULL;
    for (int i = 0; i < up->shard.segment_count; i++)
        up->values[i] = clipped_by_value(up, &up->shard.segments[i]);
    lk_value norm = lk_sqrt(g, lk_sum_all(g, lk_shard_sum_squares(g, &up->shard, up->values)));
    lk_value factor = lk_div(g, lk_like(g, norm, limit), lk_add_scalar(g, norm, 1e-6));
    return lk_cast(g, lk_min(g, factor, lk_like(g, norm, 1)), up->common.model->dtype);
}

static lk_update begin_segment(const updater *up, int index)
{
    const lk_shard_segment *segment = &up->shard.segments[index];
    const lk_parameter *first = up->shard.ranges[segment->range].first;
    lk_update u = up->common;
    for (int i = 0; i < u.model->moment_count; i++)
        u.moments[i] =
            (char *)up->buffers->moments[i] + lk_layout_bytes(up->layout, segment->shard_offset);
    u.decay = decay_of(u.model, first);
    u.rate = lk_scale(u.g, u.rate, rate_scale_of(first));
    u.weight = segment_of(up, up->buffers->parameters, up->layout->shards_parameters, segment);
    u.gradient = clipped_by_value(up, segment);
    if (up->clip_factor)
        u.gradient = lk_mul(u.g, u.gradient, up->clip_factor);
    if (u.model->optimizer->direction)
        u.direction = u.model->optimizer->direction(&u);
    return u;
}

static void end_segment(lk_update u)
{
    lk_keep(&u, u.weight, u.model->optimizer->next_weight(&u));
}

/* A parameter's norms may need the segments of other ranks, so all directions come first. */
static void update_layerwise(const updater *up)
{
    lk_graph *g = up->common.g;
    const lk_parameter_shard *shard = &up->shard;
    lk_update *updates = lk_graph_alloc(g, shard->segment_count, sizeof *updates);
    if (!updates)
        return;
    for (int i = 0; i < shard->segment_count; i++) {
        updates[i] = begin_segment(up, i);
        up->values[i] = updates[i].direction;
    }
    lk_value direction_norms = lk_sqrt(g, lk_shard_sum_squares(g, shard, up->values));
    for (int i = 0; i < shard->segment_count; i++)
        up->values[i] = updates[i].weight;
    lk_value weight_norms = lk_sqrt(g, lk_shard_sum_squares(g, shard, up->values));
    for (int i = 0; i < shard->segment_count; i++) {
        int range = shard->segments[i].range;
        if (shard->ranges[range].first->shape.rank > 1) {
            updates[i].weight_norm = lk_slice(g, weight_norms, 0, range, 1);
            updates[i].direction_norm = lk_slice(g, direction_norms, 0, range, 1);
        }
        end_segment(updates[i]);
    }
}

static void update_shard(updater *up)
{
    lk_graph *g = up->common.g;
    up->shard = lk_shard_cut(g, up->layout, up->buffers, updated_alike);
    up->values = lk_graph_alloc(g, up->shard.segment_count, sizeof(lk_value));
    if (g->status != LK_OK || up->shard.range_count == 0)
        return;
    up->clip_factor = find_clip_factor(up);
    if (up->common.model->optimizer->direction)
        update_layerwise(up);
    else
        for (int i = 0; i < up->shard.segment_count; i++)
            end_segment(begin_segment(up, i));
}

static void update_statistic(updater *up, int index)
{
    lk_graph *g = up->common.g;
    const lk_parameter *p = &up->common.model->parameters[index];
    int64_t offset = up->layout->offsets[index].gradient;
    lk_value old = lk_parameter_value(g, up->layout, up->buffers, p);
    lk_value sum = lk_span(g, up->layout, up->buffers->gradients, offset, p->shape);
    lk_value weight =
        lk_span(g, up->layout, up->buffers->gradients, offset + lk_size(old), LK_SCALAR);
    lk_value change = lk_sub(g, lk_div(g, sum, weight), old);
    lk_value next = lk_add(g, old, lk_scale(g, change, lk_get_real(p->layer->options, "momentum")));
    lk_keep(&up->common, old, lk_select(g, weight, next, old));
}

/* The statistics and the loss count too. */
static lk_value gradients_are_finite(lk_graph *g, const lk_buffer_layout *layout, void *gradients)
{
    int64_t end = lk_layout_loss_offset(layout) + 1, bucketed = lk_layout_bucketed_size(layout);
    if (!layout->sharded && !layout->shards_gradients)
        return lk_finite(g,
                         lk_nan_if_nonfinite(g, lk_span(g, layout, gradients, 0, LK_SHAPE(end))));
    lk_value buckets =
        lk_span(g, layout, gradients, 0, LK_SHAPE(layout->buckets, layout->bucket_size));
    lk_value own =
        lk_nan_if_nonfinite(g, lk_slice(g, buckets, 1, layout->shard_start, layout->shard_size));
    lk_value rest =
        lk_nan_if_nonfinite(g, lk_span(g, layout, gradients, bucketed, LK_SHAPE(end - bucketed)));
    return lk_finite(g, lk_add(g, lk_all_reduce(g, own), rest));
}

/* Writes the step's outcome for the host, and returns whether the step may change anything. */
static lk_value check_step(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers)
{
    int64_t loss = lk_layout_loss_offset(layout);
    lk_value finite = gradients_are_finite(g, layout, buffers->gradients);
    /* Bitwise sums hear nothing from a rank without micro-batches, and the gradients of L-BFGS may
     * be from the step before. */
    bool flags_go_alone = layout->model->bitwise || layout->model->history_size;
    lk_value flags = flags_go_alone ? lk_all_reduce(g, LK_CONTROL_FLAGS(g, buffers, inputs))
                                    : lk_span(g, layout, buffers->gradients, loss + 1,
                                              LK_SHAPE(LK_CONTROL_COUNT));
    lk_value failures =
        lk_reshape(g, lk_positive(g, lk_slice(g, flags, 0, LK_CONTROL_FAIL, 1)), LK_SCALAR);
    lk_assign(g, LK_CONTROL_FLAGS(g, buffers, outcome), flags);
    lk_assign(g, LK_STEP_SCALAR(g, buffers, outcome.loss),
              lk_span(g, layout, buffers->gradients, loss, LK_SCALAR));
    int terms = lk_layout_term_count(layout);
    if (terms)
        lk_assign(g, lk_input(g, buffers->scalars->outcome.terms, LK_F64, LK_SHAPE(terms)),
                  lk_span(g, layout, buffers->gradients, loss - terms, LK_SHAPE(terms)));
    lk_assign(g, LK_STEP_SCALAR(g, buffers, outcome.finite), finite);
    lk_value halted = LK_STEP_SCALAR(g, buffers, halted), zero = lk_like(g, finite, 0);
    lk_value allowed = lk_select(g, halted, zero, lk_select(g, failures, zero, finite));
    lk_assign(g, halted, lk_equal(g, allowed, zero));
    return allowed;
}

void lk_build_update(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers)
{
    const lk_model *model = layout->model;
    lk_update u = {g, model, .options = lk_tree_get(model->train, "optimizer")};
    u.allowed = check_step(g, layout, buffers);
    u.rate = LK_STEP_SCALAR(g, buffers, inputs.rate);
    lk_value updates = LK_STEP_SCALAR(g, buffers, updates);
    u.count = lk_add_scalar(g, updates, 1);
    lk_keep(&u, updates, u.count);

    updater up = {u, layout, .buffers = buffers};
    if (model->autocast == LK_F16) {
        lk_value scale = LK_STEP_SCALAR(g, buffers, inputs.loss_scale);
        up.unscale = lk_cast(g, lk_div(g, lk_like(g, scale, 1), scale), model->dtype);
    }
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].role == LK_STATISTIC && !buffers->only_reads)
            update_statistic(&up, i);
    if (model->optimizer->next_weight)
        update_shard(&up);
    int64_t size = layout->bucket_size;
    for (int64_t bucket = 0; layout->sharded && bucket < layout->buckets; bucket++)
        lk_exchange(g, lk_span(g, layout, buffers->parameters, bucket * size, LK_SHAPE(size)),
                    LK_ALL_GATHER);
}

static lk_value constrained(lk_graph *g, const lk_train_buffers *buffers, const lk_parameter *p,
                            lk_value weight)
{
    return lk_select(g, LK_STEP_SCALAR(g, buffers, halted), weight, lk_constrain(g, p, weight));
}

/* A constraint needs the whole weight. */
static void constrain_flat(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers, const lk_flat_parameter *flat)
{
    lk_value whole = NULL;
    LK_EACH (p, layout->model->parameters + flat->first, flat->end - flat->first) {
        if (!lk_constraint_of(p) || lk_layout_flat_of(layout, p) != flat)
            continue;
        if (!whole) {
            whole = lk_gather_flat(g, layout, buffers->parameters, flat);
            lk_wait_for_exchanges(g);
        }
        lk_own_part own = lk_layout_own_part(layout, p);
        lk_value next = constrained(g, buffers, p, lk_part_of_flat(g, layout, whole, p));
        next = lk_reshape(g, next, LK_SHAPE(lk_size(next)));
        if (own.size > 0)
            lk_assign(g, lk_span(g, layout, buffers->parameters, own.offset, LK_SHAPE(own.size)),
                      lk_slice(g, next, 0, own.first, own.size));
    }
}

void lk_build_constraints(lk_graph *g, const lk_buffer_layout *layout,
                          const lk_train_buffers *buffers)
{
    bool has_any = false;
    LK_EACH (flat, layout->flats, layout->flat_count)
        constrain_flat(g, layout, buffers, flat);
    LK_EACH (p, layout->model->parameters, layout->model->parameter_count) {
        has_any |= lk_constraint_of(p) != NULL;
        if (lk_constraint_of(p) && !layout->shards_parameters && !buffers->only_reads) {
            lk_value weight = lk_parameter_value(g, layout, buffers, p);
            lk_assign(g, weight, constrained(g, buffers, p, weight));
        }
    }
    if (has_any && buffers->shares_parameters) /* as a barrier, for the ranks that only read */
        lk_exchange(g, LK_STEP_SCALAR(g, buffers, sink), LK_ALL_REDUCE);
}

void lk_build_average(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers)
{
    lk_shape shape = LK_SHAPE(lk_layout_average_size(layout));
    if (shape.dims[0] == 0)
        return;
    lk_value old = lk_span(g, layout, buffers->average, 0, shape);
    lk_value change = lk_sub(g, lk_span(g, layout, buffers->parameters, 0, shape), old);
    lk_value next = lk_add(g, old, lk_scale(g, change, 1 - layout->model->ema));
    lk_assign(g, old, lk_select(g, LK_STEP_SCALAR(g, buffers, halted), old, next));
}

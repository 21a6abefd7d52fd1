/* The graphs that run over a batch: counts, gradients and predictions. */
#include "nn/model/layer.h"

static lk_value slot(lk_graph *g, double *array, int index)
{
    return lk_input(g, array ? array + index : NULL, LK_F64, LK_SCALAR);
}

/* Adds one micro-batch's counts to their row. A sum over the ranks in which all but one give zero
 * is exact, so with a row for each micro-batch no bit depends on the ranks. */
static void put_counts(const lk_forward *t, lk_value counts, int standing)
{
    lk_graph *g = t->g;
    const lk_model *model = t->model;
    int64_t rows = lk_model_count_rows(model), losses = model->loss_count;
    lk_value terms = lk_input(g, t->memory->counts + losses, LK_F64, LK_SHAPE(rows, losses));
    counts = lk_expand(g, counts, terms->shape);
    if (model->bitwise) {
        lk_value starts =
            lk_mul(g, lk_index(g, LK_SHAPE(rows, 1)), lk_integer(g, model->micro_batch_size));
        lk_value is_own = lk_equal(g, starts, LK_REGISTER(g, t->memory, clock.first, LK_I64));
        counts = lk_select(g, is_own, counts, lk_like(g, counts, 0));
    }
    counts = standing & LK_ACCUMULATE_SUMS ? lk_add(g, terms, counts) : counts;
    if (standing & LK_EXCHANGE_SUMS)
        lk_assign(g, lk_input(g, t->memory->counts, LK_F64, LK_SHAPE(1, losses)),
                  lk_sum(g, lk_all_reduce(g, counts), LK_AXIS(0)));
    else
        lk_assign(g, terms, counts);
}

bool lk_build_counts(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                     const lk_batch *batch, int standing)
{
    /* As in training, where a target may be cropped. */
    lk_forward t = {.g = g, .model = model, .memory = memory, .training = true};
    lk_value *counts = lk_graph_alloc(g, model->loss_count, sizeof(lk_value));
    bool needed = false;
    if (!counts || !lk_forward_run(&t, batch))
        return true;
    for (int i = 0; i < model->loss_count; i++) {
        lk_ratio loss = lk_forward_loss(&t, &model->losses[i]);
        needed |= loss.count_per_example == 0;
        counts[i] =
            loss.count_per_example == 0 ? lk_sum_all(g, loss.counts) : lk_constant(g, LK_F64, 0);
        counts[i] = lk_reshape(g, lk_cast(g, counts[i], LK_F64), LK_SHAPE(1));
    }
    put_counts(&t, lk_concat(g, counts, model->loss_count, 0), standing);
    return needed;
}

lk_value lk_forward_objective(lk_forward *t)
{
    lk_graph *g = t->g;
    lk_value total = NULL;
    for (int i = 0; i < t->model->loss_count; i++) {
        const lk_criterion *measure = &t->model->losses[i];
        lk_ratio loss = lk_forward_loss(t, measure);
        lk_value count = slot(g, t->memory->counts, i);
        if (loss.count_per_example != 0)
            count = lk_scale(g, LK_REGISTER(g, t->memory, clock.examples, LK_F64),
                             loss.count_per_example);
        lk_value divisor = lk_select(g, lk_positive(g, count), count, lk_like(g, count, 1));
        lk_value share =
            lk_div(g, lk_like(g, count, lk_get_real(measure->options, "weight")), divisor);
        lk_value term = lk_mul(g, lk_sum_all(g, loss.scores), lk_real(t, share));
        total = total ? lk_add(g, total, term) : term;
    }
    return total;
}

void lk_forward_backward(lk_forward *t, lk_value objective, lk_gradient_sink *sink, void *context)
{
    lk_graph *g = t->g;
    const lk_model *model = t->model;
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].role != LK_TRAINED)
            t->parameters[i] = NULL;
    if (model->autocast == LK_F16)
        objective =
            lk_mul(g, objective, lk_real(t, LK_REGISTER(g, t->memory, clock.loss_scale, LK_F64)));
    lk_backward(g, objective, t->parameters, model->parameter_count, sink, context);
}

typedef struct collector {
    lk_forward trace;
    int standing;
    int64_t unsent; /* the buckets, from the first on, that have not been exchanged */
} collector;

static void put_sum(const collector *c, int64_t offset, lk_value x)
{
    const lk_forward *t = &c->trace;
    lk_value sum = lk_span(t->g, t->model, t->memory->sums, offset, x->shape);
    x = lk_cast(t->g, x, sum->dtype);
    lk_assign(t->g, sum, c->standing & LK_ACCUMULATE_SUMS ? lk_add(t->g, sum, x) : x);
}

static void send(const collector *c, int64_t offset, int64_t size, lk_exchange_kind kind)
{
    const lk_forward *t = &c->trace;
    if (c->standing & LK_EXCHANGE_SUMS)
        lk_exchange(t->g, lk_span(t->g, t->model, t->memory->sums, offset, LK_SHAPE(size)), kind);
}

static void send_buckets_from(collector *c, int64_t offset)
{
    const lk_division *d = &c->trace.model->division;
    for (; c->unsent > 0 && (c->unsent - 1) * d->bucket_size >= offset; c->unsent--)
        send(c, (c->unsent - 1) * d->bucket_size, d->bucket_size,
             (d->sharded ? LK_REDUCE_SCATTER : LK_ALL_REDUCE) | LK_LOSSY);
}

/* Gradients arrive in the reverse of the parameters' order, so all from this one on are complete.
 */
static void put_gradient(void *context, int index, lk_value gradient)
{
    collector *c = context;
    int64_t offset = c->trace.model->parameters[index].offset;
    put_sum(c, offset, gradient);
    send_buckets_from(c, offset);
}

void lk_build_gradients(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                        const lk_batch *batch, int standing)
{
    collector c = {{.g = g, .model = model, .memory = memory, .training = true},
                   standing,
                   model->division.buckets};
    lk_forward *t = &c.trace;
    if (!lk_forward_run(t, batch))
        return;
    for (int i = 0; i < model->parameter_count; i++)
        if (t->observations[i])
            put_sum(&c, model->parameters[i].sum_offset, t->observations[i]);
    lk_value objective = lk_forward_objective(t);
    put_sum(&c, lk_loss_offset(model), objective);
    put_sum(&c, lk_loss_offset(model) + 1, LK_ASKS(g, memory, clock.asks));
    int64_t gradients = lk_model_bucketed_size(model);
    send(&c, gradients, model->sums_size - gradients, LK_ALL_REDUCE);
    lk_forward_backward(t, objective, put_gradient, &c);
    send_buckets_from(&c, 0);
}

static lk_value shown(lk_forward *t, lk_output_id signal)
{
    lk_value x = lk_fill(t->g, lk_real(t, t->signals[signal]), t->masks[signal], 0);
    lk_shape shape = x->shape;
    shape.dims[0] = lk_model_copies(t->model, signal);
    if (shape.dims[0] == 1)
        return x;
    if (shape.rank == LK_MAX_RANK)
        return lk_graph_fail(t->g, "a stack of %s has too many axes", lk_example_text(x).text);
    return lk_reshape(t->g, lk_by_example(t, signal, x), lk_shape_batch(t->rows, &shape));
}

void lk_build_outputs(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                      const lk_batch *batch, const lk_output_id *signals, int count,
                      lk_value *values)
{
    lk_forward t = {.g = g, .model = model, .memory = memory};
    bool traced = lk_forward_run(&t, batch);
    for (int i = 0; i < count; i++)
        values[i] = traced ? shown(&t, signals[i]) : LK_NONE;
}

void lk_build_checked_outputs(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                              const lk_batch *batch, const bool *needed,
                              const lk_output_id *signals, int count, lk_value *values)
{
    lk_forward t = {.g = g, .model = model, .memory = memory};
    t.faults = lk_graph_alloc(g, model->class_check_count, sizeof(lk_value));
    bool traced = lk_forward_run(&t, batch);
    lk_value valid = traced ? lk_valid_examples(&t, needed) : NULL;
    for (int i = 0; i < count; i++) {
        values[i] = traced ? shown(&t, signals[i]) : LK_NONE;
        if (valid)
            values[i] =
                lk_fill(g, values[i], lk_real(&t, lk_reshape(g, valid, LK_SHAPE(t.rows))), NAN);
    }
}

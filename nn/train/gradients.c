/* The graphs that run over a micro-batch in training: counts and gradients. */
#include "nn/train/gradients.h"

#include "nn/loss/loss.h"
#include "nn/train/gradient_scatter.h"
#include "nn/train/graphs.h"

/* Adds one micro-batch's counts to their row. A sum over the ranks in which all but one give zero
 * is exact, so with a row for each micro-batch no bit depends on the ranks. */
static void put_counts(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                       lk_value counts, int flags)
{
    const lk_model *model = layout->model;
    int64_t rows = lk_layout_count_rows(layout), losses = model->loss_count;
    lk_value terms = lk_input(g, buffers->counts + losses, LK_F64, LK_SHAPE(rows, losses));
    counts = lk_expand(g, counts, terms->shape);
    if (model->bitwise) {
        lk_value starts =
            lk_mul(g, lk_index(g, LK_SHAPE(rows, 1)), lk_integer(g, model->micro_batch_size));
        lk_value is_own =
            lk_equal(g, starts, lk_input(g, &buffers->scalars->inputs.first, LK_I64, LK_SCALAR));
        counts = lk_select(g, is_own, counts, lk_like(g, counts, 0));
    }
    if (flags & LK_ACCUMULATE_GRADIENTS)
        counts = lk_add(g, terms, counts);
    if (flags & LK_EXCHANGE_GRADIENTS)
        lk_assign(g, lk_input(g, buffers->counts, LK_F64, LK_SHAPE(1, losses)),
                  lk_sum(g, lk_all_reduce(g, counts), LK_AXIS(0)));
    else
        lk_assign(g, terms, counts);
}

bool lk_build_counts(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                     const lk_batch *batch, int flags)
{
    const lk_model *model = layout->model;
    /* As in training, where a target may be cropped. */
    lk_forward f = lk_forward_over(g, layout, buffers, true);
    lk_value *counts = lk_graph_alloc(g, model->loss_count, sizeof(lk_value));
    bool needed = false;
    lk_forward_needs_only(&f, -1);
    if (!counts || !lk_forward_run(&f, batch))
        return true;
    for (int i = 0; i < model->loss_count; i++) {
        lk_ratio loss = lk_forward_loss(&f, &model->losses[i]);
        needed |= loss.count_per_example == 0;
        counts[i] =
            loss.count_per_example == 0 ? lk_sum_all(g, loss.counts) : lk_constant(g, LK_F64, 0);
        counts[i] = lk_reshape(g, lk_cast(g, counts[i], LK_F64), LK_SHAPE(1));
    }
    put_counts(g, layout, buffers, lk_concat(g, counts, model->loss_count, 0), flags);
    return needed;
}

lk_value lk_training_loss(lk_forward *f, const lk_train_buffers *buffers, lk_value *terms)
{
    lk_graph *g = f->g;
    lk_value total = NULL;
    for (int i = 0; i < f->model->loss_count; i++) {
        const lk_criterion *criterion = &f->model->losses[i];
        lk_ratio loss = lk_forward_loss(f, criterion);
        lk_value count = lk_input(g, buffers->counts + i, LK_F64, LK_SCALAR);
        if (loss.count_per_example != 0)
            count =
                lk_scale(g, LK_STEP_SCALAR(g, buffers, inputs.examples), loss.count_per_example);
        lk_value divisor = lk_select(g, lk_positive(g, count), count, lk_like(g, count, 1));
        lk_value factor =
            lk_div(g, lk_like(g, count, lk_get_real(criterion->options, "weight")), divisor);
        lk_value sum = lk_sum_all(g, loss.scores), term = lk_mul(g, sum, lk_real(f, factor));
        if (terms && i < LK_LOGGED_TERMS)
            terms[i] = lk_div(g, sum, lk_real(f, divisor));
        total = total ? lk_add(g, total, term) : term;
    }
    return total;
}

void lk_backward_pass(lk_forward *f, const lk_train_buffers *buffers, lk_value loss,
                      lk_gradient_sink *sink, lk_layers_done *done, void *context)
{
    lk_graph *g = f->g;
    const lk_model *model = f->model;
    lk_value *trained = lk_graph_alloc(g, model->parameter_count, sizeof(lk_value));
    if (!trained)
        return;
    for (int i = 0; i < model->parameter_count; i++)
        trained[i] = model->parameters[i].role == LK_TRAINED ? f->parameters[i] : NULL;
    if (model->autocast == LK_F16)
        loss = lk_mul(g, loss, lk_real(f, LK_STEP_SCALAR(g, buffers, inputs.loss_scale)));
    lk_gatherer_begin_backward(f, done, context);
    lk_backward(g, loss, trained, model->parameter_count, sink, context);
    lk_gatherer_end_backward(f);
}

typedef struct collector {
    lk_graph *g;
    const lk_buffer_layout *layout;
    void *gradients;
    int flags;
    int64_t unsent; /* the buckets, from the first on, that have not been exchanged */
} collector;

static void put(const collector *c, int64_t offset, lk_value x)
{
    lk_value sum = lk_span(c->g, c->layout, c->gradients, offset, x->shape);
    x = lk_cast(c->g, x, sum->dtype);
    lk_assign(c->g, sum, c->flags & LK_ACCUMULATE_GRADIENTS ? lk_add(c->g, sum, x) : x);
}

static void send(const collector *c, int64_t offset, int64_t size, lk_exchange_kind kind)
{
    if (c->flags & LK_EXCHANGE_GRADIENTS)
        lk_exchange(c->g, lk_span(c->g, c->layout, c->gradients, offset, LK_SHAPE(size)), kind);
}

static void send_buckets_from(collector *c, int64_t offset)
{
    int64_t size = c->layout->bucket_size;
    for (; c->unsent > 0 && (c->unsent - 1) * size >= offset; c->unsent--)
        send(c, (c->unsent - 1) * size, size,
             (c->layout->sharded ? LK_REDUCE_SCATTER : LK_ALL_REDUCE) | LK_LOSSY);
}

/* Gradients arrive in the reverse of the parameters' order, so all later ones are complete. */
static void put_gradient(void *context, int index, lk_value gradient)
{
    collector *c = context;
    int64_t offset = c->layout->offsets[index].gradient;
    put(c, offset, gradient);
    send_buckets_from(c, offset);
}

void lk_build_gradients(lk_graph *g, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers, const lk_batch *batch, int flags)
{
    collector c = {g, layout, buffers->gradients, flags, .unsent = layout->buckets};
    lk_forward f = lk_forward_over(g, layout, buffers, true);
    if (!lk_forward_run(&f, batch))
        return;
    for (int i = 0; i < f.model->parameter_count; i++)
        if (f.observations[i])
            put(&c, layout->offsets[i].gradient, f.observations[i]);
    lk_value terms[LK_LOGGED_TERMS] = {0}, loss = lk_training_loss(&f, buffers, terms);
    for (int i = 0, count = lk_layout_term_count(layout); i < count && terms[i]; i++)
        put(&c, lk_layout_loss_offset(layout) - count + i, terms[i]);
    put(&c, lk_layout_loss_offset(layout), loss);
    put(&c, lk_layout_loss_offset(layout) + 1, LK_CONTROL_FLAGS(g, buffers, inputs));
    int64_t bucketed = lk_layout_bucketed_size(layout);
    send(&c, bucketed, layout->gradients_size - bucketed, LK_ALL_REDUCE);
    if (layout->shards_gradients) {
        lk_scatter_gradients(&f, layout, buffers, loss, flags & LK_ACCUMULATE_GRADIENTS);
        return;
    }
    lk_backward_pass(&f, buffers, loss, put_gradient, NULL, &c);
    send_buckets_from(&c, 0);
}

#include "nn/train/gradient_scatter.h"

#include "nn/train/gatherer.h"
#include "nn/train/gradients.h"

/* The flat parameters are sent from the last to the first. */
typedef struct scatterer {
    lk_graph *g;
    const lk_buffer_layout *layout;
    void *gradients;
    bool accumulates;
    lk_value *wholes;   /* for each flat parameter */
    bool *has_gradient; /* for each parameter */
    int unsent, unkept; /* so many flat parameters, from the first on */
} scatterer;

static void put_gradient(void *context, int index, lk_value gradient)
{
    scatterer *s = context;
    const lk_parameter *p = &s->layout->model->parameters[index];
    ptrdiff_t flat = lk_layout_flat_of(s->layout, p) - s->layout->flats;
    if (flat >= s->unsent)
        lk_graph_fail(s->g, "the gradient of %s comes after its reduce-scatter", p->name);
    lk_assign(s->g, lk_part_of_flat(s->g, s->layout, s->wholes[flat], p), gradient);
    s->has_gradient[index] = true;
}

static void clear(lk_graph *g, lk_value whole, int64_t start, int64_t end)
{
    if (start < end)
        lk_assign(g, lk_slice(g, whole, 0, start, end - start), lk_like(g, whole, 0));
}

static void send(const scatterer *s, const lk_flat_parameter *flat, lk_value whole)
{
    const lk_buffer_layout *l = s->layout;
    int64_t filled = 0;
    for (int i = flat->first; i < flat->end; i++)
        if (s->has_gradient[i]) {
            int64_t start = l->offsets[i].value - flat->offset;
            clear(s->g, whole, filled, start);
            filled = start + lk_shape_size(&l->model->parameters[i].shape);
        }
    clear(s->g, whole, filled, lk_size(whole));
    lk_exchange(s->g, whole, LK_REDUCE_SCATTER | LK_LOSSY);
}

static void keep_slice(const scatterer *s, const lk_flat_parameter *flat, lk_value whole)
{
    lk_graph *g = s->g;
    lk_value own = lk_slice(g, whole, 0, s->layout->rank * flat->slice, flat->slice);
    lk_value sum = lk_span(g, s->layout, s->gradients, flat->shard_offset, own->shape);
    lk_assign(g, sum, s->accumulates ? lk_add(g, sum, own) : own);
}

static void layers_done(void *context, const lk_layer *first)
{
    scatterer *s = context;
    const lk_flat_parameter *flats = s->layout->flats;
    for (; s->unkept > s->unsent; s->unkept--)
        keep_slice(s, &flats[s->unkept - 1], s->wholes[s->unkept - 1]);
    for (; s->unsent > 0; s->unsent--) {
        const lk_flat_parameter *flat = &flats[s->unsent - 1];
        if (s->layout->model->parameters[flat->first].layer < first)
            break;
        send(s, flat, s->wholes[s->unsent - 1]);
    }
}

void lk_scatter_gradients(lk_forward *f, const lk_buffer_layout *layout,
                          const lk_train_buffers *buffers, lk_value loss, bool accumulates)
{
    lk_graph *g = f->g;
    scatterer s = {g,
                   layout,
                   buffers->gradients,
                   accumulates,
                   lk_graph_alloc(g, layout->flat_count, sizeof(lk_value)),
                   .has_gradient = lk_graph_alloc(g, f->model->parameter_count, sizeof(bool))};
    if (g->status != LK_OK)
        return;
    LK_EACH (flat, layout->flats, layout->flat_count)
        if (flat->is_trained)
            s.wholes[s.unsent++] =
                lk_variable(g, f->model->dtype, LK_SHAPE(layout->ranks * flat->slice));
    s.unkept = s.unsent;
    lk_backward_pass(f, buffers, loss, put_gradient, layers_done, &s);
    while (s.unkept > 0) {
        lk_wait_for_exchanges(g);
        layers_done(&s, f->model->layers);
    }
}

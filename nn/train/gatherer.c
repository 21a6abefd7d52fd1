#include "nn/train/gatherer.h"

typedef struct stage {
    const lk_layer *first, *end;
    int first_node; /* of its forward pass */
} stage;

typedef struct gathered_flat {
    lk_value value;
    const stage *needed_by; /* the last stage that needs it, while they are cut */
    int prefetch;           /* the last that has asked for it */
} gathered_flat;

typedef struct lk_gatherer {
    lk_forward *f;
    const lk_buffer_layout *layout;
    void *trained, *fixed; /* the buffers that have their slices */
    gathered_flat *flats;
    stage *stages, *end, *current;
    int prefetches;
    lk_layers_done *done;
    void *context;
} lk_gatherer;

lk_value lk_gather_flat(lk_graph *g, const lk_buffer_layout *layout, void *buffer,
                        const lk_flat_parameter *flat)
{
    lk_value whole = lk_variable(g, layout->model->dtype, LK_SHAPE(layout->ranks * flat->slice));
    lk_assign(g, lk_slice(g, whole, 0, layout->rank * flat->slice, flat->slice),
              lk_span(g, layout, buffer, flat->shard_offset, LK_SHAPE(flat->slice)));
    lk_exchange(g, whole, LK_ALL_GATHER);
    return whole;
}

lk_value lk_part_of_flat(lk_graph *g, const lk_buffer_layout *layout, lk_value whole,
                         const lk_parameter *p)
{
    int64_t offset = layout->offsets[p - layout->model->parameters].value;
    lk_value part = lk_slice(g, whole, 0, offset - lk_layout_flat_of(layout, p)->offset,
                             lk_shape_size(&p->shape));
    return lk_reshape(g, part, p->shape);
}

/* NULL if the layer does not need that parameter gathered. */
static gathered_flat *flat_for(const lk_gatherer *ga, const lk_layer *layer, int parameter)
{
    const lk_model *model = ga->f->model;
    const lk_flat_parameter *flat = ga->layout->offsets[parameter].flat;
    bool is_needed = !ga->f->needed || ga->f->needed[lk_model_output_of(model, layer)];
    return flat && is_needed && lk_model_runs(model, layer) ? &ga->flats[flat - ga->layout->flats]
                                                            : NULL;
}

#define EACH_PARAMETER(index, layer, range)                        \
    LK_EACH (layer, (range)->first, (range)->end - (range)->first) \
        LK_EACH (index, (layer)->parameters, (layer)->parameter_count)

/* A stage ends where layers need a flat parameter that it lacks. */
static void cut_stages(lk_gatherer *ga)
{
    const lk_model *model = ga->f->model;
    stage *s = ga->stages, next = {model->layers, .end = model->layers};
    bool has_any = false;
    for (*s = next; next.end < model->layers + model->layer_count; s->end = next.end) {
        next.first = next.end;
        next.end += lk_imax(1, lk_model_recomputed_layers(model, next.first));
        bool lacks = false;
        EACH_PARAMETER (index, layer, &next) {
            const gathered_flat *flat = flat_for(ga, layer, *index);
            lacks |= flat && flat->needed_by != s;
        }
        if (lacks && has_any)
            *++s = next;
        has_any |= lacks;
        EACH_PARAMETER (index, layer, &next)
            if (flat_for(ga, layer, *index))
                flat_for(ga, layer, *index)->needed_by = s;
    }
    ga->end = s + 1;
}

/* What the stage before it has is kept. */
static void prefetch(lk_gatherer *ga, const stage *s)
{
    int previous = ga->prefetches++;
    EACH_PARAMETER (index, layer, s) {
        gathered_flat *own = flat_for(ga, layer, *index);
        const lk_flat_parameter *flat = ga->layout->offsets[*index].flat;
        if (!own)
            continue;
        if (!own->value || own->prefetch < previous)
            own->value = lk_gather_flat(ga->f->g, ga->layout,
                                        flat->is_trained ? ga->trained : ga->fixed, flat);
        own->prefetch = ga->prefetches;
    }
}

/* After its prefetch. */
static void enter(lk_gatherer *ga, stage *s)
{
    lk_forward *f = ga->f;
    lk_wait_for_exchanges(f->g);
    ga->current = s;
    EACH_PARAMETER (index, layer, s) {
        const lk_parameter *p = &f->model->parameters[*index];
        const gathered_flat *flat = flat_for(ga, layer, *index);
        if (lk_layout_flat_of(ga->layout, p) && !f->parameters[*index])
            f->parameters[*index] = lk_placeholder(f->g, p->dtype, p->shape);
        if (flat)
            lk_bind(f->g, f->parameters[*index], lk_part_of_flat(f->g, ga->layout, flat->value, p));
    }
}

static void before_layers(lk_forward *f, const lk_layer *first)
{
    lk_gatherer *ga = f->gatherer;
    if (!ga->current) {
        ga->f = f;
        cut_stages(ga);
        prefetch(ga, ga->stages);
    }
    stage *next = ga->current ? ga->current + 1 : ga->stages;
    if (next == ga->end || next->first != first) /* as when a rollout runs its layers again */
        return;
    next->first_node = f->g->count;
    enter(ga, next);
    if (next + 1 < ga->end)
        prefetch(ga, next + 1);
}

void lk_gatherer_attach(lk_forward *f, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers)
{
    lk_graph *g = f->g;
    lk_gatherer *ga = lk_graph_alloc(g, 1, sizeof *ga);
    gathered_flat *flats = lk_graph_alloc(g, layout->flat_count, sizeof *flats);
    stage *stages = lk_graph_alloc(g, f->model->layer_count + 1, sizeof *stages);
    if (!stages)
        return;
    void *trained = !f->training && buffers->average ? buffers->average : buffers->parameters;
    *ga = (lk_gatherer){NULL, layout, trained, buffers->parameters, flats, .stages = stages};
    f->gatherer = ga;
    f->before_layers = before_layers;
}

/* The 16-bit copies of mixed precision must not outlive their stage either. In layers that are
 * recomputed, they are made again anyway. */
static void cast_again(const lk_gatherer *ga, const stage *s)
{
    lk_graph *g = ga->f->g;
    for (int id = s->first_node; id < s[1].first_node && g->status == LK_OK; id++) {
        lk_value x = g->nodes[id];
        if (x->op == LK_OP_MAP && x->scalar == LK_CAST && lk_is_half(x->dtype) && !x->loop &&
            x->inputs[0]->base->mark == LK_PLACEHOLDER && !lk_graph_recomputes(g, id))
            lk_bind(g, x, lk_graph_add(g, *x));
    }
}

/* The backward pass ends with the first layer that trains. */
static bool has_earlier_work(const lk_gatherer *ga)
{
    const lk_flat_parameter *first = ga->layout->flats;
    return ga->layout->flat_count && first->is_trained &&
           ga->f->model->parameters[first->first].layer < ga->current->first;
}

static void backward_hook(void *context, int id)
{
    lk_gatherer *ga = context;
    while (id < ga->current->first_node && has_earlier_work(ga)) {
        const lk_layer *done = ga->current->first;
        enter(ga, ga->current - 1);
        cast_again(ga, ga->current);
        if (has_earlier_work(ga))
            prefetch(ga, ga->current - 1);
        if (ga->done)
            ga->done(ga->context, done);
    }
}

void lk_gatherer_begin_backward(lk_forward *f, lk_layers_done *done, void *context)
{
    lk_gatherer *ga = f->gatherer;
    if (!ga || !ga->current)
        return;
    ga->done = done;
    ga->context = context;
    f->g->backward_hook = backward_hook;
    f->g->hook_context = ga;
    if (has_earlier_work(ga))
        prefetch(ga, ga->current - 1);
}

void lk_gatherer_end_backward(lk_forward *f)
{
    if (f->g->backward_hook)
        backward_hook(f->gatherer, -1);
    f->g->backward_hook = NULL;
}

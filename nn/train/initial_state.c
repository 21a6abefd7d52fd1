/* The graphs that give the state its first values. */
#include "nn/model/init.h"
#include "nn/train/graphs.h"

static void draw_own_part(lk_graph *g, const lk_buffer_layout *layout, void *parameters,
                          const lk_parameter *p)
{
    lk_location at;
    for (int64_t first = 0, size = lk_shape_size(&p->shape); first < size; first += at.size) {
        at = lk_layout_locate(layout, p, first, false);
        lk_shape shape = LK_SHAPE(lk_imin(at.size, size - first));
        if (at.rank == layout->rank)
            lk_assign(g, lk_span(g, layout, parameters, at.offset, shape),
                      lk_initial_value(g, layout->model, p,
                                       lk_add(g, lk_index(g, shape), lk_integer(g, first))));
    }
}

void lk_build_init(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers)
{
    const lk_model *model = layout->model;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (layout->offsets[p - model->parameters].flat)
            draw_own_part(g, layout, buffers->parameters, p);
        else
            lk_assign(g, lk_parameter_value(g, layout, buffers, p),
                      lk_initial_value(g, model, p, lk_index(g, p->shape)));
}

static void clear(lk_graph *g, const lk_buffer_layout *layout, void *buffer, int64_t size)
{
    if (buffer)
        lk_assign(g, lk_span(g, layout, buffer, 0, LK_SHAPE(size)), lk_constant(g, LK_F32, 0));
}

void lk_build_optimizer_reset(lk_graph *g, const lk_buffer_layout *layout,
                              const lk_train_buffers *buffers)
{
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        clear(g, layout, buffers->moments[i], layout->moment_size);
    clear(g, layout, buffers->history, lk_layout_history_size(layout));
}

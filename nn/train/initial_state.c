/* The graphs that give the state its first values. */
#include "nn/model/init.h"
#include "nn/train/graphs.h"

static void draw_own_part(lk_graph *g, const lk_buffer_layout *layout, void *parameters,
                          const lk_parameter *p)
{
    lk_own_part own = lk_layout_own_part(layout, p);
    lk_value index = lk_add(g, lk_index(g, LK_SHAPE(own.size)), lk_integer(g, own.first));
    if (own.size > 0)
        lk_assign(g, lk_span(g, layout, parameters, own.offset, index->shape),
                  lk_initial_value(g, layout->model, p, index));
}

void lk_build_init(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers)
{
    const lk_model *model = layout->model;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (lk_layout_flat_of(layout, p))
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

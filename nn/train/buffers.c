#include "nn/train/buffers.h"

#include "nn/train/gatherer.h"

lk_forward lk_forward_over(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers, bool training)
{
    const lk_model *model = layout->model;
    lk_bindings at = {.accumulators = buffers->accumulators,
                      .shift_estimate = buffers->shift_estimate};
    if (buffers->parameters)
        at.parameters = lk_graph_alloc(g, model->parameter_count, sizeof(void *));
    for (int i = 0; at.parameters && i < model->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[i];
        bool is_averaged = !training && buffers->average && p->role == LK_TRAINED;
        if (!lk_layout_flat_of(layout, p))
            at.parameters[i] =
                lk_layout_parameter(layout, is_averaged ? buffers->average : buffers->parameters, p)
                    .data;
    }
    if (buffers->scalars) {
        at.step = &buffers->scalars->inputs.step;
        at.first = &buffers->scalars->inputs.first;
        at.examples = &buffers->scalars->inputs.examples;
    }
    lk_forward f = {g, model, .bindings = at, .training = training};
    if (layout->shards_parameters)
        lk_gatherer_attach(&f, layout, buffers);
    return f;
}

lk_value lk_span(lk_graph *g, const lk_buffer_layout *layout, void *buffer, int64_t offset,
                 lk_shape shape)
{
    return lk_input(g, (char *)buffer + lk_layout_bytes(layout, offset), layout->model->dtype,
                    shape);
}

lk_value lk_parameter_value(lk_graph *g, const lk_buffer_layout *layout,
                            const lk_train_buffers *buffers, const lk_parameter *p)
{
    return lk_input(g, lk_layout_parameter(layout, buffers->parameters, p).data, p->dtype,
                    p->shape);
}

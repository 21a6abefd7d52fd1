#include "dist/eval/output_pass.h"

static void build_values(lk_graph *g, const lk_output_pass *p, const lk_batch *batch)
{
    const lk_train_state *state = p->pass.state;
    lk_build_outputs(g, &state->layout, &state->buffers, batch, p->outputs, p->count, p->values);
}

static bool build_columns(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    const lk_output_pass *p = context;
    build_values(g, p, batch);
    (void)variant;
    for (int i = 0; i < p->count; i++) {
        const lk_column *c = &p->pass.columns[i];
        lk_assign(g, lk_input(g, c->device, c->dtype, p->values[i]->shape), p->values[i]);
    }
    return true;
}

lk_status lk_output_pass_open(lk_output_pass *p, const lk_train_state *state, lk_loader *loader,
                              const lk_output_id *outputs, int count)
{
    *p = (lk_output_pass){lk_pass_over(state, loader, build_columns, p), .count = count};
    p->outputs = lk_region_copy(&p->pass.region, outputs, count, sizeof *outputs);
    p->shapes = lk_region_alloc(&p->pass.region, count, sizeof *p->shapes);
    p->values = lk_region_alloc(&p->pass.region, count, sizeof(lk_value));
    if (!p->outputs || !p->shapes || !p->values)
        return LK_NO_MEMORY;
    lk_graph g = {0};
    build_values(&g, p, &(lk_batch){1, loader->fields});
    lk_status status = g.status;
    for (int i = 0; status == LK_OK && i < count; i++)
        p->shapes[i] = lk_shape_example(&p->values[i]->shape);
    lk_graph_free(&g);
    return status;
}

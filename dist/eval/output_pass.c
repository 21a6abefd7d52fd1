#include "dist/eval/output_pass.h"

static void build_values(lk_graph *g, const lk_output_pass *p, const lk_batch *batch)
{
    const lk_train_state *state = p->pass.state;
    lk_build_outputs(g, &state->layout, &state->buffers, batch, NULL, p->outputs, p->count,
                     p->values);
}

static void build_columns(lk_graph *g, const lk_batch *batch, const lk_pass *pass)
{
    const lk_output_pass *p = (const lk_output_pass *)pass;
    build_values(g, p, batch);
    for (int i = 0; i < p->count; i++) {
        const lk_column *c = &p->pass.columns[i];
        lk_assign(g, lk_input(g, c->device, c->dtype, p->values[i]->shape), p->values[i]);
    }
}

lk_status lk_output_pass_open(lk_output_pass *p, const lk_train_state *state, lk_loader *loader,
                              const lk_output_id *outputs, int count)
{
    *p = (lk_output_pass){lk_pass_over(state, loader, build_columns), .count = count};
    p->outputs = lk_region_copy(&p->pass.region, outputs, count, sizeof *outputs);
    p->shapes = lk_region_alloc(&p->pass.region, count, sizeof *p->shapes);
    p->values = lk_region_alloc(&p->pass.region, count, sizeof(lk_value));
    if (!p->outputs || !p->shapes || !p->values)
        return LK_NO_MEMORY;
    lk_scoped_graph g = {0};
    build_values(&g, p, &(lk_batch){1, loader->fields});
    for (int i = 0; g.status == LK_OK && i < count; i++)
        p->shapes[i] = lk_shape_example(&p->values[i]->shape);
    return g.status;
}

static lk_status find_tile_axes(lk_output_pass *p, lk_output_id id, lk_column *c)
{
    const lk_model *model = p->pass.state->model;
    const lk_data_split *split = &p->pass.loader->data;
    bool *needed = lk_region_alloc(&p->pass.region, lk_model_output_count(model), sizeof *needed);
    if (!needed)
        return LK_NO_MEMORY;
    needed[id] = true;
    lk_model_needs(model, needed);
    bool is_tiled = false;
    for (int f = 0; f < model->field_count; f++)
        is_tiled |= needed[f] && split->sources[f].patch.rank > 0;
    c->tile_axes.first = -1;
    if (!is_tiled || lk_find_tile_axes(split->tiling, &c->shape, &c->tile_axes))
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "--tile needs outputs that cover their tile, but '%s' has shape %s for a tile "
                   "of %s",
                   lk_model_output_name(model, id), lk_shape_text(c->shape).text,
                   lk_shape_text(split->tiling->source->patch).text);
}

lk_status lk_output_pass_add(lk_output_pass *p, lk_column column)
{
    int index = p->pass.column_count;
    column.dtype = p->pass.state->model->dtype;
    column.shape = p->shapes[index];
    if (p->pass.loader->data.tiling)
        LK_TRY(find_tile_axes(p, p->outputs[index], &column));
    return lk_pass_add_column(&p->pass, column);
}

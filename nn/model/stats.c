#include "nn/model/stats.h"

#include "nn/model/layer.h"

/* Each value of `y` takes one filter of the weight. */
static double count_filtering(lk_value y, lk_value weight)
{
    return 2 * (double)lk_size(y) * (double)lk_size(weight) / (double)lk_dim(weight, 0);
}

static double count_flops(lk_value node)
{
    switch (node->op) {
    case LK_OP_MATMUL: return 2 * (double)lk_size(node) * (double)lk_dim(node->inputs[0], -1);
    case LK_OP_CONV: return count_filtering(node, node->inputs[1]);
    case LK_OP_CONV_INPUT_GRADIENT: return count_filtering(node->inputs[0], node->inputs[1]);
    default: return 0;
    }
}

static void count_parameters(const lk_model *model, const lk_layer *layer, lk_layer_summary *row)
{
    for (int i = 0; i < layer->parameter_count; i++) {
        const lk_parameter *p = &model->parameters[layer->parameters[i]];
        if (p->layer == layer && (p->role == LK_TRAINED || p->role == LK_FIXED))
            row->parameters += lk_shape_size(&p->shape);
        if (p->layer == layer && p->role == LK_TRAINED)
            row->trained += lk_shape_size(&p->shape);
    }
}

/* A layer's nodes are those after the output of the one before it, up to its own. */
static lk_layer_summary describe(const lk_forward *f, int index, int *next_node)
{
    const lk_layer *layer = &f->model->layers[index];
    lk_value output = f->outputs[f->model->field_count + index];
    lk_layer_summary row = {layer->name, layer->type->kind.name,
                            .shape = layer->copies > 1 ? output->shape
                                                       : lk_shape_example(&output->shape)};
    count_parameters(f->model, layer, &row);
    for (; *next_node <= output->id; ++*next_node) {
        lk_value node = f->g->nodes[*next_node];
        row.flops += count_flops(node) * (node->loop ? (double)node->loop->steps : 1);
    }
    return row;
}

static void fill_rows(const lk_forward *f, lk_layer_summary *rows, lk_summary *summary)
{
    const lk_model *model = f->model;
    int count = 0, next_node = 0;
    double earlier_steps = 0; /* of a rollout, whose nodes come before its last state */
    for (; count < model->field_count; count++)
        rows[count] =
            (lk_layer_summary){model->fields[count].name, .shape = model->fields[count].shape};
    for (int i = 0; i < model->layer_count; i++) {
        lk_layer_summary row = describe(f, i, &next_node);
        bool is_activation = i > 0 && row.name == model->layers[i - 1].name; /* the very string */
        summary->total.flops += row.flops;
        if (model->layers[i].type->rolls_out)
            row.flops += earlier_steps, earlier_steps = 0;
        if (model->layers[i].type->is_block_input)
            earlier_steps += row.flops;
        else if (is_activation)
            rows[count - 1].activation = row.type;
        else
            rows[count++] = row;
        summary->total.parameters += row.parameters;
        summary->total.trained += row.trained;
    }
    summary->layers = rows;
    summary->layer_count = count;
}

lk_status lk_model_stats(const lk_model *model, lk_region *region, lk_summary *summary)
{
    lk_layer_summary *rows = lk_region_alloc(region, lk_model_output_count(model), sizeof *rows);
    if (!rows)
        return LK_NO_MEMORY;
    lk_scoped_graph g = {0};
    lk_forward f = {.g = &g, .model = model};
    if (lk_forward_run(&f, &(lk_batch){.rows = 1}))
        fill_rows(&f, rows, summary);
    return g.status;
}

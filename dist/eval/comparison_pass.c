#include "dist/eval/comparison_pass.h"

#include "nn/layers/rollout.h"
#include "nn/loss/loss.h"
#include "nn/metrics/units.h"

static bool is_standardize(const lk_model *model, const lk_layer *layer)
{
    return layer && layer->parameter_count > 0 && !layer->type->inverse_of &&
           model->parameters[layer->parameters[0]].kind == LK_DATASET_MEAN;
}

lk_status lk_comparison_pass_for(lk_comparison_pass *p, lk_region *region, const lk_model *model,
                                 const lk_criterion *loss)
{
    *p = (lk_comparison_pass){.operands = *loss};
    lk_criterion *m = &p->operands;
    if (loss->classifies)
        return LK_OK;

    /* The units that a metric would have, were this the first loss. */
    lk_model own = *model;
    own.losses += loss - model->losses;
    own.lint = m->names_input = m->names_target = false;
    if (!(m->options = lk_tree_copy(region, loss->options)))
        return LK_NO_MEMORY;
    LK_TRY(lk_choose_units(&own, m));
    p->encoding = m->input == loss->input ? lk_loss_type_of(loss)->input : LK_PLAIN_VALUES;
    if (is_standardize(model, lk_model_layer(model, m->target))) {
        p->standardized = lk_model_layer(model, m->target);
        m->target = p->standardized->inputs[0];
    }
    return LK_OK;
}

static lk_value in_target_units(const lk_comparison_pass *p, lk_comparison *c)
{
    const lk_train_state *s = p->pass.state;
    lk_graph *g = c->g;
    lk_value y = lk_cast(g, c->y, LK_F64);
    if (p->encoding != LK_PLAIN_VALUES)
        y = p->encoding == LK_LOGITS ? lk_sigmoid(g, y) : lk_exp(g, y);
    if (!p->standardized)
        return y;
    const lk_parameter *mean = &s->model->parameters[p->standardized->parameters[0]];
    y = lk_reshape(g, y, c->forward->outputs[p->operands.target]->shape);
    y = lk_mul(g, y, lk_parameter_value(g, &s->layout, &s->buffers, mean + 1));
    y = lk_add(g, y, lk_parameter_value(g, &s->layout, &s->buffers, mean));
    return lk_reshape(g, y, c->y->shape);
}

static void compare_classes(lk_comparison *c, lk_value *pair)
{
    lk_graph *g = c->g;
    lk_axes last = lk_last_axis(c->y);
    pair[0] = lk_cast(g, lk_argmax(g, c->y, last), LK_F64);
    if (!lk_target_has_classes(c)) {
        pair[1] = lk_cast(g, lk_argmax(g, lk_target_values(c), last), LK_F64);
        return;
    }
    int64_t ignored = lk_get_integer(c->options, "ignore_index");
    lk_value truth = lk_cast(g, lk_target_classes(c, ignored), LK_F64);
    pair[1] = lk_fill(g, truth, lk_not_equal(g, truth, lk_like(g, truth, (double)ignored)), NAN);
}

static bool compare(const lk_comparison_pass *p, lk_forward *f, const lk_batch *batch,
                    lk_value *pair)
{
    lk_graph *g = f->g;
    lk_comparison c;
    if (!lk_forward_run(f, batch) || !lk_compare(f, &p->operands, &c))
        return false;
    if (!p->operands.classifies) {
        pair[0] = in_target_units(p, &c);
        pair[1] = lk_target_in(&c, LK_F64);
    } else if (lk_loss_type_of(&p->operands)->classes == LK_ONE_OF_MANY) {
        compare_classes(&c, pair);
    } else {
        pair[0] = lk_positive(g, lk_cast(g, c.y, LK_F64));
        pair[1] = lk_positive(g, lk_add_scalar(g, lk_target_in(&c, LK_F64), -0.5));
    }
    pair[1] = lk_fill(g, pair[1], c.real, NAN);
    return g->status == LK_OK;
}

static void build_columns(lk_graph *g, const lk_batch *batch, const lk_pass *pass)
{
    const lk_comparison_pass *p = (const lk_comparison_pass *)pass;
    lk_forward f = lk_forward_over(g, &pass->state->layout, &pass->state->buffers, false);
    lk_value pair[2];
    if (compare(p, &f, batch, pair))
        for (int i = 0; i < 2; i++)
            lk_assign(g, lk_input(g, pass->columns[i].device, LK_F64, pair[0]->shape), pair[i]);
}

static bool end_alike(lk_value a, lk_value b)
{
    return a && a->shape.rank > 2 && lk_dim(a, -1) == lk_dim(b, -1) &&
           lk_dim(a, -2) == lk_dim(b, -2);
}

static void describe(lk_comparison_pass *p, lk_forward *f, lk_value y)
{
    const lk_model *model = f->model;
    const bool *origins = lk_forward_origins(f, p->operands.input);
    p->shape = lk_dim(y, 0) > 1 ? y->shape : lk_shape_example(&y->shape); /* a stack has copies */
    if (p->operands.classifies)
        p->class_count = lk_loss_type_of(&p->operands)->classes == LK_ONE_OF_MANY
                             ? lk_dim(f->outputs[p->operands.input], -1)
                             : 2;
    LK_EACH (layer, model->layers, origins ? model->layer_count : 0) {
        lk_output_id id = lk_model_output_of(model, layer);
        if (origins[id] && layer->type == &lk_rollout_state)
            p->has_steps |= lk_dim(y, 0) == 1 && p->shape.rank > 1 && p->shape.dims[0] > 1 &&
                            p->shape.dims[0] == lk_get_integer(layer->options, "steps");
        if (origins[id] && layer->parameter_count > 0)
            p->has_channels |= lk_is_weight(&model->parameters[layer->parameters[0]]) &&
                               end_alike(f->outputs[id], y);
    }
}

lk_status lk_comparison_pass_open(lk_comparison_pass *p, const lk_train_state *state,
                                  lk_loader *loader)
{
    p->pass = lk_pass_over(state, loader, build_columns);
    lk_scoped_graph g = {0};
    lk_forward f = lk_forward_over(&g, &state->layout, &state->buffers, false);
    lk_value pair[2];
    if (compare(p, &f, &(lk_batch){1, loader->fields}, pair))
        describe(p, &f, pair[0]);
    for (int i = 0; g.status == LK_OK && i < 2; i++)
        LK_TRY(lk_pass_add_column(&p->pass, (lk_column){NULL, LK_F64, .shape = p->shape}));
    return g.status;
}

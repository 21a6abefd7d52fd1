/* Predicts: a pass with a column for each layer that is asked for. */
#include "dist/trainer.h"

#include "nn/outputs.h"

typedef struct prediction {
    lk_trainer *t;
    lk_region region;
    lk_feed *feed;
    lk_pass pass;
    lk_outputs outputs;
    lk_value *values;
} prediction;

static bool build_outputs(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    prediction *p = context;
    lk_model *model = p->t->job.model;
    (void)variant;
    lk_build_signals(g, model, &p->t->memory, batch, p->outputs.signals, p->outputs.count,
                     p->values);
    for (int i = 0; i < p->outputs.count; i++)
        lk_assign(g, lk_input(g, p->pass.columns[i].piece, model->dtype, p->values[i]->shape),
                  p->values[i]);
    return true;
}

static lk_status add_columns(prediction *p)
{
    lk_model *model = p->t->job.model;
    lk_graph g = {0};
    lk_build_signals(&g, model, &p->t->memory, &(lk_batch){1, p->feed->fields}, p->outputs.signals,
                     p->outputs.count, p->values);
    lk_status status = g.status;
    for (int i = 0; i < p->outputs.count && status == LK_OK; i++)
        status = lk_pass_add_column(&p->pass,
                                    (lk_column){p->outputs.names[i], model->dtype,
                                                .shape = lk_shape_example(&p->values[i]->shape)});
    lk_graph_free(&g);
    return status;
}

static lk_status prepare(prediction *p, lk_data data, const char *const *layers, int count,
                         const char *path)
{
    lk_tree *split = NULL;
    LK_TRY(lk_choose_split(p->t, data, &split));
    LK_TRY(lk_model_choose_outputs(p->t->job.model, layers, count, &p->region, &p->outputs));
    if (!(p->values = lk_region_alloc(&p->region, p->outputs.count, sizeof(lk_value))))
        return LK_NO_MEMORY;
    LK_TRY(lk_feed_open(p->t, split, p->outputs.needed, &p->feed));
    LK_TRY(lk_feed_prepare(p->feed));
    p->pass = lk_pass_over(p->feed, build_outputs, p);
    LK_TRY(add_columns(p));
    return lk_pass_write_to(&p->pass, path, "--output");
}

static lk_status check_and_predict(prediction *p)
{
    LK_TRY(lk_feed_load(p->feed));
    lk_world_begin(p->t->world, LK_NO_STEP, "prediction");
    LK_TRY(lk_check_classes(p->feed, p->outputs.needed, false));
    return lk_pass_run(&p->pass);
}

lk_status lk_trainer_predict(lk_trainer *t, lk_data data, const char *const *layers,
                             int layer_count, const char *path)
{
    prediction p = {.t = t};
    LK_TRY(lk_check_ready(t, path && data.count >= 0 && (data.fields || !data.count) &&
                                 layer_count >= 0 && (layers || !layer_count)));
    lk_trainer_guard(t, "opening the data");
    lk_status status = lk_world_agree(t->world, prepare(&p, data, layers, layer_count, path));
    if (status == LK_OK)
        status = check_and_predict(&p);
    status = lk_world_agree(t->world, lk_pass_end(&p.pass, status));
    lk_feed_close(p.feed);
    lk_region_free(&p.region);
    return lk_world_unguard(t->world, status);
}

/* Predicts: a pass with a column for each layer that is asked for. */
#include "dist/api/trainer.h"

#include "io/job/classifier.h"
#include "nn/model/outputs.h"

#include <string.h>

typedef struct prediction {
    lk_trainer *t;
    lk_region region;
    lk_loader *feed;
    lk_pass pass;
    lk_outputs outputs;
    lk_output_id *signals; /* the outputs, and then a classifier's logits */
    lk_value *values;
    int count;
    bool *origins; /* for each signal: whether the output comes from it */
} prediction;

static bool build_outputs(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    prediction *p = context;
    lk_model *model = p->t->job.model;
    (void)variant;
    lk_build_outputs(g, &p->t->layout, &p->t->memory, batch, p->signals, p->count, p->values);
    for (int i = 0; i < p->count; i++)
        lk_assign(g, lk_input(g, p->pass.columns[i].piece, model->dtype, p->values[i]->shape),
                  p->values[i]);
    return true;
}

/* The first loss on the way to the output that takes logits. */
static const lk_criterion *find_decision(const prediction *p)
{
    const lk_model *model = p->t->job.model;
    lk_model_mark_origins(model, *p->outputs.ids, p->origins);
    LK_EACH (loss, model->losses, model->loss_count)
        if (p->origins[loss->input] &&
            strstr(lk_get_string(loss->options, "type"), "cross_entropy"))
            return loss;
    return NULL;
}

/* Not so for sequences, maps and several labels. */
static bool makes_one_choice(const lk_criterion *loss, lk_shape logits)
{
    int64_t size = lk_shape_size(&logits);
    return lk_get_is(loss->options, "type", "cross_entropy") ? size == logits.dims[logits.rank - 1]
                                                             : size == 1;
}

static lk_status add_columns(prediction *p)
{
    lk_model *model = p->t->job.model;
    const lk_criterion *decision = find_decision(p);
    memcpy(p->signals, p->outputs.ids, p->outputs.count * sizeof *p->signals);
    p->count = p->outputs.count;
    if (decision)
        p->signals[p->count++] = decision->input;
    lk_graph g = {0};
    lk_build_outputs(&g, &p->t->layout, &p->t->memory, &(lk_batch){1, p->feed->fields}, p->signals,
                     p->count, p->values);
    lk_status status = g.status;
    if (status == LK_OK && decision) {
        lk_shape logits = p->values[p->count - 1]->shape;
        lk_names names = lk_output_class_names(&p->region, &p->t->job, decision->target);
        if (names.count == lk_imax(logits.dims[logits.rank - 1], 2)) /* or the head is another's */
            p->pass.classes = names;
        p->count -= !makes_one_choice(decision, logits);
    }
    for (int i = 0; i < p->count && status == LK_OK; i++) {
        bool decides = i == p->outputs.count;
        status = lk_pass_add_column(
            &p->pass, (lk_column){decides ? NULL : p->outputs.names[i], model->dtype,
                                  lk_shape_example(&p->values[i]->shape), .decides = decides});
    }
    lk_graph_free(&g);
    return status;
}

static lk_status prepare(prediction *p, lk_data data, const char *const *layers, int count,
                         const char *path)
{
    const lk_model *model = p->t->job.model;
    lk_tree *split = NULL;
    LK_TRY(lk_choose_split(p->t, data, &split));
    LK_TRY(lk_model_choose_outputs(model, layers, count, &p->region, &p->outputs));
    p->signals = lk_region_alloc(&p->region, p->outputs.count + 1, sizeof(lk_output_id));
    p->values = lk_region_alloc(&p->region, p->outputs.count + 1, sizeof(lk_value));
    p->origins = lk_region_alloc(&p->region, model->field_count + model->layer_count, sizeof(bool));
    if (!p->signals || !p->values || !p->origins)
        return LK_NO_MEMORY;
    LK_TRY(lk_loader_open(p->t, split, p->outputs.needed, &p->feed));
    LK_TRY(lk_loader_prepare(p->feed));
    p->pass = lk_pass_over(p->feed, build_outputs, p);
    LK_TRY(add_columns(p));
    return lk_pass_write_to(&p->pass, path, "--output");
}

static lk_status check_and_predict(prediction *p)
{
    lk_watch_interrupt(p->t);
    LK_TRY(lk_loader_load(p->feed));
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
        status = lk_ignore_interrupt(t, check_and_predict(&p));
    status = lk_world_agree(t->world, lk_pass_end(&p.pass, status));
    lk_loader_close(p.feed);
    lk_region_free(&p.region);
    return lk_world_unguard(t->world, status);
}

#include "dist/eval/predict.h"

#include "dist/comm/watchdog.h"
#include "dist/eval/label_check.h"
#include "dist/eval/output_pass.h"
#include "dist/eval/pass_data.h"
#include "nn/loss/loss.h"
#include "nn/model/outputs.h"

#include <string.h>

typedef struct prediction {
    const lk_train_state *state;
    lk_splits *splits;
    lk_region region;
    lk_outputs outputs;
    lk_pass_data data;
    lk_output_pass columns; /* the outputs, and then a classifier's logits */
} prediction;

static lk_status add_logits(prediction *p, const lk_criterion *loss)
{
    lk_shape shape = p->columns.shapes[p->outputs.count];
    int64_t classes = shape.rank ? shape.dims[shape.rank - 1] : 1;
    lk_names names = lk_output_class_names(&p->region, p->splits->job, loss->target);
    if (names.count == lk_imax(classes, 2)) /* or the head is another's */
        p->columns.pass.classes = names;
    /* Sequences, maps and several labels have no one predicted class. */
    if (lk_shape_size(&shape) != (lk_loss_type_of(loss)->classes == LK_ONE_OF_MANY ? classes : 1)) {
        p->columns.count--;
        return LK_OK;
    }
    return lk_pass_add_column(&p->columns.pass,
                              (lk_column){NULL, p->state->model->dtype, shape, .is_logits = true});
}

static lk_status add_columns(prediction *p)
{
    const lk_model *model = p->state->model;
    int count = p->outputs.count;
    lk_output_id *outputs = lk_region_alloc(&p->region, count + 1, sizeof *outputs);
    if (!outputs)
        return LK_NO_MEMORY;
    memcpy(outputs, p->outputs.ids, count * sizeof *outputs);
    const lk_criterion *classifier = model->output_classifier;
    if (classifier)
        outputs[count++] = classifier->input;
    LK_TRY(lk_output_pass_open(&p->columns, p->data.state, p->data.loader, outputs, count));
    for (int i = 0; i < p->outputs.count; i++)
        LK_TRY(lk_pass_add_column(&p->columns.pass, (lk_column){p->outputs.names[i], model->dtype,
                                                                .shape = p->columns.shapes[i]}));
    return classifier ? add_logits(p, classifier) : LK_OK;
}

static lk_status prepare(prediction *p, lk_data data, lk_names layers, const char *path)
{
    lk_tree *split = NULL;
    LK_TRY(lk_splits_choose(p->splits, data, &split));
    LK_TRY(lk_model_choose_outputs(p->state->model, layers.items, layers.count, &p->region,
                                   &p->outputs));
    LK_TRY(lk_pass_data_open(&p->data, p->state, p->splits, split, p->outputs.needed, false));
    LK_TRY(add_columns(p));
    return lk_pass_write_to(&p->columns.pass, p->splits->job, path, "--output");
}

static lk_status check_and_predict(prediction *p)
{
    lk_runtime_watch_interrupt(p->state->runtime);
    LK_TRY(lk_pass_data_start(&p->data));
    lk_world_begin(p->state->runtime->world, LK_NO_STEP, "prediction");
    LK_TRY(lk_check_all_labels(p->data.state, p->data.loader, p->outputs.needed, false));
    return lk_pass_run(&p->columns.pass);
}

lk_status lk_predict(const lk_train_state *state, lk_splits *splits, lk_data data, lk_names layers,
                     const char *path)
{
    const lk_runtime *rt = state->runtime;
    prediction p = {.state = state, .splits = splits};
    lk_status status = lk_world_agree(rt->world, prepare(&p, data, layers, path));
    if (status == LK_OK)
        status = lk_runtime_ignore_interrupt(rt, check_and_predict(&p));
    status = lk_world_agree(rt->world, lk_pass_end(&p.columns.pass, status));
    lk_pass_data_close(&p.data);
    lk_region_free(&p.region);
    return status;
}

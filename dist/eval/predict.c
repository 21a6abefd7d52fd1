#include "dist/eval/predict.h"

#include "dist/comm/watchdog.h"
#include "dist/eval/label_check.h"
#include "dist/eval/output_pass.h"
#include "dist/eval/pass_data.h"
#include "io/dataset/labels.h"
#include "nn/loss/loss.h"
#include "nn/metrics/units.h"
#include "nn/model/outputs.h"

#include <string.h>

typedef struct prediction {
    const lk_train_state *state;
    lk_splits *splits;
    lk_region region;
    lk_outputs outputs;
    lk_pass_data data;
    lk_source trained_target; /* for a netCDF file, if the data lacks the target */
    lk_output_pass columns;   /* the outputs, and then a classifier's logits */
} prediction;

static lk_status add_logits(prediction *p, const lk_criterion *loss)
{
    lk_shape shape = p->columns.shapes[p->outputs.count];
    int64_t classes = shape.rank ? shape.dims[shape.rank - 1] : 1;
    lk_names names = lk_output_class_names(&p->region, p->splits->job, loss->target);
    if (names.count == lk_imax(classes, 2)) /* or the head is another's */
        p->columns.pass.classes = names;
    else if (names.count && lk_loss_type_of(loss)->classes == LK_ONE_OF_MANY)
        lk_warn(p->state->runtime, "the model has %lld logits for %d classes, so they go by number",
                (long long)classes, names.count);
    /* Sequences, maps and several labels have no one predicted class. */
    if (lk_shape_size(&shape) != (lk_loss_type_of(loss)->classes == LK_ONE_OF_MANY ? classes : 1)) {
        p->columns.count--;
        return LK_OK;
    }
    return lk_output_pass_add(&p->columns, (lk_column){.is_logits = true});
}

/* After the classes, the target's columns or the target's field. One logit is that of class 1. */
static lk_status name_output(prediction *p, lk_column *output)
{
    const lk_job *job = p->splits->job;
    lk_output_id target = lk_model_predicted_field(job->model);
    if (target < 0)
        return LK_OK;
    const lk_field *field = &job->fields[target];
    const lk_tree *spec = lk_tree_get(lk_job_split(job, "train"), field->name);
    int64_t size = lk_shape_size(&output->shape);
    lk_names classes = p->columns.pass.classes, columns = {0};
    LK_TRY(lk_labels_from_tree(&p->region, lk_tree_get(spec, "column_names"), &columns));
    if (classes.count == lk_imax(size, 2) && job->model->output_classifier == job->model->losses)
        output->headings = size == 1 ? (lk_names){classes.items + 1, 1} : classes;
    else if (columns.count == size)
        output->headings = columns;
    else if (!job->model->losses->classifies)
        output->headings = (lk_names){&field->name, 1};
    return LK_OK;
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
        LK_TRY(lk_output_pass_add(&p->columns, (lk_column){.name = p->outputs.names[i]}));
    if (classifier)
        LK_TRY(add_logits(p, classifier));
    return name_output(p, p->columns.pass.columns);
}

/* The first field that the first loss's target comes from, or NULL. */
static const lk_field *find_target(prediction *p)
{
    const lk_job *job = p->splits->job;
    lk_output_id id = job->model->losses->target;
    while (lk_model_layer(job->model, id))
        id = *lk_model_layer(job->model, id)->inputs;
    return id < 0 || job->is_embedded ? NULL : &job->fields[id];
}

/* An input whose windows ran along the target's own rows in training, or NULL. */
static const lk_source *find_same_series(const prediction *p, const lk_tree *target)
{
    const lk_data_split *split = &p->data.loader->data;
    LK_EACH (source, split->sources, split->count) {
        const lk_tree *input =
            source->table ? lk_tree_get(lk_job_split(p->splits->job, "train"), source->spec->key)
                          : NULL;
        if (input && source->windowed && lk_source_same_names(input, target) &&
            lk_source_same_key(input, target, "rows") &&
            lk_source_stride(input) == lk_source_stride(target))
            return source;
    }
    return NULL;
}

/* If the training files are gone, those of such an input may have the target's variables. */
static lk_status open_trained_target(prediction *p, const lk_tree *trained, const lk_source *input)
{
    lk_tree *spec = lk_tree_copy(&p->region, trained);
    LK_TRY(spec ? LK_OK : LK_NO_MEMORY);
    lk_status status = lk_source_open(&p->region, spec, NULL, 0, &p->trained_target);
    if (status != LK_INVALID || !input)
        return status;
    lk_source_close(&p->trained_target);
    lk_tree_replace(lk_tree_get(spec, "source"), lk_table_names(input->spec));
    lk_tree_get(spec, "window")->text = "1";
    lk_tree_remove(spec, lk_tree_get(spec, "shift"));
    lk_tree_remove(spec, lk_tree_get(spec, "rows"));
    return lk_source_open(&p->region, spec, NULL, 0, &p->trained_target);
}

static lk_status describe_target(prediction *p, const lk_field *field)
{
    const lk_job *job = p->splits->job;
    const lk_tree *trained = lk_tree_get(lk_job_split(job, "train"), field->name);
    lk_target *target = &p->columns.pass.target;
    *target = (lk_target){&p->data.loader->target, .is_in_split = p->data.loader->target.table,
                          .has_its_units = lk_model_predicted_field(job->model) >= 0,
                          .is_of_classes =
                              lk_loss_type_of(job->model->losses)->classes == LK_ONE_OF_MANY};
    target->has_its_units &= !job->model->losses->classifies;
    if (!target->has_its_units && !job->model->losses->classifies)
        lk_warn(p->state->runtime,
                "the output is not known to be in the units of '%s', so the file states none",
                field->name);
    if (target->is_in_split)
        return LK_OK;
    const lk_source *input = target->series = find_same_series(p, trained);
    if (input)
        target->lead =
            lk_get_integer(trained, "shift") -
            lk_get_integer(lk_tree_get(lk_job_split(job, "train"), input->spec->key), "shift");
    target->source = &p->trained_target;
    lk_status status = open_trained_target(p, trained, input);
    if (status == LK_INVALID)
        lk_set_message("netCDF takes its variables from the target '%s', but %s. Give a file that "
                       "has them with --data %s=SOURCE, or write HDF5",
                       field->name, lk_error_message(), field->name);
    return status;
}

static lk_status prepare(prediction *p, lk_data data, lk_names layers, const char *path)
{
    LK_TRY(lk_world_agree(p->state->runtime->world,
                          lk_model_choose_outputs(p->state->model, layers.items, layers.count,
                                                  &p->region, &p->outputs)));
    const lk_field *target = p->data.target = lk_is_netcdf_name(path) ? find_target(p) : NULL;
    LK_TRY(lk_pass_data_open(&p->data, p->state, p->splits, data, p->outputs.needed, false));
    LK_TRY(lk_data_flags_check_output(&p->data.flags, path, "--output"));
    LK_TRY(add_columns(p));
    if (target && p->state->runtime->is_root)
        LK_TRY(describe_target(p, target));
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
    lk_source_close(&p.trained_target);
    lk_pass_data_close(&p.data);
    lk_region_free(&p.region);
    return status;
}

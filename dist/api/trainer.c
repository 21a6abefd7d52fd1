/* Makes a trainer from a job file or a checkpoint. Rank 0 reads either, and tells the others. */
#include "dist/api/trainer.h"

#include "dist/train/field_names.h"
#include "dist/train/lint.h"
#include "io/fs/file_kind.h"
#include "io/job/field_lint.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "lockstep/tensor.h"

#include <stdlib.h>
#include <string.h>

const char *lk_version(void)
{
    return LK_VERSION;
}

void lk_trainer_guard(lk_trainer *t, const char *activity)
{
    lk_world_guard(t->world, t->job.is_embedded ? 0 : t->job.settings.timeout, activity);
}

static lk_status create(lk_world *world, const lk_resources *resources, lk_trainer **trainer)
{
    static const lk_resources defaults = {0};
    resources = resources ? resources : &defaults;
    LK_TRY(LK_REQUIRE(world));
    LK_TRY(lk_check_same_build(world)); /* a program's ranks may come as late as they like */
    lk_world_guard(world, LK_DEFAULT_TIMEOUT, "starting");
    LK_TRY(lk_check_alike(world, "their device", "%s",
                          resources->device ? resources->device : "auto"));
    lk_trainer *t = *trainer = lk_alloc(1, sizeof *t);
    LK_TRY(lk_world_agree(world, t ? LK_OK : LK_NO_MEMORY));
    if (!t)
        return LK_NO_MEMORY;
    *t = (lk_trainer){.world = world,
                      .is_root = lk_world_rank(world) == 0,
                      .threads = resources->threads,
                      .created_at = lk_now(),
                      .listener = resources->listener,
                      .interrupt = resources->interrupt};
    return lk_devices_open(t, resources);
}

void lk_trainer_free(lk_trainer *t)
{
    if (!t)
        return;
    lk_devices_disconnect(t);
    lk_pass_end(&t->scoring, LK_OK);
    lk_loader_close(t->train);
    lk_loader_close(t->validation);
    lk_loader_close((lk_loader *)t->asked);
    lk_workspace_free(t->workspace);
    lk_plan_free(t->update);
    lk_plan_free(t->constraints);
    for (int i = 0; i < LK_READBACK_SLOTS; i++)
        lk_stopwatch_free(&t->watches[i]);
    if (t->device)
        lk_state_release(t);
    lk_device_close(t->device);
    lk_model_free(t->job.model);
    lk_region_free(&t->profile.region);
    lk_region_free(&t->region);
    free(t);
}

static lk_status keep_if_made(lk_world *world, lk_status status, lk_trainer *t,
                              lk_trainer **trainer)
{
    status = world ? lk_world_unguard(world, status) : status;
    *trainer = status == LK_OK ? t : NULL;
    if (status != LK_OK)
        lk_trainer_free(t);
    return status;
}

/* Gives the job its settings, and fields that have no shapes yet. It is parsed unless it has a
 * tree. */
static lk_status read_settings(lk_region *region, lk_job *job, const char *origin)
{
    if (!job->tree) {
        origin = lk_region_format(region, "%s", origin);
        LK_TRY(origin
                   ? lk_yaml_parse(region, job->text, strlen(job->text), origin, false, &job->tree)
                   : LK_NO_MEMORY);
    }
    LK_TRY(lk_settings_read(region, job->tree, &job->settings));
    job->is_embedded = lk_job_is_embedded(job->tree);
    job->partition = (lk_partition){.seed = job->settings.seed};
    const lk_tree *split = lk_job_split(job, "train");
    job->fields = lk_region_alloc(region, split->count, sizeof *job->fields);
    if (!job->fields)
        return LK_NO_MEMORY;
    LK_EACH_CHILD (field, split)
        job->fields[job->field_count++].name = field->key;
    return LK_OK;
}

static lk_status make_model(lk_job *job)
{
    int unused = 0;
    LK_TRY(lk_model_create(job->tree, job->fields, job->field_count, &job->model));
    LK_TRY(lk_job_find_score(job, job->settings.best, &unused));
    return lk_job_find_score(job, job->settings.stopping, &unused);
}

lk_status lk_job_find_score(const lk_job *job, const lk_tree *name, int *score)
{
    lk_suggestion guess = {.word = name ? name->text : "loss"};
    for (*score = 0; *score <= job->model->metric_count; ++*score) {
        const char *known = *score ? job->model->metrics[*score - 1].name : "loss";
        if (!name || strcmp(known, guess.word) == 0)
            return lk_model_score_is_number(job->model, *score)
                       ? LK_OK
                       : lk_tree_fail(name, "metric '%s' is a table, so it cannot rank checkpoints",
                                      known);
        lk_suggestion_offer(&guess, known);
    }
    return lk_tree_fail(name, "the job has no metric '%s'; %s", guess.word,
                        lk_suggestion_hint(&guess).text);
}

int64_t lk_trainer_best_step(const lk_trainer *t, lk_score *score)
{
    if (t && score)
        *score = (lk_score){t->job.settings.best ? t->job.settings.best->text : "loss",
                            .value = t->progress.best_step ? t->progress.best_score : NAN};
    return t ? t->progress.best_step : 0;
}

static lk_status read_shape(lk_region *region, lk_tree *spec, lk_shape *shape)
{
    static const lk_option options[] = {{"shape", LK_INTEGERS, .required = true, .min = 1}, {0}};
    if (!lk_tree_get(spec, "shape"))
        return lk_tree_fail(spec, "field '%s' needs a 'shape', as another field has one",
                            spec->key);
    const lk_tree *dims = lk_tree_get(spec, "shape");
    if (dims->kind != LK_TREE_LIST || dims->count >= LK_MAX_RANK)
        return lk_tree_fail(dims, "'shape' must list at most %d sizes", LK_MAX_RANK - 1);
    LK_TRY(dims->count > 0 ? lk_options_check(region, spec, spec->key, options, NULL) : LK_OK);
    LK_EACH_CHILD (dim, dims)
        shape->dims[shape->rank++] = lk_as_integer(dim);
    return LK_OK;
}

static lk_status prepare_to_be_fed(lk_trainer *t)
{
    lk_job *job = &t->job;
    if (!job->settings.steps && lk_model_rate_follows_length(job->model))
        return lk_tree_fail(job->model->train, "this schedule needs train.steps");
    t->offers = lk_region_alloc(&t->region, 1 + lk_world_size(t->world),
                                (1 + job->field_count) * sizeof(int64_t));
    return t->offers ? lk_state_allocate(t, true) : LK_NO_MEMORY;
}

lk_status lk_job_open(lk_trainer *t, const char *path)
{
    lk_job *job = &t->job;
    LK_TRY(read_settings(&t->region, job, path));
    lk_world_guard(t->world, job->settings.timeout, "opening the data");
    if (job->is_embedded) {
        lk_field *field = job->fields;
        LK_EACH_CHILD (spec, lk_job_split(job, "train"))
            LK_TRY(read_shape(&t->region, spec, &field++->shape));
        return make_model(job);
    }
    LK_TRY(lk_loader_open(t, lk_job_split(job, "train"), NULL, &t->train));
    if (job->settings.drop_last && job->settings.batch_size > t->train->examples)
        return lk_tree_fail(
            lk_tree_get(job->tree, "train"),
            "drop_last leaves no batch: batch_size is above the number of examples");
    for (int f = 0; f < job->field_count; f++) {
        const lk_source *source = &t->train->data.sources[f];
        job->fields[f].shape = source->shape;
        job->fields[f].is_wide = source->dtype != LK_F32 && lk_dtypes[source->dtype].size >= 4;
    }
    LK_TRY(lk_job_record_names(t));
    LK_TRY(lk_job_impose_names(&t->region, job, lk_job_split(job, "validation")));
    LK_TRY(make_model(job));
    LK_TRY(lk_lint_fields(job->model, &t->train->data));
    return lk_model_lint_batch(job->model, lk_imin(job->settings.batch_size, t->train->examples));
}

static lk_status prepare_splits(lk_trainer *t)
{
    LK_TRY(lk_loader_prepare(t->train));
    lk_tree *validation = lk_job_split(&t->job, "validation");
    return validation ? lk_open_for_scores(t, validation, &t->validation, &t->scoring) : LK_OK;
}

static lk_status open_training_data(lk_trainer *t, const char *path)
{
    LK_TRY(lk_job_open(t, path));
    if (t->job.is_embedded)
        return prepare_to_be_fed(t);
    LK_TRY(lk_state_allocate(t, true));
    return prepare_splits(t);
}

lk_status lk_job_reopen(lk_trainer *t, lk_partition partition)
{
    lk_pass_end(&t->scoring, LK_OK);
    lk_loader_close(t->validation);
    lk_loader_close(t->train);
    t->train = t->validation = NULL;
    t->job.partition = partition;
    LK_TRY(lk_loader_open(t, lk_job_split(&t->job, "train"), NULL, &t->train));
    return prepare_splits(t);
}

/* A job as its caller gives it. */
typedef struct job_input {
    const char *path, *text; /* one of the two */
    const char *const *settings;
    int count;
    const lk_run_options *run; /* optional */
} job_input;

static lk_status read_job_file(lk_trainer *t, const job_input *in)
{
    LK_TRY(lk_job_read(&t->region, in->path, in->text, in->settings, in->count, &t->job.tree));
    LK_TRY(in->run ? lk_run_adapt_job(t, in->run) : LK_OK);
    return lk_yaml_write(&t->region, t->job.tree, &t->job.text);
}

static lk_status start_from_job(lk_trainer *t, const job_input *in)
{
    bool given = (in->path || in->text) && (in->count == 0 || (in->count > 0 && in->settings));
    for (int i = 0; given && i < in->count; i++)
        given = in->settings[i];
    LK_TRY(lk_world_agree(t->world,
                          given ? LK_OK : lk_fail(LK_INVALID, "the job or a setting is NULL")));
    LK_TRY(lk_check_alike(t->world, "their job", "%s and %d settings",
                          in->path ? in->path : "a text", in->count));
    for (int i = 0; given && i < in->count; i++)
        LK_TRY(lk_check_alike(t->world, "their job", "%s", in->settings[i]));
    LK_TRY(lk_world_agree(t->world, t->is_root ? read_job_file(t, in) : LK_OK));
    LK_TRY(lk_world_broadcast_text(t->world, &t->region, &t->job.text));
    LK_TRY(lk_world_agree(t->world, open_training_data(t, in->path ? in->path : "the job")));
    lk_lint_job(t);
    lk_world_begin(t->world, LK_NO_STEP, "connecting the ranks");
    LK_TRY(lk_check_same_model(t));
    LK_TRY(lk_state_allocate_for_training(t));
    return t->job.is_embedded ? lk_state_begin(t) : LK_OK;
}

static lk_status from_job(lk_world *world, const lk_resources *resources, job_input in,
                          lk_trainer **trainer)
{
    lk_trainer *t = NULL;
    LK_TRY(LK_REQUIRE(trainer));
    lk_status status = create(world, resources, &t);
    return keep_if_made(world, status == LK_OK ? start_from_job(t, &in) : status, t, trainer);
}

lk_status lk_trainer_from_job(lk_world *world, const lk_resources *resources, const char *path,
                              const char *const *settings, int setting_count, lk_trainer **trainer)
{
    return from_job(world, resources, (job_input){path, NULL, settings, setting_count, NULL},
                    trainer);
}

lk_status lk_trainer_from_text(lk_world *world, const lk_resources *resources, const char *text,
                               const char *const *settings, int setting_count, lk_trainer **trainer)
{
    return from_job(world, resources, (job_input){NULL, text, settings, setting_count, NULL},
                    trainer);
}

lk_status lk_trainer_for_run(lk_world *world, const lk_resources *resources, const char *path,
                             const char *const *settings, int setting_count,
                             const lk_run_options *options, lk_trainer **trainer)
{
    return from_job(world, resources, (job_input){path, NULL, settings, setting_count, options},
                    trainer);
}

lk_status lk_job_from_checkpoint(lk_region *region, lk_checkpoint *checkpoint, const char *path,
                                 lk_job *job, lk_progress *progress)
{
    lk_header header;
    LK_TRY(lk_checkpoint_read_header(checkpoint, region, &header));
    job->text = header.job;
    job->provenance = header.provenance;
    *progress = header.progress;
    if (job->changes.count > 0) {
        LK_TRY(lk_job_read(region, NULL, job->text, job->changes.items, job->changes.count,
                           &job->tree));
        LK_TRY(lk_yaml_write(region, job->tree, &job->text));
    }
    LK_TRY(read_settings(region, job, path));
    job->partition = progress->partition;
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(lk_checkpoint_read_shape(checkpoint, job->fields[f].name, &job->fields[f].shape,
                                        &job->fields[f].is_wide));
    return make_model(job);
}

static lk_status read_checkpoint(lk_trainer *t, const char *path, lk_checkpoint **checkpoint)
{
    LK_TRY(LK_REQUIRE(path));
    t->checkpoint_path = lk_region_format(&t->region, "%s", path);
    LK_TRY(t->checkpoint_path ? lk_suggest_checkpoint(lk_checkpoint_open(path, checkpoint), path)
                              : LK_NO_MEMORY);
    LK_TRY(lk_job_from_checkpoint(&t->region, *checkpoint, path, &t->job, &t->progress));
    LK_TRY(lk_state_allocate(t, false));
    return lk_state_load_parameters(t, *checkpoint);
}

static lk_status follow_root(lk_trainer *t)
{
    LK_TRY(make_model(&t->job));
    return lk_state_allocate(t, false);
}

static lk_status start_from_checkpoint(lk_trainer *t, const char *path)
{
    lk_job *job = &t->job;
    lk_checkpoint *checkpoint = NULL;
    lk_status status = t->is_root ? read_checkpoint(t, path, &checkpoint) : LK_OK;
    lk_checkpoint_close(checkpoint);
    LK_TRY(lk_world_agree(t->world, status));
    LK_TRY(lk_world_broadcast_text(t->world, &t->region, &job->text));
    LK_TRY(lk_world_agree(t->world, t->is_root ? LK_OK : read_settings(&t->region, job, path)));
    lk_world_guard(t->world, job->settings.timeout, "loading the checkpoint");
    for (int f = 0; f < job->field_count; f++)
        LK_TRY(lk_world_broadcast(t->world, &job->fields[f].shape, sizeof(lk_shape)));
    LK_TRY(lk_world_agree(t->world, t->is_root ? LK_OK : follow_root(t)));
    LK_TRY(lk_world_broadcast(t->world, &job->partition, sizeof job->partition));
    return lk_snapshot_spread(t);
}

lk_status lk_trainer_from_changed_checkpoint(lk_world *world, const lk_resources *resources,
                                             const char *path, lk_names changes,
                                             lk_trainer **trainer)
{
    lk_trainer *t = NULL;
    LK_TRY(LK_REQUIRE(trainer));
    lk_status status = create(world, resources, &t);
    if (status == LK_OK) {
        t->job.changes = changes;
        status = start_from_checkpoint(t, path);
    }
    return keep_if_made(world, status, t, trainer);
}

lk_status lk_trainer_from_checkpoint(lk_world *world, const lk_resources *resources,
                                     const char *path, lk_trainer **trainer)
{
    return lk_trainer_from_changed_checkpoint(world, resources, path, (lk_names){0}, trainer);
}

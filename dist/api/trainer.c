/* Makes a trainer from a job file or a checkpoint. Rank 0 reads either, and tells the others. */
#include "dist/api/trainer.h"

#include "core/base/library.h"
#include "core/eager/eager.h"
#include "dist/comm/watchdog.h"
#include "dist/run/resume.h"
#include "dist/runtime/consistency.h"
#include "dist/train/memory_check.h"
#include "dist/train/pretrained.h"
#include "dist/train/state_checkpoint.h"
#include "io/hdf5/file_kind.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "io/run/checkpoint_job.h"
#include "nn/builder/lint.h"
#include "nn/optim/schedule.h"

#include <inttypes.h>
#include <stdlib.h>

const char *lk_version(void)
{
    return LK_VERSION;
}

static lk_status create(lk_world *world, const lk_resources *resources, lk_trainer **trainer)
{
    LK_TRY(LK_REQUIRE(world));
    /* There is no timeout yet, since a program's ranks may come as late as they like. */
    LK_TRY(lk_check_same(world, "their build of Lockstep", "%s (build %s)", lk_version(),
                         lk_build_id().text));
    lk_world_guard(world, LK_DEFAULT_TIMEOUT, "starting");
    LK_TRY(lk_check_same(world, "their device", "%s",
                         resources && resources->device ? resources->device : "auto"));
    lk_trainer *t = *trainer = lk_alloc(1, sizeof *t);
    LK_TRY(lk_world_agree(world, t ? LK_OK : LK_NO_MEMORY));
    if (!t)
        return LK_NO_MEMORY;
    t->runtime = lk_runtime_of(world, resources);
    t->splits = lk_splits_of(&t->runtime, &t->job);
    t->evaluator.state = &t->state;
    return lk_runtime_open_device(&t->runtime, resources);
}

void lk_trainer_free(lk_trainer *t)
{
    if (!t)
        return;
    lk_runtime_disconnect(&t->runtime);
    lk_stepper_free(&t->stepper);
    lk_pass_end(&t->step_api.labels.pass, LK_OK);
    lk_apply_api_clear(&t->apply_api);
    lk_loader_close(t->step_api.loader);
    lk_loader_close(t->apply_api.loader);
    lk_splits_close(&t->splits);
    lk_workspace_free(t->workspace);
    lk_evaluator_free(&t->evaluator);
    lk_telemetry_free(&t->telemetry);
    lk_state_free(&t->state);
    lk_runtime_close(&t->runtime);
    lk_job_free(&t->job);
    free(t);
}

/* Once the job has its model. */
static lk_status create_state(lk_trainer *t)
{
    const lk_runtime *rt = &t->runtime;
    lk_placement placement = {.ranks = 1};
    if (t->mode != LK_INFERENCE_ONLY || t->job.settings.shards_parameters)
        placement = (lk_placement){rt->rank,
                                   rt->ranks,
                                   .on_gpus = rt->is_on_gpu,
                                   .on_one_node = lk_world_node_count(rt->world) == 1,
                                   t->job.settings.shard_optimizer,
                                   t->job.settings.shards_parameters};
    rt->device->tf32 = lk_get_flag(t->job.model->train, "tf32");
    LK_TRY(lk_runtime_self_test(rt, lk_job_matmul_type(&t->job)));
    LK_TRY(lk_state_create(&t->state, rt, t->job.model, placement));
    if (t->mode == LK_INFERENCE_ONLY)
        return lk_state_allocate_for_inference(&t->state);
    t->stepper = (lk_stepper){&t->state, &t->job.settings, &t->telemetry, .plans.runtime = rt};
    return LK_OK;
}

static lk_status open_for_memory(lk_trainer *t)
{
    lk_job *job = &t->job;
    lk_step_api *api = &t->step_api;
    LK_TRY(lk_job_make_embedded_model(job));
    if (!job->settings.steps && lk_model_rate_follows_length(job->model))
        return lk_tree_fail(job->model->train, "this schedule needs train.steps");
    LK_TRY(create_state(t));
    LK_TRY(lk_loader_create(&t->runtime, LK_LOADS_FROM_MEMORY, lk_job_batch_format(job),
                            &api->loader));
    lk_stepper_set_loader(&t->stepper, api->loader);
    api->headers = lk_region_alloc(&api->loader->region, 1 + t->runtime.ranks,
                                   (1 + job->field_count) * sizeof(int64_t));
    return api->headers ? LK_OK : LK_NO_MEMORY;
}

static lk_status open_for_files(lk_trainer *t)
{
    LK_TRY(lk_splits_open(&t->splits));
    LK_TRY(create_state(t));
    lk_stepper_set_loader(&t->stepper, t->splits.train);
    return lk_splits_prepare(&t->splits);
}

static lk_status open_job(lk_trainer *t, const char *origin)
{
    LK_TRY(lk_world_agree(t->runtime.world, lk_job_parse(&t->job, origin)));
    lk_world_guard(t->runtime.world, t->job.settings.timeout, "opening the data");
    t->mode = t->job.is_embedded ? LK_TRAINS_FROM_MEMORY : LK_TRAINS_FROM_FILES;
    return t->mode == LK_TRAINS_FROM_MEMORY ? open_for_memory(t) : open_for_files(t);
}

static lk_status check_same_model(const lk_runtime *rt, const lk_model *model)
{
    LK_TRY(lk_check_same_fields(rt->world, model));
    if (!model->bitwise && !model->history_size)
        return LK_OK;
    return lk_check_same(rt->world,
                         model->bitwise ? "their kind of processor, which train.bitwise forbids"
                                        : "their kind of processor, which lbfgs forbids",
                         "%s", rt->device->kind.text);
}

static lk_status connect_ranks(lk_trainer *t, lk_window_size shared)
{
    lk_mpi_queue_options options = {
        shared, t->job.settings.compresses, .overlaps = t->state.layout.shards_parameters,
        .observe = lk_telemetry_note_exchange, .context = &t->telemetry};
    return lk_runtime_connect(&t->runtime, options);
}

static lk_status connect_and_allocate(lk_trainer *t)
{
    lk_world *world = t->runtime.world;
    lk_world_begin(world, LK_NO_STEP, "connecting the ranks");
    LK_TRY(check_same_model(&t->runtime, t->job.model));
    if (t->mode == LK_TRAINS_FROM_FILES)
        LK_TRY(lk_check_host_memory(&t->splits, &t->state.layout));
    LK_TRY(lk_world_agree(world, lk_state_check_fit(&t->state, true)));
    LK_TRY(connect_ranks(t, lk_shared_bytes_of(&t->state.layout)));
    return lk_world_agree(world, lk_state_allocate_for_training(&t->state));
}

static void warn_of_idle_ranks(const lk_trainer *t)
{
    const lk_settings *s = &t->job.settings;
    if (!t->job.model->bitwise || t->mode != LK_TRAINS_FROM_FILES)
        return;
    int64_t busy = lk_ceil_div(s->batch_size, s->micro_batch_size);
    if (busy < t->runtime.ranks)
        lk_warn(&t->runtime,
                "only %" PRId64
                " of the %d ranks get examples, as train.bitwise never splits a micro-batch",
                busy, t->runtime.ranks);
}

/* A job or a checkpoint, as its caller gives it. */
typedef struct trainer_input {
    const char *path, *text; /* one of the two */
    lk_names settings;
    const lk_run_options *run; /* optional */
    bool may_shard;            /* a checkpoint's parameters */
} trainer_input;

static lk_status make_trainer(lk_world *world, const lk_resources *resources,
                              lk_status (*start)(lk_trainer *t, trainer_input in), trainer_input in,
                              lk_trainer **trainer)
{
    lk_trainer *t = NULL;
    LK_TRY(LK_REQUIRE(trainer));
    lk_status status = create(world, resources, &t);
    status = status == LK_OK ? start(t, in) : status;
    status = world ? lk_world_unguard(world, status) : status;
    *trainer = status == LK_OK ? t : NULL;
    if (status != LK_OK)
        lk_trainer_free(t);
    return status;
}

static lk_status read_job(lk_job *job, trainer_input in)
{
    LK_TRY(in.run ? lk_resume_read_job(job, in.path, in.text, in.settings, in.run)
                  : lk_job_read(&job->region, in.path, in.text, in.settings.items,
                                in.settings.count, &job->tree));
    return lk_yaml_write(&job->region, job->tree, &job->text);
}

static lk_status start_from_job(lk_trainer *t, trainer_input in)
{
    const lk_runtime *rt = &t->runtime;
    int count = in.settings.count;
    bool given = (in.path || in.text) && (count == 0 || (count > 0 && in.settings.items));
    for (int i = 0; given && i < count; i++)
        given = in.settings.items[i];
    LK_TRY(lk_world_agree(rt->world,
                          given ? LK_OK : lk_fail(LK_INVALID, "the job or a setting is NULL")));
    LK_TRY(lk_check_same(rt->world, "their job", "%s and %d settings", in.path ? in.path : "a text",
                         count));
    for (int i = 0; given && i < count; i++)
        LK_TRY(lk_check_same(rt->world, "their job", "%s", in.settings.items[i]));
    LK_TRY(lk_world_agree(rt->world, rt->is_root ? read_job(&t->job, in) : LK_OK));
    LK_TRY(lk_world_broadcast_text(rt->world, &t->job.region, &t->job.text));
    LK_TRY(lk_world_agree(rt->world, open_job(t, in.path ? in.path : "the job")));
    if (rt->is_root)
        lk_model_warn(t->job.model, rt->listener.notice, rt->listener.context);
    warn_of_idle_ranks(t);
    LK_TRY(connect_and_allocate(t));
    return t->mode == LK_TRAINS_FROM_MEMORY ? lk_state_ensure_values(&t->state) : LK_OK;
}

lk_status lk_trainer_from_job(lk_world *world, const lk_resources *resources, const char *path,
                              const char *const *settings, int setting_count, lk_trainer **trainer)
{
    return lk_trainer_for_run(world, resources, path, settings, setting_count, NULL, trainer);
}

lk_status lk_trainer_from_text(lk_world *world, const lk_resources *resources, const char *text,
                               const char *const *settings, int setting_count, lk_trainer **trainer)
{
    return lk_trainer_from_text_for_run(world, resources, text, settings, setting_count, NULL,
                                        trainer);
}

lk_status lk_trainer_from_text_for_run(lk_world *world, const lk_resources *resources,
                                       const char *text, const char *const *settings,
                                       int setting_count, const lk_run_options *options,
                                       lk_trainer **trainer)
{
    return make_trainer(world, resources, start_from_job,
                        (trainer_input){NULL, text, {settings, setting_count}, .run = options},
                        trainer);
}

lk_status lk_trainer_for_run(lk_world *world, const lk_resources *resources, const char *path,
                             const char *const *settings, int setting_count,
                             const lk_run_options *options, lk_trainer **trainer)
{
    return make_trainer(world, resources, start_from_job,
                        (trainer_input){path, NULL, {settings, setting_count}, .run = options},
                        trainer);
}

static lk_status open_checkpoint(lk_trainer *t, const char *path, lk_names changes,
                                 lk_checkpoint **checkpoint)
{
    LK_TRY(LK_REQUIRE(path));
    LK_TRY(lk_suggest_checkpoint(lk_checkpoint_open(path, checkpoint), path));
    return lk_job_from_checkpoint(*checkpoint, path, changes, &t->job, &t->state.progress);
}

static lk_status start_from_checkpoint(lk_trainer *t, trainer_input in)
{
    const lk_runtime *rt = &t->runtime;
    lk_job *job = &t->job;
    lk_scoped_checkpoint *checkpoint = NULL;
    t->mode = LK_INFERENCE_ONLY;
    LK_TRY(lk_world_agree(
        rt->world, rt->is_root ? open_checkpoint(t, in.path, in.settings, &checkpoint) : LK_OK));
    LK_TRY(lk_world_broadcast_text(rt->world, &job->region, &job->text));
    LK_TRY(lk_world_agree(rt->world, rt->is_root ? LK_OK : lk_job_parse(job, in.path)));
    lk_world_guard(rt->world, job->settings.timeout, "loading the checkpoint");
    LK_EACH (field, job->fields, job->field_count)
        LK_TRY(lk_world_broadcast(rt->world, &field->shape, sizeof field->shape));

    LK_TRY(lk_world_agree(rt->world, rt->is_root ? LK_OK : lk_job_make_model(job)));
    LK_TRY(lk_world_broadcast(rt->world, &job->partition, sizeof job->partition));
    job->settings.shards_parameters &= in.may_shard;
    LK_TRY(lk_world_agree(rt->world, create_state(t)));
    if (t->state.layout.shards_parameters)
        LK_TRY(connect_ranks(t, (lk_window_size){0}));
    return lk_state_serve_loading(
        &t->state, rt->is_root ? lk_state_load_weights(&t->state, checkpoint) : LK_OK);
}

static bool changes_section(const char *change, const char *section)
{
    return strcspn(change, ".=") == strlen(section) && !strncmp(change, section, strlen(section));
}

/* The checkpoint's own layers and losses load its parameters, so their changes come afterwards. */
static lk_status sort_changes(lk_job *job, lk_names changes, lk_names *of_model, lk_names *others)
{
    LK_EACH (change, changes.items, changes.count) {
        LK_TRY(LK_REQUIRE(*change));
        bool is_of_model = changes_section(*change, "layers") ||
                           changes_section(*change, "blocks") || changes_section(*change, "losses");
        job->has_changed_data |= changes_section(*change, "data");
        LK_TRY(lk_names_add(&job->region, is_of_model ? of_model : others, *change));
    }
    return LK_OK;
}

/* It is empty without changes. */
static lk_status write_changed_text(lk_job *job, lk_names changes, char **text)
{
    lk_tree *tree = NULL;
    if (changes.count == 0)
        return (*text = lk_region_format(&job->region, "%s", "")) ? LK_OK : LK_NO_MEMORY;
    LK_TRY(lk_job_read(&job->region, NULL, job->text, changes.items, changes.count, &tree));
    return lk_yaml_write(&job->region, tree, text);
}

static lk_status start_with_changes(lk_trainer *t, trainer_input in)
{
    const lk_runtime *rt = &t->runtime;
    lk_job *job = &t->job;
    lk_names of_model = {0}, others = {0};
    char *text = NULL;
    LK_TRY(lk_world_agree(
        rt->world, rt->is_root ? sort_changes(job, in.settings, &of_model, &others) : LK_OK));
    LK_TRY(
        start_from_checkpoint(t, (trainer_input){in.path, .settings = others, .may_shard = true}));
    LK_TRY(lk_world_broadcast(rt->world, &job->has_changed_data, sizeof job->has_changed_data));
    LK_TRY(
        lk_world_agree(rt->world, rt->is_root ? write_changed_text(job, of_model, &text) : LK_OK));
    LK_TRY(lk_world_broadcast_text(rt->world, &job->region, &text));
    LK_TRY(lk_world_agree(rt->world, text && *text ? lk_job_change_model(job, text) : LK_OK));
    t->state.model = t->state.layout.model = job->model;
    return LK_OK;
}

lk_status lk_trainer_from_changed_checkpoint(lk_world *world, const lk_resources *resources,
                                             const char *path, lk_names changes,
                                             lk_trainer **trainer)
{
    return make_trainer(world, resources, start_with_changes,
                        (trainer_input){path, .settings = changes}, trainer);
}

lk_status lk_trainer_from_checkpoint(lk_world *world, const lk_resources *resources,
                                     const char *path, lk_trainer **trainer)
{
    return make_trainer(world, resources, start_from_checkpoint, (trainer_input){.path = path},
                        trainer);
}

lk_status lk_trainer_check_ready(const lk_trainer *trainer, bool has_arguments)
{
    if (!trainer)
        return lk_fail(LK_INVALID, "`trainer` is NULL: it was never opened, or opening it failed");
    if (!has_arguments)
        return lk_fail(LK_INVALID, "an argument is NULL, or a count is negative");
    if (!trainer->state.has_values)
        return lk_fail(LK_INVALID, "the trainer has no parameters yet; run it, or set one");
    return LK_OK;
}

lk_status lk_trainer_check_unchanged(const lk_trainer *trainer, bool has_arguments)
{
    LK_TRY(lk_trainer_check_ready(trainer, has_arguments));
    return trainer->job.trained
               ? lk_fail(LK_INVALID, "a trainer whose layers or losses were changed "
                                     "can only evaluate and predict on files")
               : LK_OK;
}

lk_status lk_trainer_agree_if_sharded(const lk_trainer *t, const char *subject, const char *name,
                                      lk_status status)
{
    if (!t || !t->state.layout.shards_parameters)
        return status;
    LK_TRY(lk_world_agree(t->runtime.world, status));
    return lk_check_same(t->runtime.world, subject, "%s", name ? name : "");
}

lk_status lk_trainer_enter(lk_trainer *t)
{
    if (!t->workspace)
        LK_TRY(lk_workspace_create(1, &t->workspace));
    t->workspace->error.status = LK_OK;
    return lk_workspace_enter(t->workspace);
}

#include "dist/run/resume.h"

#include "dist/data/provenance.h"
#include "dist/run/origin.h"
#include "dist/run/same_run.h"
#include "dist/train/pretrained.h"
#include "dist/train/state_checkpoint.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "io/run/checkpoint_job.h"
#include "io/run/checkpoint_names.h"
#include "io/run/migration.h"
#include "io/weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A checkpoint that is open, with the job that wrote it. */
typedef struct earlier_run {
    lk_checkpoint *checkpoint;
    lk_job job;
} earlier_run;

static lk_status open_earlier(const char *path, earlier_run *earlier, lk_progress *progress)
{
    LK_TRY(lk_checkpoint_open(path, &earlier->checkpoint));
    return lk_job_from_checkpoint(earlier->checkpoint, path, (lk_names){0}, &earlier->job,
                                  progress);
}

static void close_earlier(earlier_run *earlier)
{
    lk_checkpoint_close(earlier->checkpoint);
    lk_job_free(&earlier->job);
}

#define scoped_earlier_run __attribute__((cleanup(close_earlier))) earlier_run

/* Refuses classes or columns that have other numbers than in the earlier job. Unless this job
 * `takes_all` parameters, those that depend on them may be new, so it only warns. */
static lk_status check_names(const lk_splits *s, const lk_tree *earlier, const char *path,
                             bool takes_all)
{
    lk_status status = lk_check_names_kept(lk_job_split(s->job, "train"), earlier, path);
    if (status != LK_INVALID || takes_all)
        return status;
    lk_warn(s->runtime, "%s, unless the layers that depend on it are new", lk_error_message());
    return LK_OK;
}

/* Sets `damaged` if the failure lies in the file, and not in what the job has changed or a newer
 * Lockstep has written. */
static lk_status continue_from(lk_splits *s, lk_train_state *state, const char *path, int64_t step,
                               bool *damaged)
{
    scoped_earlier_run earlier = {0};
    lk_status opened = open_earlier(path, &earlier, &state->progress);
    *damaged = lk_checkpoint_is_damaged(earlier.checkpoint);
    LK_TRY(opened);
    LK_TRY(lk_check_same_run(s, &state->progress, &earlier.job));
    *damaged = true;
    if (state->progress.step != step)
        return lk_fail(LK_INVALID, "%s holds step %" PRId64, path, state->progress.step);
    LK_TRY(lk_state_load(state, earlier.checkpoint));
    *damaged = false;
    const lk_provenance *before = &earlier.job.provenance;
    lk_likeness same = lk_compare_runs(s, &state->progress, &earlier.job);
    if (!same.best || before->train.count == 0)
        state->progress.best_score = NAN; /* until the best checkpoint is scored again */
    if (s->job->settings.patience && !same.stopping) { /* before this run's first score */
        state->progress.stopping_score = NAN;
        state->progress.stale_validations = 0;
    }
    return lk_provenance_continue(s, before, s->validation && !same.validation);
}

/* Drops the checkpoints that it skips from the list. */
static lk_status continue_in(lk_splits *s, lk_train_state *state, const char *directory,
                             lk_saved_steps *saved)
{
    for (;;) {
        lk_path path;
        bool damaged = false;
        int64_t step = saved->steps[saved->count - 1];
        LK_TRY(lk_run_directory_checkpoint(directory, step, &path));
        lk_status status = continue_from(s, state, path.text, step, &damaged);
        if (status != LK_INVALID || !damaged)
            return status;
        if (--saved->count == 0)
            return lk_fail(
                LK_FAILED,
                "no checkpoint in %s is valid; to start over, remove the directory. The oldest: %s",
                directory, lk_error_message());
        lk_warn(s->runtime, "skipping a checkpoint: %s", lk_error_message());
    }
}

static bool have_same_losses(const lk_model *a, const lk_model *b)
{
    bool same = a->loss_count == b->loss_count;
    for (int i = 0; same && i < a->loss_count; i++)
        same = strcmp(a->losses[i].name, b->losses[i].name) == 0;
    return same;
}

static lk_status resume_from(lk_splits *s, lk_train_state *state, const char *path)
{
    scoped_earlier_run earlier = {0};
    lk_progress *progress = &state->progress;
    LK_TRY(open_earlier(path, &earlier, &state->progress));
    LK_TRY(lk_state_adopt(state, earlier.checkpoint, earlier.job.text));
    LK_TRY(lk_provenance_start(s, &(lk_ancestor){path, &earlier.job, progress}));
    LK_TRY(check_names(s, lk_job_split(&earlier.job, "train"), path, true));
    bool other_data = progress->examples != s->train->data.examples;
    progress->examples = s->train->data.examples;
    if (progress->position > 0 && (other_data || s->job->model->history_size ||
                                   lk_settings_next_batch(&s->job->settings, progress) == 0)) {
        progress->epoch++;
        progress->position = 0;
    }
    progress->shuffle_version = LK_SHUFFLE_VERSION;
    progress->best_step = 0; /* the new directory has none */
    progress->applied_steps = progress->skipped_steps = 0;
    if (!have_same_losses(s->job->model, earlier.job.model))
        lk_progress_forget_terms(progress);
    lk_likeness same = lk_compare_runs(s, progress, &earlier.job);
    if (!same.plateau)
        progress->plateau = (lk_plateau){.drops = progress->plateau.drops};
    bool keeps_waiting = earlier.job.settings.patience && same.stopping &&
                         progress->stale_validations < s->job->settings.patience;
    if (!keeps_waiting)
        progress->validated_step = progress->stale_validations = 0;
    return LK_OK;
}

/* Adds to the message of a failed --init if a layer has another shape than it had in version 1. */
static void advise_old_shapes(const lk_model *model, const lk_model *earlier)
{
    LK_EACH (old, earlier->layers, earlier->layer_count)
        LK_EACH (layer, model->layers,
                 lk_tree_get(old->options, "output_padding") ? model->layer_count : 0)
            if (strcmp(layer->name, old->name) == 0 &&
                lk_get_is(layer->options, "padding", "same") &&
                !lk_tree_get(layer->options, "output_padding")) {
                lk_set_message(
                    "%s. To keep its weights instead, give layer '%s' `output_padding: 0`, "
                    "which was the default when the checkpoint was written",
                    lk_error_message(), layer->name);
                return;
            }
}

/* The file need not be a checkpoint. */
static lk_status initialize_from(lk_splits *s, lk_train_state *state, const lk_run_options *options)
{
    scoped_earlier_run earlier = {0};
    const char *path = options->init;
    lk_progress progress = {0};
    lk_status opened = open_earlier(path, &earlier, &progress);
    if (opened == LK_NO_MEMORY)
        return opened;
    lk_status status =
        lk_state_load_pretrained(state, path, options->init_partial, options->init_unused);
    if (status == LK_INVALID && opened == LK_OK && progress.job_version == 1)
        advise_old_shapes(s->job->model, earlier.job.model);
    LK_TRY(status);
    lk_tree *fields = opened == LK_OK ? lk_job_split(&earlier.job, "train") : NULL;
    if (!fields)
        LK_TRY(lk_safetensors_read_fields(&s->job->region, path, &fields));
    if (fields)
        LK_TRY(check_names(s, fields, path, !options->init_partial));
    bool is_known = opened == LK_OK || earlier.job.provenance.trained.count > 0;
    return lk_provenance_start(s, is_known ? &(lk_ancestor){path, &earlier.job, &progress} : NULL);
}

static lk_status check_absent(const char *directory, const char *name)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "%s/%s", directory, name));
    return access(path.text, F_OK) != 0
               ? LK_OK
               : lk_fail(LK_INVALID,
                         "%s is there, but its checkpoints directory is empty; go on in another "
                         "directory with --out and --resume",
                         path.text);
}

static lk_status start_anew(lk_splits *s, lk_train_state *state, const lk_run_options *options)
{
    LK_TRY(check_absent(options->folder, "latest.h5"));
    LK_TRY(check_absent(options->folder, "best.h5"));
    if (options->resume)
        return resume_from(s, state, options->resume);
    state->progress =
        (lk_progress){.shuffle_version = LK_SHUFFLE_VERSION, .loss_scale = LK_FIRST_LOSS_SCALE};
    LK_TRY(lk_state_initialize(state));
    LK_TRY(lk_state_load_job_init(state));
    LK_TRY(options->init ? initialize_from(s, state, options) : lk_provenance_start(s, NULL));
    state->progress.examples =
        s->train->data.examples; /* which depends on the hold-out that it has kept */
    return LK_OK;
}

lk_status lk_resume_or_start(lk_splits *s, lk_train_state *state, const lk_run_options *options,
                             lk_saved_steps *saved)
{
    const char *job_init = lk_get_string(s->job->tree, "init");
    LK_TRY(lk_run_directory_list(options->folder, saved));
    LK_TRY(lk_provenance_fingerprint(s, saved->count > 0));
    if (saved->count > 0 || options->resume)
        lk_state_set_needs_init(state, false);
    if (saved->count > 0) {
        LK_TRY(continue_in(s, state, options->folder, saved));
        LK_TRY(lk_origin_check(s->runtime, options, job_init, &state->progress));
    } else {
        LK_TRY(start_anew(s, state, options));
        LK_TRY(lk_origin_record(options, job_init, &state->progress));
        state->progress.job_version = s->job->is_migrated ? 1 : LK_JOB_VERSION;
    }
    state->progress.validation_examples = lk_count_examples(s->validation);
    state->progress.partition = s->train->data.partition;
    return LK_OK;
}

static lk_status read_header(const char *path, lk_region *region, lk_header *header)
{
    lk_scoped_checkpoint *checkpoint = NULL;
    LK_TRY(lk_checkpoint_open(path, &checkpoint));
    return lk_checkpoint_read_header(checkpoint, region, header);
}

/* Of the checkpoint whose state the run will take. LK_INVALID if there is none. */
static lk_status find_header(const lk_run_options *options, lk_region *region, lk_header *header)
{
    lk_saved_steps saved = {0};
    lk_path path;
    lk_status status = options->folder ? lk_run_directory_list(options->folder, &saved) : LK_OK;
    if (status == LK_OK)
        status = !saved.count && options->resume ? read_header(options->resume, region, header)
                                                 : LK_INVALID;
    while (status == LK_INVALID && saved.count > 0) {
        status = lk_run_directory_checkpoint(options->folder, saved.steps[--saved.count], &path);
        status = status == LK_OK ? read_header(path.text, region, header) : status;
    }
    free(saved.steps);
    return status;
}

static lk_status adopt_names(lk_job *job, const char *earlier_text, bool takes_all)
{
    lk_job earlier = {0};
    LK_TRY(lk_yaml_parse(&job->region, earlier_text, strlen(earlier_text), "the checkpoint's job",
                         false, &earlier.tree));
    return lk_adopt_names(&job->region, lk_job_split(job, "train"), lk_job_split(&earlier, "train"),
                          takes_all);
}

lk_status lk_resume_read_job(lk_job *job, const char *path, const char *text, lk_names settings,
                             const lk_run_options *options)
{
    lk_header header;
    lk_status status = find_header(options, &job->region, &header);
    LK_TRY(lk_job_read_to_continue(&job->region, path, text, settings.items, settings.count,
                                   status == LK_OK ? header.job : NULL, &job->tree));
    job->is_migrated = status == LK_OK && header.progress.job_version == 1;
    bool initializes = status == LK_INVALID && options->init;
    if (initializes)
        status = read_header(options->init, &job->region, &header);
    if (status == LK_OK && job->is_migrated)
        status = lk_migrate_job(&job->region, job->tree);
    if (status == LK_OK)
        status = adopt_names(job, header.job, !(initializes && options->init_partial));
    lk_tree *exported = NULL;
    if (initializes && status == LK_INVALID)
        status = lk_safetensors_read_fields(&job->region, options->init, &exported);
    if (status == LK_OK && exported)
        status = lk_adopt_names(&job->region, lk_job_split(job, "train"), exported,
                                !options->init_partial);
    return status == LK_NO_MEMORY ? status : LK_OK;
}

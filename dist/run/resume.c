/* Decides, on rank 0, where a run begins: in its own folder, at another run's checkpoint, or anew.
 */
#include "dist/run/run.h"

#include "dist/data/provenance.h"
#include "dist/train/field_names.h"
#include "io/run/migration.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A checkpoint that is open, with the job that wrote it. */
typedef struct earlier_run {
    lk_region region;
    lk_checkpoint *checkpoint;
    lk_job job;
} earlier_run;

static lk_status open_earlier(const char *path, earlier_run *earlier, lk_progress *progress)
{
    LK_TRY(lk_checkpoint_open(path, &earlier->checkpoint));
    return lk_job_from_checkpoint(&earlier->region, earlier->checkpoint, path, &earlier->job,
                                  progress);
}

static void close_earlier(earlier_run *earlier)
{
    lk_checkpoint_close(earlier->checkpoint);
    lk_model_free(earlier->job.model);
    lk_region_free(&earlier->region);
}

static int64_t count_validation(const lk_trainer *t)
{
    return t->validation ? t->validation->examples : 0;
}

/* Whether the validation set has the examples that it had. A fraction is judged by its partition.
 */
static bool validates_alike(const lk_trainer *t, const earlier_run *earlier)
{
    const lk_provenance *before = &earlier->job.provenance, *now = &t->job.provenance;
    if (!t->validation || t->progress.validation_examples != count_validation(t))
        return false;
    if (t->job.settings.validation_fraction != earlier->job.settings.validation_fraction)
        return false;
    if (t->job.settings.validation_fraction > 0)
        return t->train->data.partition.seed == earlier->job.partition.seed &&
               !lk_find_changed_source(t->train, &before->train, &now->train);
    return !lk_find_changed_source(t->validation, &before->validation, &now->validation);
}

static bool is_within(const lk_tree *options, const lk_tree *others)
{
    LK_EACH_CHILD (option, options) {
        const lk_tree *other = lk_tree_entry(others, option->key);
        if (!other || strcmp(option->text, other->text) != 0)
            return false;
    }
    return true;
}

/* NULL for the loss. */
static const lk_tree *options_of_score(const lk_job *job, const lk_tree *name)
{
    int score = 0;
    lk_job_find_score(job, name, &score);
    return score > 0 ? job->model->metrics[score - 1].options : NULL;
}

/* Whether a record of the earlier run's score can be compared with this run's. */
static bool measures_alike(const lk_trainer *t, const lk_tree *name, const earlier_run *earlier,
                           const lk_tree *earlier_name)
{
    const lk_tree *now = options_of_score(&t->job, name),
                  *before = options_of_score(&earlier->job, earlier_name);
    return is_within(now, before) && is_within(before, now) && validates_alike(t, earlier);
}

static bool stops_alike(const lk_trainer *t, const earlier_run *earlier)
{
    return measures_alike(t, t->job.settings.stopping, earlier, earlier->job.settings.stopping);
}

static const char remedy[] =
    "If this is another job, give it its own --out. To go on from the run's "
    "weights, add --resume";

static lk_status check_same_training(lk_trainer *t, const earlier_run *earlier)
{
    if (t->job.settings.validation_fraction > 0 &&
        lk_provenance_hold_out(t, t->progress.partition) != LK_OK)
        return lk_tree_fail(t->train->split, "%s. %s", lk_error_message(), remedy);
    if (t->progress.examples != t->train->examples)
        return lk_tree_fail(
            t->train->split,
            "field '%s' now has %" PRId64 " examples, but this run began with %" PRId64 ". %s",
            t->job.fields[0].name, t->train->examples, t->progress.examples, remedy);
    const lk_provenance *before = &earlier->job.provenance;
    const lk_source *source =
        lk_find_changed_source(t->train, &before->train, &t->job.provenance.train);
    const char *shard = NULL;
    LK_TRY(lk_trained_find_changed(&before->trained, &t->train->data, &shard));
    if (!source && !shard)
        return LK_OK;
    return lk_tree_fail(source ? source->spec : t->train->split,
                        "%s differs from the data that the run in this directory began with. %s",
                        shard ? shard : source->name, remedy);
}

/* Scores on other data can neither replace the best checkpoint nor stop the run. */
static lk_status check_same_validation(const lk_trainer *t, const earlier_run *earlier)
{
    const lk_progress *at = &t->progress;
    if (!t->validation || at->best_step == 0)
        return LK_OK;
    if (at->validation_examples && at->validation_examples != count_validation(t))
        return lk_tree_fail(
            t->validation->split,
            "data.validation now has %" PRId64 " examples, but %s began with %" PRId64 ". %s",
            count_validation(t),
            t->job.settings.patience ? "early stopping" : "the search for the best checkpoint",
            at->validation_examples, remedy);
    const lk_source *changed = lk_find_changed_source(
        t->validation, &earlier->job.provenance.validation, &t->job.provenance.validation);
    return changed
               ? lk_tree_fail(changed->spec,
                              "data.validation, field '%s': %s differs from the data that chose "
                              "the best checkpoint in this directory. %s",
                              changed->spec->key, changed->name, remedy)
               : LK_OK;
}

static lk_status check_same_run(lk_trainer *t, const earlier_run *earlier)
{
    LK_TRY(lk_job_check_changes(&earlier->job, &t->job, &t->progress));
    LK_TRY(check_same_training(t, earlier));
    LK_TRY(check_same_validation(t, earlier));
    if (t->job.settings.patience && t->progress.best_step && !stops_alike(t, earlier))
        return lk_tree_fail(t->job.settings.stopping,
                            "metric '%s' has changed since early stopping began to watch it. Undo "
                            "the change, or start another folder with --out and --resume",
                            t->job.settings.stopping->text);
    if (t->progress.shuffle_version != LK_SHUFFLE_VERSION)
        return lk_fail(LK_INVALID, "this run was shuffled by a newer Lockstep");
    return LK_OK;
}

/* Sets `damaged` if the failure lies in the file, and not in what the job has changed or a newer
 * Lockstep has written. */
static lk_status continue_from(lk_trainer *t, const char *path, int64_t step, earlier_run *earlier,
                               bool *damaged)
{
    lk_status opened = open_earlier(path, earlier, &t->progress);
    *damaged = lk_checkpoint_is_damaged(earlier->checkpoint);
    LK_TRY(opened);
    LK_TRY(check_same_run(t, earlier));
    *damaged = true;
    if (t->progress.step != step)
        return lk_fail(LK_INVALID, "%s holds step %" PRId64, path, t->progress.step);
    LK_TRY(lk_state_load_parameters(t, earlier->checkpoint));
    LK_TRY(lk_state_load_moments(t, earlier->checkpoint));
    *damaged = false;
    const lk_provenance *before = &earlier->job.provenance;
    if (!measures_alike(t, t->job.settings.best, earlier, earlier->job.settings.best) ||
        before->train.count == 0)
        t->progress.best_score = NAN; /* until the best checkpoint is scored again */
    if (t->job.settings.patience && !stops_alike(t, earlier)) { /* before this run's first score */
        t->progress.stopping_score = NAN;
        t->progress.stale_validations = 0;
    }
    return lk_provenance_continue(t, before, t->validation && !validates_alike(t, earlier));
}

/* Drops the checkpoints that it skips from the list. */
static lk_status continue_in(lk_trainer *t, const char *folder, lk_saved_steps *saved)
{
    for (;;) {
        lk_path path;
        earlier_run earlier = {0};
        bool damaged = false;
        int64_t step = saved->steps[saved->count - 1];
        LK_TRY(lk_run_directory_checkpoint(folder, step, &path));
        lk_status status = continue_from(t, path.text, step, &earlier, &damaged);
        close_earlier(&earlier);
        if (status != LK_INVALID || !damaged)
            return status;
        if (--saved->count == 0)
            return lk_fail(
                LK_FAILED,
                "no checkpoint in %s is sound; to start over, remove the folder. The oldest: %s",
                folder, lk_error_message());
        lk_warn(t, "passing over a checkpoint: %s", lk_error_message());
    }
}

static lk_status resume_from(lk_trainer *t, const char *path, earlier_run *earlier)
{
    lk_progress *progress = &t->progress;
    LK_TRY(open_earlier(path, earlier, &t->progress));
    LK_TRY(lk_state_load_parameters(t, earlier->checkpoint));
    LK_TRY(lk_state_resume_moments(t, earlier->checkpoint, earlier->job.text));
    LK_TRY(lk_provenance_start(t, &(lk_ancestor){path, &earlier->job, progress}));
    LK_TRY(lk_job_check_names(t, &earlier->job, path, true));
    bool other_data = progress->examples != t->train->examples;
    progress->examples = t->train->examples;
    if (progress->position > 0 &&
        (other_data || lk_settings_next_batch(&t->job.settings, progress) == 0)) {
        progress->epoch++;
        progress->position = 0;
    }
    progress->shuffle_version = LK_SHUFFLE_VERSION;
    progress->best_step = 0; /* the new folder has none */
    progress->applied_steps = progress->skipped_steps = 0;
    bool keeps_waiting = earlier->job.settings.patience && stops_alike(t, earlier) &&
                         progress->stale_validations < t->job.settings.patience;
    if (!keeps_waiting)
        progress->validated_step = progress->stale_validations = 0;
    return LK_OK;
}

static lk_status initialize_from(lk_trainer *t, const lk_run_options *options)
{
    const char *path = options->init;
    LK_TRY(lk_state_load_init(t, path, options->init_partial, options->init_unused));
    earlier_run earlier = {0};
    lk_progress progress = {0};
    lk_status status = open_earlier(path, &earlier, &progress); /* it need be no checkpoint */
    bool is_known = status == LK_OK || earlier.job.provenance.trained.count > 0;
    if (status == LK_OK)
        status = lk_job_check_names(t, &earlier.job, path, !options->init_partial);
    else if (status != LK_NO_MEMORY)
        status = LK_OK;
    if (status == LK_OK)
        status =
            lk_provenance_start(t, is_known ? &(lk_ancestor){path, &earlier.job, &progress} : NULL);
    close_earlier(&earlier);
    return status;
}

static lk_status check_absent(const char *folder, const char *name)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "%s/%s", folder, name));
    return access(path.text, F_OK) != 0
               ? LK_OK
               : lk_fail(LK_INVALID,
                         "%s is there, but its checkpoints folder is empty; go on in another "
                         "folder with --out and --resume",
                         path.text);
}

static lk_status start_anew(lk_trainer *t, const lk_run_options *options)
{
    LK_TRY(check_absent(options->folder, "latest.h5"));
    LK_TRY(check_absent(options->folder, "best.h5"));
    if (options->resume) {
        earlier_run earlier = {0};
        lk_status status = resume_from(t, options->resume, &earlier);
        close_earlier(&earlier);
        return status;
    }
    t->progress =
        (lk_progress){.shuffle_version = LK_SHUFFLE_VERSION, .loss_scale = LK_FIRST_LOSS_SCALE};
    LK_TRY(lk_state_draw(t));
    LK_TRY(options->init ? initialize_from(t, options) : lk_provenance_start(t, NULL));
    t->progress.examples = t->train->examples; /* which depends on the hold-out that it has kept */
    return LK_OK;
}

lk_status lk_start_run(lk_trainer *t, const lk_run_options *options, lk_saved_steps *saved)
{
    LK_TRY(lk_run_directory_list(options->folder, saved));
    LK_TRY(lk_provenance_fingerprint(t, saved->count > 0));
    if (saved->count > 0 || options->resume)
        memset(t->fresh, false, t->job.model->parameter_count * sizeof(bool));
    if (saved->count > 0) {
        LK_TRY(continue_in(t, options->folder, saved));
        LK_TRY(lk_origin_check(t, options));
    } else {
        LK_TRY(start_anew(t, options));
        LK_TRY(lk_origin_record(options, &t->progress));
        t->progress.job_version = t->job.is_migrated ? 1 : LK_JOB_VERSION;
    }
    t->progress.validation_examples = count_validation(t);
    t->progress.partition = t->train->data.partition;
    return LK_OK;
}

static lk_status read_header(const char *path, lk_region *region, lk_header *header)
{
    lk_checkpoint *checkpoint = NULL;
    LK_TRY(lk_checkpoint_open(path, &checkpoint));
    lk_status status = lk_checkpoint_read_header(checkpoint, region, header);
    lk_checkpoint_close(checkpoint);
    return status;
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

/* What is wrong with the options or the checkpoints is for the run itself to say. */
lk_status lk_run_adapt_job(lk_trainer *t, const lk_run_options *options)
{
    lk_region region = {0};
    lk_header header;
    lk_status status = find_header(options, &region, &header);
    t->job.is_migrated = status == LK_OK && header.progress.job_version == 1;
    bool initializes = status == LK_INVALID && options->init;
    if (initializes)
        status = read_header(options->init, &region, &header);
    if (status == LK_OK && t->job.is_migrated)
        status = lk_migrate_job(&t->region, t->job.tree);
    if (status == LK_OK)
        status = lk_job_adopt_names(t, header.job, !(initializes && options->init_partial));
    lk_region_free(&region);
    return status == LK_NO_MEMORY ? status : LK_OK;
}

/* Decides, on rank 0, where a run begins: in its own folder, at another run's checkpoint, or anew.
 */
#include "dist/trainer.h"

#include "dist/classifier.h"
#include "io/run_folder.h"

#include <inttypes.h>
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
    return is_within(now, before) && is_within(before, now) &&
           t->progress.validation_examples == count_validation(t);
}

static bool stops_alike(const lk_trainer *t, const earlier_run *earlier)
{
    return measures_alike(t, t->job.settings.stopping, earlier, earlier->job.settings.stopping);
}

static lk_status check_same_run(const lk_trainer *t, const earlier_run *earlier)
{
    LK_TRY(lk_job_check_changes(&earlier->job, &t->job, &t->progress));
    if (t->progress.examples != t->train->examples)
        return lk_tree_fail(t->train->split,
                            "field '%s' now has %" PRId64
                            " examples, but this run began with %" PRId64,
                            t->job.fields[0].name, t->train->examples, t->progress.examples);
    if (t->job.settings.patience && t->progress.validation_examples != count_validation(t))
        return lk_tree_fail(t->validation->split,
                            "data.validation now has %" PRId64
                            " examples, but early stopping began with %" PRId64,
                            count_validation(t), t->progress.validation_examples);
    if (t->job.settings.patience && !stops_alike(t, earlier))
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
static lk_status continue_from(lk_trainer *t, const char *path, earlier_run *earlier, bool *damaged)
{
    lk_status opened = open_earlier(path, earlier, &t->progress);
    *damaged = lk_checkpoint_is_damaged(earlier->checkpoint);
    LK_TRY(opened);
    LK_TRY(check_same_run(t, earlier));
    *damaged = true;
    LK_TRY(lk_state_load_parameters(t, earlier->checkpoint));
    LK_TRY(lk_state_load_moments(t, earlier->checkpoint, false));
    if (!measures_alike(t, t->job.settings.best, earlier, earlier->job.settings.best))
        t->progress.best_step = 0;
    return LK_OK;
}

static lk_status continue_in(lk_trainer *t, const char *folder, int64_t step)
{
    for (;;) {
        lk_path path;
        earlier_run earlier = {0};
        bool damaged = false;
        LK_TRY(lk_run_folder_checkpoint(folder, step, &path));
        lk_status status = continue_from(t, path.text, &earlier, &damaged);
        close_earlier(&earlier);
        if (status == LK_OK && t->progress.step != step)
            status = lk_fail(LK_INVALID, "%s holds step %" PRId64, path.text, t->progress.step);
        if (status != LK_INVALID || !damaged)
            return status;
        step = lk_run_folder_step_before(folder, step);
        if (step < 0)
            return lk_fail(
                LK_FAILED,
                "no checkpoint in %s is sound; to start over, remove the folder. The oldest: %s",
                folder, lk_error_message());
        lk_notify(t, "passing over a checkpoint: %s", lk_error_message());
    }
}

static lk_status resume_from(lk_trainer *t, const char *path, earlier_run *earlier)
{
    lk_progress *progress = &t->progress;
    LK_TRY(open_earlier(path, earlier, &t->progress));
    LK_TRY(lk_state_load_parameters(t, earlier->checkpoint));
    LK_TRY(lk_state_load_moments(t, earlier->checkpoint, true));
    lk_tell_moved_classes(t, &earlier->job, path);
    bool other_data = progress->examples != t->train->examples;
    progress->examples = t->train->examples;
    if (progress->position > 0 &&
        (other_data || lk_settings_next_batch(&t->job.settings, progress) == 0)) {
        progress->epoch++;
        progress->position = 0;
    }
    progress->shuffle_version = LK_SHUFFLE_VERSION;
    progress->best_step = 0; /* the new folder has none */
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
    if (open_earlier(path, &earlier, &(lk_progress){0}) == LK_OK) /* it need be no checkpoint */
        lk_tell_moved_classes(t, &earlier.job, path);
    close_earlier(&earlier);
    return LK_OK;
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
    t->progress = (lk_progress){.examples = t->train->examples,
                                .shuffle_version = LK_SHUFFLE_VERSION,
                                .loss_scale = LK_FIRST_LOSS_SCALE};
    LK_TRY(lk_state_draw(t));
    return options->init ? initialize_from(t, options) : LK_OK;
}

lk_status lk_start_run(lk_trainer *t, const lk_run_options *options, bool *saved)
{
    int64_t newest = lk_run_folder_step_before(options->folder, INT64_MAX);
    *saved = newest >= 0;
    if (*saved || options->resume)
        memset(t->fresh, false, t->job.model->parameter_count * sizeof(bool));
    LK_TRY(*saved ? continue_in(t, options->folder, newest) : start_anew(t, options));
    if (*saved && (options->init || options->resume))
        lk_notify(t, "%s holds a run already, so %s is not read", options->folder,
                  options->init ? options->init : options->resume);
    t->progress.validation_examples = count_validation(t);
    return LK_OK;
}

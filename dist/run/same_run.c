#include "dist/run/same_run.h"

#include "dist/data/provenance.h"
#include "io/job/changes.h"
#include "nn/metrics/score.h"

#include <inttypes.h>
#include <string.h>

/* A fraction is judged by its partition. */
static bool validates_alike(const lk_splits *s, const lk_progress *at, const lk_job *earlier)
{
    const lk_provenance *before = &earlier->provenance, *now = &s->job->provenance;
    if (!s->validation || at->validation_examples != lk_count_examples(s->validation))
        return false;
    if (s->job->settings.validation_fraction != earlier->settings.validation_fraction)
        return false;
    if (s->job->settings.validation_fraction > 0)
        return s->train->data.partition.seed == earlier->partition.seed &&
               !lk_find_changed_source(s->train, &before->train, &now->train);
    return !lk_find_changed_source(s->validation, &before->validation, &now->validation);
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
    return score > 0 ? lk_model_criterion_of(job->model, score)->options : NULL;
}

static bool is_same_score(const lk_job *job, const lk_tree *name, const lk_job *earlier,
                          const lk_tree *earlier_name)
{
    const lk_tree *now = options_of_score(job, name),
                  *before = options_of_score(earlier, earlier_name);
    return is_within(now, before) && is_within(before, now);
}

lk_likeness lk_compare_runs(const lk_splits *s, const lk_progress *at, const lk_job *earlier)
{
    const lk_settings *now = &s->job->settings, *before = &earlier->settings;
    if (!validates_alike(s, at, earlier))
        return (lk_likeness){0};
    return (lk_likeness){.validation = true,
                         .best = is_same_score(s->job, now->best, earlier, before->best),
                         .stopping =
                             is_same_score(s->job, now->stopping, earlier, before->stopping),
                         .plateau = is_same_score(s->job, now->plateau, earlier, before->plateau)};
}

static const char remedy[] = "Restore the data, or give this job its own --out. There, --resume "
                             "starts from the run's weights";

static lk_status check_same_training(const lk_splits *s, const lk_progress *at,
                                     const lk_job *earlier)
{
    if (s->job->settings.validation_fraction > 0 &&
        lk_provenance_hold_out(s, at->partition) != LK_OK)
        return lk_tree_fail(s->train->split, "%s. %s", lk_error_message(), remedy);
    if (at->examples != s->train->data.examples)
        return lk_tree_fail(s->train->split,
                            "field '%s' now has %" PRId64
                            " examples, but this run began with %" PRId64 ". %s",
                            s->job->fields[0].name, s->train->data.examples, at->examples, remedy);
    const lk_provenance *before = &earlier->provenance;
    const lk_source *source =
        lk_find_changed_source(s->train, &before->train, &s->job->provenance.train);
    const char *shard = NULL;
    LK_TRY(lk_trained_find_changed(&before->trained, &s->train->data, &shard));
    if (!source && !shard)
        return LK_OK;
    return lk_tree_fail(source ? source->spec : s->train->split,
                        "%s differs from the data that the run in this directory began with. %s",
                        shard ? shard : source->name, remedy);
}

/* Scores on other data can neither replace the best checkpoint nor stop the run. */
static lk_status check_same_validation(const lk_splits *s, const lk_progress *at,
                                       const lk_job *earlier)
{
    if (!s->validation || at->best_step == 0)
        return LK_OK;
    if (at->validation_examples && at->validation_examples != lk_count_examples(s->validation))
        return lk_tree_fail(
            s->validation->split,
            "data.validation now has %" PRId64 " examples, but %s began with %" PRId64 ". %s",
            lk_count_examples(s->validation),
            s->job->settings.patience ? "early stopping" : "the search for the best checkpoint",
            at->validation_examples, remedy);
    const lk_source *changed = lk_find_changed_source(
        s->validation, &earlier->provenance.validation, &s->job->provenance.validation);
    return changed
               ? lk_tree_fail(changed->spec,
                              "data.validation, field '%s': %s differs from the data that chose "
                              "the best checkpoint in this directory. %s",
                              changed->spec->key, changed->name, remedy)
               : LK_OK;
}

static lk_status refuse_changed_score(const lk_tree *name, const char *watcher)
{
    return lk_tree_fail(name,
                        "metric '%s' has changed since %s began to watch it. Undo the change, or "
                        "start another directory with --out and --resume",
                        name->text, watcher);
}

lk_status lk_check_same_run(const lk_splits *s, const lk_progress *at, const lk_job *earlier)
{
    LK_TRY(lk_job_check_changes(earlier, s->job, at));
    LK_TRY(check_same_training(s, at, earlier));
    LK_TRY(check_same_validation(s, at, earlier));
    lk_likeness same = lk_compare_runs(s, at, earlier);
    if (s->job->settings.patience && at->best_step && !same.stopping)
        return refuse_changed_score(s->job->settings.stopping, "early stopping");
    if (s->job->settings.plateau && at->plateau.scores && !same.plateau)
        return refuse_changed_score(s->job->settings.plateau, "the schedule");
    if (at->shuffle_version != LK_SHUFFLE_VERSION)
        return lk_fail(LK_INVALID, "this run was shuffled by a newer Lockstep");
    return LK_OK;
}

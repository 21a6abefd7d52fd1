/* Summarises jobs and checkpoints, with a trainer that is alone and has no device. */
#include "dist/api/summary.h"

#include "dist/train/lint.h"
#include "dist/train/memory_estimate.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "io/run/history.h"
#include "io/run/run_directory.h"
#include "nn/model/stats.h"

#include <stdlib.h>
#include <string.h>

typedef struct study {
    lk_summary summary; /* first, so that a caller's pointer to it points to all */
    lk_checkpoint_summary checkpoint;
    lk_trainer *t;
} study;

typedef lk_status reading(study *s, const char *path, const lk_summary_options *options);

static lk_status describe_job(study *s)
{
    lk_trainer *t = s->t;
    const lk_job *job = &t->job;
    s->summary = (lk_summary){.job = job->text};
    if (!job->is_embedded) {
        s->summary.examples = t->progress.examples;
        s->summary.validation_examples = t->progress.validation_examples;
        s->summary.batch_size = job->settings.batch_size;
    }
    s->summary.steps = job->is_embedded ? job->settings.steps
                                        : lk_settings_last_step(&job->settings, &t->progress);
    return lk_model_stats(job->model, &t->region, &s->summary);
}

static lk_status forecast(study *s, const lk_summary_options *options)
{
    int ranks = (int)lk_imax(options->ranks, 1), cores = 1;
    LK_TRY(lk_world_count_threads(s->t->world, &cores, &(lk_text){""}));
    int threads = options->threads > 0 ? options->threads : (int)lk_imax(cores / ranks, 1);
    return lk_estimate_memory(s->t, ranks, threads, &s->summary.memory);
}

static lk_status open_validation(lk_trainer *t, lk_tree *split)
{
    const lk_model *model = t->job.model;
    bool *scored = lk_region_alloc(&t->region, model->field_count + model->layer_count, 1);
    if (!scored)
        return LK_NO_MEMORY;
    lk_model_mark_criterion_inputs(model, scored);
    lk_model_needs(model, scored);
    LK_TRY(lk_loader_open(t, split, scored, &t->validation));
    t->progress.validation_examples = t->validation->examples;
    return LK_OK;
}

static lk_status read_job(study *s, const char *path, const lk_summary_options *options)
{
    lk_trainer *t = s->t;
    lk_job *job = &t->job;
    t->is_root = true;
    t->listener = options->listener;
    LK_TRY(lk_job_read(&t->region, path, NULL, options->settings.items, options->settings.count,
                       &job->tree));
    LK_TRY(lk_yaml_write(&t->region, job->tree, &job->text));
    LK_TRY(lk_job_open(t, path));
    lk_tree *validation = job->is_embedded ? NULL : lk_job_split(job, "validation");
    t->progress.examples = job->is_embedded ? 0 : t->train->examples;
    LK_TRY(validation ? open_validation(t, validation) : LK_OK);
    lk_lint_job(t);
    LK_TRY(describe_job(s));
    return forecast(s, options);
}

static lk_status read_outline(study *s, const char *path, const lk_summary_options *options)
{
    lk_trainer *t = s->t;
    const lk_progress *at = &t->progress;
    const lk_settings *settings = &t->job.settings;
    lk_checkpoint *file = NULL;
    t->job.changes = options->settings;
    LK_TRY(lk_checkpoint_open(path, &file));
    lk_status status = lk_job_from_checkpoint(&t->region, file, path, &t->job, &t->progress);
    lk_checkpoint_close(file);
    LK_TRY(status);
    LK_TRY(describe_job(s));
    s->summary.checkpoint = &s->checkpoint;
    s->checkpoint = (lk_checkpoint_summary){
        .step = at->step,
        .is_finished = (s->summary.steps && at->step >= s->summary.steps) ||
                       (settings->patience && at->stale_validations >= settings->patience),
        .seconds = at->seconds,
        .loss = at->step ? at->loss : NAN,
        .best_step = at->best_step,
        .best = {settings->best ? settings->best->text : "loss",
                 .value = at->best_step ? at->best_score : NAN},
        .validated_step = at->validated_step};
    return LK_OK;
}

/* A checkpoint that was only copied into a run's folder has nothing to do with the log there. */
static bool is_of_run(const char *path, const char *folder, int64_t step)
{
    static const char *const links[] = {"latest.h5", "best.h5"};
    lk_path own;
    bool is =
        lk_run_directory_checkpoint(folder, step, &own) == LK_OK && lk_same_file(path, own.text);
    for (int i = 0; i < LK_COUNT(links); i++)
        is |= lk_path_format(&own, "%s/%s", folder, links[i]) == LK_OK &&
              lk_same_file(path, own.text);
    return is;
}

static lk_status find_scores(study *s, const char *path)
{
    lk_checkpoint_summary *c = &s->checkpoint;
    lk_path folder = lk_path_directory(path);
    lk_history history;
    if (!is_of_run(path, folder.text, c->step))
        LK_TRY(lk_path_format(&folder, "%s/..", lk_path_directory(path).text));
    if (c->validated_step == 0 || !is_of_run(path, folder.text, c->step))
        return LK_OK;
    lk_status status = lk_history_read(&s->t->region, folder.text, c->validated_step, &history);
    if (status == LK_OK && history.scored_step == c->validated_step)
        c->scores = (lk_scores){s->summary.validation_examples, history.scores.values,
                                history.scores.count};
    return status == LK_INVALID ? LK_OK : status;
}

static lk_status read_checkpoint(study *s, const char *path, const lk_summary_options *options)
{
    LK_TRY(read_outline(s, path, options));
    LK_TRY(find_scores(s, path));
    return forecast(s, options);
}

static lk_status check_settings(lk_names settings)
{
    LK_TRY(settings.count > 0 ? LK_REQUIRE(settings.items) : LK_OK);
    for (int i = 0; i < settings.count; i++)
        LK_TRY(LK_REQUIRE(settings.items[i]));
    return LK_OK;
}

static lk_status summarize(reading *read, const char *path, const lk_summary_options *options,
                           lk_summary **summary)
{
    static const lk_summary_options defaults = {0};
    options = options ? options : &defaults;
    LK_TRY(path ? LK_REQUIRE(summary) : LK_REQUIRE(path));
    LK_TRY(check_settings(options->settings));
    study *s = lk_alloc(1, sizeof *s);
    lk_status status =
        s && (s->t = lk_alloc(1, sizeof *s->t)) ? lk_world_alone(&s->t->world) : LK_NO_MEMORY;
    status = status == LK_OK ? read(s, path, options) : status;
    *summary = status == LK_OK ? (lk_summary *)s : NULL;
    if (status != LK_OK)
        lk_summary_free((lk_summary *)s);
    return status;
}

lk_status lk_summarize_job(const char *path, const lk_summary_options *options,
                           lk_summary **summary)
{
    return summarize(read_job, path, options, summary);
}

lk_status lk_summarize_checkpoint(const char *path, const lk_summary_options *options,
                                  lk_summary **summary)
{
    return summarize(read_checkpoint, path, options, summary);
}

lk_status lk_outline_checkpoint(const char *path, lk_names changes, lk_summary **summary)
{
    return summarize(read_outline, path, &(lk_summary_options){.settings = changes}, summary);
}

const lk_job *lk_summary_job(const lk_summary *summary)
{
    return &((const study *)summary)->t->job;
}

void lk_summary_free(lk_summary *summary)
{
    lk_trainer *t = summary ? ((study *)summary)->t : NULL;
    lk_world *world = t ? t->world : NULL;
    lk_trainer_free(t);
    lk_world_close(world);
    free(summary);
}

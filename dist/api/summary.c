/* Summarises jobs and checkpoints, in a world of one rank and without a device. */
#include "dist/api/summary.h"

#include "dist/comm/affinity.h"
#include "dist/train/all_reduce_estimate.h"
#include "dist/train/memory_estimate.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"
#include "io/run/checkpoint_job.h"
#include "io/run/history.h"
#include "io/run/run_directory.h"
#include "nn/builder/lint.h"
#include "nn/model/stats.h"

#include <stdlib.h>

typedef struct summary_state {
    lk_summary summary; /* first, so that a caller's pointer to it points to all */
    lk_checkpoint_summary checkpoint;
    lk_runtime runtime;
    lk_job job;
    lk_splits splits;
    lk_progress progress;
} summary_state;

typedef lk_status reading(summary_state *s, const char *path, const lk_summary_options *options);

static lk_status describe_job(summary_state *s)
{
    const lk_job *job = &s->job;
    s->summary = (lk_summary){.job = job->text};
    if (!job->is_embedded) {
        s->summary.examples = s->progress.examples;
        s->summary.validation_examples = s->progress.validation_examples;
        s->summary.batch_size = job->settings.batch_size;
    }
    s->summary.steps = job->is_embedded ? job->settings.steps
                                        : lk_settings_last_step(&job->settings, &s->progress);
    return lk_model_stats(job->model, &s->job.region, &s->summary);
}

static lk_status estimate_launch(summary_state *s, const lk_summary_options *options)
{
    int ranks = (int)lk_imax(options->ranks, 1);
    lk_core_share share;
    LK_TRY(lk_world_divide_cores(s->runtime.world, &share));
    int threads = options->threads > 0 ? options->threads : (int)lk_imax(share.threads / ranks, 1);
    lk_memory_query query = {&s->splits, s->progress.examples, s->progress.validation_examples,
                             .node_ranks = ranks, .threads = threads};
    LK_TRY(lk_estimate_all_reduces(&s->job, ranks, &s->summary));
    return lk_estimate_node_memory(query, &s->job.region, &s->summary.memory);
}

static lk_status read_job(summary_state *s, const char *path, const lk_summary_options *options)
{
    lk_job *job = &s->job;
    LK_TRY(lk_job_read(&job->region, path, NULL, options->settings.items, options->settings.count,
                       &job->tree));
    LK_TRY(lk_yaml_write(&job->region, job->tree, &job->text));
    LK_TRY(lk_job_parse(job, path));
    LK_TRY(job->is_embedded ? lk_job_make_embedded_model(job) : lk_splits_open(&s->splits));
    s->progress.examples = lk_count_examples(s->splits.train);
    s->progress.validation_examples = lk_count_examples(s->splits.validation);
    lk_model_warn(job->model, options->listener.notice, options->listener.context);
    LK_TRY(describe_job(s));
    return estimate_launch(s, options);
}

static lk_status read_outline(summary_state *s, const char *path, const lk_summary_options *options)
{
    const lk_progress *at = &s->progress;
    const lk_settings *settings = &s->job.settings;
    lk_scoped_checkpoint *file = NULL;

    LK_TRY(lk_checkpoint_open(path, &file));
    LK_TRY(lk_job_from_checkpoint(file, path, options->settings, &s->job, &s->progress));
    LK_TRY(describe_job(s));
    s->summary.checkpoint = &s->checkpoint;
    s->checkpoint = (lk_checkpoint_summary){
        .step = at->step,
        .is_finished = (s->summary.steps && at->step >= s->summary.steps) ||
                       (settings->patience && at->stale_validations >= settings->patience),
        .seconds = at->seconds,
        .loss = at->step ? at->loss : NAN,
        .best_step = at->best_step,
        .best = lk_job_best_score(&s->job, at),
        .validated_step = at->validated_step};
    return LK_OK;
}

/* A checkpoint that was only copied into a run's directory has nothing to do with the log there. */
static bool is_of_run(const char *path, const char *directory, int64_t step)
{
    static const char *const links[] = {"latest.h5", "best.h5"};
    lk_path own;
    bool is =
        lk_run_directory_checkpoint(directory, step, &own) == LK_OK && lk_same_file(path, own.text);
    for (int i = 0; i < LK_COUNT(links); i++)
        is |= lk_path_format(&own, "%s/%s", directory, links[i]) == LK_OK &&
              lk_same_file(path, own.text);
    return is;
}

static lk_status find_scores(summary_state *s, const char *path)
{
    lk_checkpoint_summary *c = &s->checkpoint;
    lk_path directory = lk_path_directory(path);
    lk_history history;
    if (!is_of_run(path, directory.text, c->step))
        LK_TRY(lk_path_format(&directory, "%s/..", lk_path_directory(path).text));
    if (c->validated_step == 0 || !is_of_run(path, directory.text, c->step))
        return LK_OK;
    lk_status status = lk_history_read(&s->job.region, directory.text, c->validated_step, &history);
    if (status == LK_OK && history.scored_step == c->validated_step)
        c->scores = (lk_scores){s->summary.validation_examples, history.scores.values,
                                history.scores.count};
    return status == LK_INVALID ? LK_OK : status;
}

static lk_status read_checkpoint(summary_state *s, const char *path,
                                 const lk_summary_options *options)
{
    LK_TRY(read_outline(s, path, options));
    LK_TRY(find_scores(s, path));
    return estimate_launch(s, options);
}

static lk_status check_settings(lk_names settings)
{
    if (settings.count > 0)
        LK_TRY(LK_REQUIRE(settings.items));
    for (int i = 0; i < settings.count; i++)
        LK_TRY(LK_REQUIRE(settings.items[i]));
    return LK_OK;
}

static lk_status summarize(reading *read, const char *path, const lk_summary_options *options,
                           lk_summary **summary)
{
    static const lk_summary_options defaults = {0};
    options = options ? options : &defaults;
    LK_TRY(LK_REQUIRE(path));
    LK_TRY(LK_REQUIRE(summary));
    LK_TRY(check_settings(options->settings));
    summary_state *s = lk_alloc(1, sizeof *s);
    lk_status status = s ? lk_world_alone(&s->runtime.world) : LK_NO_MEMORY;
    if (status == LK_OK) {
        s->runtime = lk_runtime_of(s->runtime.world, NULL);
        s->splits = lk_splits_of(&s->runtime, &s->job);
        status = read(s, path, options);
    }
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
    return &((const summary_state *)summary)->job;
}

lk_names lk_summary_class_names(const lk_summary *summary)
{
    summary_state *s = (summary_state *)summary;
    return s ? lk_job_class_names(&s->job.region, &s->job) : (lk_names){0};
}

void lk_summary_free(lk_summary *summary)
{
    summary_state *s = (summary_state *)summary;
    if (!s)
        return;
    lk_splits_close(&s->splits);
    lk_job_free(&s->job);
    lk_world_close(s->runtime.world);
    free(s);
}

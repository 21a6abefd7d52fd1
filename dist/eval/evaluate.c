/* Scores a split: each rank adds up sums and counts over its examples, and the ranks then add
 * theirs. What no sum can hold goes to rank 0, example by example. */
#include "dist/api/trainer.h"

#include "dist/train/field_names.h"
#include "io/job/job_file.h"
#include "io/job/yaml.h"

#include <string.h>

static bool build_scores(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    const lk_pass *pass = context;
    lk_trainer *t = pass->feed->trainer;
    double *records = NULL, *losses = NULL;
    (void)variant;
    for (int i = 0; i < pass->column_count; i++)
        if (pass->columns[i].piece)
            *(pass->columns[i].kept ? &records : &losses) = pass->columns[i].piece;
    lk_build_scores(g, &t->layout, &t->memory, batch, records, losses);
    return true;
}

lk_status lk_open_for_scores(lk_trainer *t, lk_tree *split, lk_loader **feed, lk_pass *pass)
{
    int64_t record_size = t->job.model->record_size;
    LK_TRY(lk_loader_open(t, split, t->scored, feed));
    LK_TRY(lk_loader_prepare(*feed));
    *pass = lk_pass_over(*feed, build_scores, pass);
    lk_column records = {.dtype = LK_F64, .shape = LK_SHAPE(record_size), .kept = true};
    return record_size ? lk_pass_add_column(pass, records) : LK_OK;
}

/* Only rank 0 has the records. */
static lk_status share_scores(lk_trainer *t)
{
    for (lk_score *s = t->scores; s <= t->scores + t->job.model->metric_count; s++) {
        int64_t bytes = sizeof(double);
        for (int axis = 0; axis < s->rank; axis++)
            bytes *= s->dims[axis];
        LK_TRY(lk_world_broadcast(t->world, &s->value, sizeof s->value));
        LK_TRY(s->array ? lk_world_broadcast(t->world, (double *)s->array, bytes) : LK_OK);
    }
    return LK_OK;
}

lk_status lk_score_pass(lk_pass *pass, lk_scores *scores)
{
    lk_trainer *t = pass->feed->trainer;
    const lk_model *model = t->job.model;
    LK_TRY(lk_pass_accumulate(pass, model->accumulator_size, lk_model_scores_need_shift(model)));
    const char *records = model->record_size ? pass->columns->all : NULL;
    lk_eval_totals evidence = {t->tally, (const double *)records,
                               records ? pass->feed->examples : 0};
    lk_region_free(&t->score_arrays);
    LK_TRY(lk_world_agree(t->world,
                          lk_model_finish_scores(model, &evidence, &t->score_arrays, t->scores)));
    *scores = (lk_scores){pass->feed->examples, t->scores, 1 + model->metric_count};
    return model->record_size ? share_scores(t) : LK_OK;
}

/* As with a job, paths are relative to the folder of rank 0. */
static lk_status read_given_split(lk_trainer *t, lk_data data, lk_tree **split)
{
    char *text = NULL;
    lk_status status =
        t->is_root ? lk_job_read_split(&t->region, data.fields, data.count, split) : LK_OK;
    if (lk_world_size(t->world) == 1)
        return status;
    if (t->is_root && status == LK_OK)
        status = lk_yaml_write(&t->region, *split, &text);
    LK_TRY(lk_world_agree(t->world, status));
    LK_TRY(lk_world_broadcast_text(t->world, &t->region, &text));
    return t->is_root ? LK_OK
                      : lk_yaml_parse(&t->region, text, strlen(text), "--data", false, split);
}

lk_status lk_choose_split(lk_trainer *t, lk_data data, lk_tree **split)
{
    *split = lk_job_split(&t->job, "validation");
    LK_TRY(data.count > 0 ? read_given_split(t, data, split) : LK_OK);
    if (!*split)
        return lk_fail(LK_INVALID,
                       "the job has no validation set; name the data with --data FIELD=SOURCE");
    LK_TRY(lk_job_complete_split(&t->region, t->job.tree, *split));
    return lk_job_impose_names(&t->region, &t->job, *split);
}

static lk_status prepare(lk_trainer *t, lk_data data, const char *path, lk_loader **feed,
                         lk_pass *pass)
{
    lk_tree *split = NULL;
    LK_TRY(lk_choose_split(t, data, &split));
    LK_TRY(lk_open_for_scores(t, split, feed, pass));
    LK_TRY(path ? lk_pass_add_column(pass, (lk_column){"loss", .dtype = LK_F64}) : LK_OK);
    return path ? lk_pass_write_to(pass, path, "--per-example") : LK_OK;
}

static lk_status check_and_score(lk_pass *pass, lk_scores *scores)
{
    lk_watch_interrupt(pass->feed->trainer);
    LK_TRY(lk_loader_load(pass->feed));
    lk_world_begin(pass->feed->trainer->world, LK_NO_STEP, "evaluation");
    LK_TRY(lk_check_classes(pass->feed, pass->feed->trainer->scored, true));
    return lk_score_pass(pass, scores);
}

lk_status lk_trainer_evaluate_each(lk_trainer *t, lk_data data, const char *path, lk_scores *scores)
{
    lk_loader *feed = NULL;
    lk_pass pass = {0};
    LK_TRY(lk_check_ready(t, scores && data.count >= 0 && (data.fields || !data.count)));
    lk_trainer_guard(t, "opening the data");
    lk_status status = lk_world_agree(t->world, prepare(t, data, path, &feed, &pass));
    if (status == LK_OK && pass.feed)
        status = lk_ignore_interrupt(t, check_and_score(&pass, scores));
    status = lk_world_agree(t->world, lk_pass_end(&pass, status));
    lk_loader_close(feed);
    return lk_world_unguard(t->world, status);
}

lk_status lk_trainer_evaluate(lk_trainer *t, lk_data data, lk_scores *scores)
{
    return lk_trainer_evaluate_each(t, data, NULL, scores);
}

/* Scores a split: each rank adds up sums and counts over its examples, and the ranks then add
 * theirs. */
#include "dist/trainer.h"

#include "io/job.h"

#include <string.h>

static bool build_scores(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    lk_trainer *t = context;
    (void)variant;
    lk_build_scores(g, t->job.model, &t->memory, batch);
    return true;
}

lk_status lk_open_for_scores(lk_trainer *t, lk_tree *split, int64_t *cache_bytes, lk_feed **feed)
{
    const lk_model *model = t->job.model;
    bool *needed =
        lk_region_alloc(&t->region, model->field_count + model->layer_count, sizeof *needed);
    if (!needed)
        return LK_NO_MEMORY;
    lk_model_mark_measured(model, needed);
    lk_model_needs(model, needed);
    LK_TRY(lk_feed_open(t, split, needed, feed));
    return lk_feed_prepare(*feed, cache_bytes);
}

static lk_status sum_own_examples(lk_trainer *t, lk_feed *feed, int64_t bytes)
{
    int64_t size = t->job.settings.batch_size;
    memset(t->score_sums, 0, bytes);
    LK_TRY(lk_device_upload(t->device, t->memory.scores, t->score_sums, bytes));
    for (int64_t position = 0; position < feed->examples; position += size) {
        LK_TRY(lk_feed_read(feed, &(lk_order){0}, position,
                            lk_least(size, feed->examples - position)));
        for (int64_t piece = 0; piece * feed->share.piece < feed->share.count; piece++) {
            lk_plan *plan = NULL;
            LK_TRY(
                lk_feed_plan(feed, build_scores, 0, lk_share_rows(&feed->share, piece), t, &plan));
            LK_TRY(lk_feed_upload(feed, piece));
            LK_TRY(lk_plan_run(plan));
        }
    }
    return lk_device_download(t->device, t->score_sums, t->memory.scores, bytes);
}

lk_status lk_score_feed(lk_trainer *t, lk_feed *feed, lk_scores *scores)
{
    const lk_model *model = t->job.model;
    int sums = lk_model_score_sums(model);
    LK_TRY(lk_world_agree(t->world, sum_own_examples(t, feed, sums * (int64_t)sizeof(double))));
    LK_TRY(lk_world_sum(t->world, t->score_sums, LK_F64, sums));
    lk_model_finish_scores(model, t->score_sums, t->score_values);
    for (int i = 0; i <= model->metric_count; i++)
        t->scores[i] = (lk_score){i ? model->metrics[i - 1].name : "loss", t->score_values[i]};
    *scores = (lk_scores){feed->examples, t->scores, 1 + model->metric_count};
    return LK_OK;
}

lk_status lk_choose_split(lk_trainer *t, lk_data data, lk_tree **split)
{
    if (data.count > 0)
        return lk_job_read_split(&t->region, data.fields, data.count, split);
    *split = lk_job_split(&t->job, "validation");
    return *split
               ? LK_OK
               : lk_fail(LK_INVALID,
                         "the job has no validation set; name the data with --data FIELD=SOURCE");
}

lk_status lk_trainer_evaluate(lk_trainer *t, lk_data data, lk_scores *scores)
{
    lk_tree *split = NULL;
    lk_feed *feed = NULL;
    lk_status status = lk_choose_split(t, data, &split);
    status = lk_world_agree(t->world,
                            status == LK_OK ? lk_open_for_scores(t, split, NULL, &feed) : status);
    if (status == LK_OK)
        status = lk_score_feed(t, feed, scores);
    lk_feed_close(feed);
    return status;
}

/* When the metric that picks the best checkpoint has changed, or what it was measured on is not
 * known, that checkpoint is scored again. Only a better one may replace it. */
#include "dist/run/run.h"

static lk_status load_state(lk_trainer *t, const char *path, int64_t step)
{
    lk_checkpoint *checkpoint = NULL;
    lk_region region = {0};
    lk_header header;
    LK_TRY(lk_checkpoint_open(path, &checkpoint));
    lk_status status = lk_checkpoint_read_header(checkpoint, &region, &header);
    if (status == LK_OK && header.progress.step != step)
        status = lk_fail(LK_INVALID, "%s holds another step", path);
    status = status == LK_OK ? lk_state_load_parameters(t, checkpoint) : status;
    status = status == LK_OK ? lk_state_load_moments(t, checkpoint) : status;
    lk_checkpoint_close(checkpoint);
    lk_region_free(&region);
    return status;
}

/* From its checkpoint, or else from the link of this name. */
static lk_status load_step(const lk_run *r, int64_t step, const char *link)
{
    lk_path path;
    LK_TRY(lk_run_directory_checkpoint(r->options->folder, step, &path));
    lk_status status = load_state(r->t, path.text, step);
    if (status != LK_INVALID)
        return status;
    LK_TRY(lk_path_format(&path, "%s/%s", r->options->folder, link));
    return load_state(r->t, path.text, step);
}

static lk_status switch_to(const lk_run *r, int64_t step, const char *link)
{
    lk_trainer *t = r->t;
    LK_TRY(lk_world_agree(t->world, t->is_root ? load_step(r, step, link) : LK_OK));
    return lk_snapshot_spread(t);
}

lk_status lk_run_rescore_best(lk_run *r)
{
    lk_trainer *t = r->t;
    lk_scores scores;
    int index = 0;
    lk_status status = switch_to(r, t->progress.best_step, "best.h5");
    if (status == LK_INVALID) { /* it is gone, so there is nothing to lose */
        lk_snapshot_free(t);
        t->progress.best_step = 0;
        return LK_OK;
    }
    LK_TRY(status);
    LK_TRY(lk_score_pass(&t->scoring, &scores));
    LK_TRY(lk_job_find_score(&t->job, r->settings->best, &index));
    t->progress.best_score = scores.values[index].value;
    return switch_to(r, t->progress.step, "latest.h5");
}

#include "dist/run/best.h"

#include "dist/train/state_checkpoint.h"

static lk_status load_state(lk_train_state *state, const char *path, int64_t step)
{
    lk_scoped_checkpoint *checkpoint = NULL;
    lk_scoped_region region = {0};
    lk_header header;
    LK_TRY(lk_checkpoint_open(path, &checkpoint));
    LK_TRY(lk_checkpoint_read_header(checkpoint, &region, &header));
    if (header.progress.step != step)
        return lk_fail(LK_INVALID, "%s holds another step", path);
    return lk_state_load_weights(state, checkpoint);
}

/* From its checkpoint, or else from the link of this name. */
static lk_status load_step(const lk_run *r, int64_t step, const char *link)
{
    lk_path path;
    LK_TRY(lk_run_directory_checkpoint(r->options->folder, step, &path));
    lk_status status = load_state(r->state, path.text, step);
    if (status != LK_INVALID)
        return status;
    LK_TRY(lk_path_format(&path, "%s/%s", r->options->folder, link));
    return load_state(r->state, path.text, step);
}

static lk_status switch_to(const lk_run *r, int64_t step, const char *link)
{
    return lk_state_serve(r->state, r->runtime->is_root ? load_step(r, step, link) : LK_OK);
}

lk_status lk_run_rescore_best(lk_run *r)
{
    lk_scores scores;
    int index = 0;
    lk_status status = switch_to(r, r->state->progress.best_step, "best.h5");
    if (status == LK_INVALID) { /* it is gone, so there is nothing to lose */
        r->state->progress.best_step = 0;
        return LK_OK;
    }
    LK_TRY(status);
    LK_TRY(lk_evaluator_run(r->evaluator, &r->validation, &scores));
    LK_TRY(lk_job_find_score(r->job, r->job->settings.best, &index));
    r->state->progress.best_score = scores.values[index].value;
    return switch_to(r, r->state->progress.step, "latest.h5");
}

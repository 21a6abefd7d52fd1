#include "dist/eval/evaluate.h"

#include "dist/comm/watchdog.h"
#include "dist/eval/label_check.h"
#include "dist/eval/nonfinite_validation.h"
#include "dist/eval/pass_data.h"

static lk_status prepare(lk_evaluator *e, lk_splits *splits, lk_data data, const char *path,
                         lk_pass_data *d, lk_pass *pass)
{
    LK_TRY(lk_pass_data_open(d, e->state, splits, data, splits->job->scored, true));
    e->state = d->state;
    LK_TRY(lk_evaluator_open_pass(e, d->loader, pass));
    if (!path)
        return LK_OK;
    LK_TRY(lk_data_flags_check_output(&d->flags, path, "--per-example"));
    LK_TRY(lk_pass_add_column(pass, (lk_column){"loss", .dtype = LK_F64}));
    return lk_pass_write_to(pass, splits->job, path, "--per-example");
}

static lk_status check_and_score(lk_evaluator *e, const lk_job *job, lk_pass_data *d, lk_pass *pass,
                                 lk_scores *scores)
{
    lk_runtime_watch_interrupt(e->state->runtime);
    LK_TRY(lk_pass_data_start(d));
    lk_world_begin(e->state->runtime->world, LK_NO_STEP, "evaluation");
    LK_TRY(lk_check_all_labels(e->state, pass->loader, job->scored, true));
    LK_TRY(lk_evaluator_run(e, pass, scores));
    LK_EACH (score, scores->values, scores->count)
        if (!isfinite(score->value))
            return lk_check_scored_data(e->state, pass->loader, job->scored);
    return LK_OK;
}

lk_status lk_evaluate(lk_evaluator *e, lk_splits *splits, lk_data data, const char *path,
                      lk_scores *scores)
{
    const lk_runtime *rt = splits->runtime;
    const lk_train_state *state = e->state;
    lk_pass_data d = {0};
    lk_pass pass = {0};
    lk_status status = lk_world_agree(rt->world, prepare(e, splits, data, path, &d, &pass));
    if (status == LK_OK && pass.loader)
        status =
            lk_runtime_ignore_interrupt(rt, check_and_score(e, splits->job, &d, &pass, scores));
    status = lk_world_agree(rt->world, lk_pass_end(&pass, status));
    e->state = state;
    lk_pass_data_close(&d);
    return status;
}

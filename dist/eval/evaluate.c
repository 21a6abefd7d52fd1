#include "dist/eval/evaluate.h"

#include "dist/comm/watchdog.h"
#include "dist/eval/label_check.h"
#include "dist/eval/nonfinite_validation.h"
#include "dist/eval/pass_data.h"
#include "dist/eval/tile_scores.h"

typedef struct evaluation {
    lk_evaluator *evaluator;
    const lk_job *job;
    lk_pass_data data;
    lk_pass pass;
    lk_tile_scorer tiles; /* in place of that pass, if the examples are tiled */
} evaluation;

static lk_status prepare(evaluation *v, lk_splits *splits, lk_data data, const char *path)
{
    lk_evaluator *e = v->evaluator;
    LK_TRY(lk_pass_data_open(&v->data, e->state, splits, data, v->job->scored, true));
    e->state = v->data.state;
    if (path)
        LK_TRY(lk_data_flags_check_output(&v->data.flags, path, "--per-example"));
    if (v->data.loader->data.tiling)
        return lk_tile_scorer_open(&v->tiles, e->state, v->data.loader, v->job, path);
    LK_TRY(lk_evaluator_open_pass(e, v->data.loader, &v->pass));
    if (!path)
        return LK_OK;
    LK_TRY(lk_pass_add_column(&v->pass, (lk_column){"loss", .dtype = LK_F64}));
    return lk_pass_write_to(&v->pass, v->job, path, "--per-example");
}

static lk_status score(evaluation *v, lk_scores *scores)
{
    const lk_tiling *tiling = v->data.loader->data.tiling;
    if (!tiling)
        return lk_evaluator_run(v->evaluator, &v->pass, scores);
    LK_TRY(lk_tile_scorer_run(&v->tiles));
    return lk_evaluator_finish(v->evaluator, &(lk_eval_totals){.accumulators = v->tiles.totals},
                               tiling->whole.examples, scores);
}

static lk_status check_and_score(evaluation *v, lk_scores *scores)
{
    const lk_train_state *state = v->data.state;
    lk_runtime_watch_interrupt(state->runtime);
    LK_TRY(lk_pass_data_start(&v->data));
    lk_world_begin(state->runtime->world, LK_NO_STEP, "evaluation");
    LK_TRY(lk_check_all_labels(state, v->data.loader, v->job->scored, true));
    LK_TRY(score(v, scores));
    LK_EACH (found, scores->values, scores->count)
        if (!isfinite(found->value))
            return lk_check_scored_data(state, v->data.loader, v->job->scored);
    return LK_OK;
}

lk_status lk_evaluate(lk_evaluator *e, lk_splits *splits, lk_data data, const char *path,
                      lk_scores *scores)
{
    const lk_runtime *rt = splits->runtime;
    const lk_train_state *state = e->state;
    evaluation v = {.evaluator = e, .job = splits->job};
    lk_status status = lk_world_agree(rt->world, prepare(&v, splits, data, path));
    if (status == LK_OK && v.data.loader)
        status = lk_runtime_ignore_interrupt(rt, check_and_score(&v, scores));
    status = lk_world_agree(rt->world, lk_pass_end(&v.pass, lk_tile_scorer_end(&v.tiles, status)));
    e->state = state;
    lk_pass_data_close(&v.data);
    return status;
}

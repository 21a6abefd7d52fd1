#include "dist/eval/nonfinite_validation.h"

#include "dist/comm/cancel.h"
#include "dist/comm/watchdog.h"
#include "dist/data/example_check.h"
#include "dist/data/file_loader.h"
#include "dist/eval/evaluator.h"
#include "nn/metrics/score.h"

#include <string.h>

typedef struct scan {
    lk_pass pass;
    lk_evaluator evaluator;
    lk_loader *loader;
    const bool *scored;
    bool *suspects;  /* the fields that may have spoiled a score */
    bool allows_nan; /* so only their infinities are suspect */
} scan;

/* A batch that cannot be read ends the scan, and is left for the validation to report. */
static lk_status check_own_examples(lk_loader *l, const bool *fields, bool allows_nan)
{
    int64_t size = l->format.batch_size, examples = l->data.examples;
    for (int64_t position = 0; position < examples; position += size) {
        LK_TRY(lk_world_check_cancelled(l->runtime->world));
        lk_status status =
            lk_loader_read(l, &(lk_sampler){0}, position, lk_imin(size, examples - position));
        if (status != LK_OK)
            return status == LK_INVALID ? LK_OK : status;
        for (int64_t row = 0; row < l->batch.count; row++)
            LK_TRY(lk_check_finite(l, fields, row, allows_nan));
        lk_world_beat(l->runtime->world);
    }
    return LK_OK;
}

static lk_status check_spoiled_examples(lk_pass *pass)
{
    const scan *s = (const scan *)pass;
    const double *losses = (const double *)s->pass.columns[s->pass.column_count - 1].host;
    for (int64_t row = 0; row < s->loader->batch.count; row++)
        if (!isfinite(losses[row]))
            LK_TRY(lk_check_finite(s->loader, s->suspects, row, s->allows_nan));
    return LK_OK;
}

/* A target whose NaN a loss ignores can still hold an infinity. */
static lk_status blame_for_loss(scan *s)
{
    const lk_model *model = s->pass.state->model;
    s->pass.inspect = check_spoiled_examples;
    LK_EACH (loss, model->losses, model->loss_count) {
        const lk_output_id operands[] = LK_NAN_OPERANDS(loss);
        LK_EACH (operand, &operands[0], LK_COUNT(operands))
            if (*operand >= 0)
                lk_model_mark_origins(model, *operand, s->suspects);
    }
    LK_TRY(lk_pass_run(&s->pass));
    s->allows_nan = true;
    memcpy(s->suspects, s->scored, model->field_count * sizeof(bool));
    return lk_pass_run(&s->pass);
}

/* The input comes last, since the loss mostly shares it, and is finite. */
static lk_status blame_for_metric(scan *s, const lk_criterion *metric)
{
    const lk_model *model = s->pass.state->model;
    const lk_output_id operands[] = {metric->target, metric->sample_weight, metric->input};
    for (int i = 0; i < LK_COUNT(operands); i++)
        if (operands[i] >= 0) {
            memset(s->suspects, false, lk_model_output_count(model) * sizeof(bool));
            lk_model_mark_origins(model, operands[i], s->suspects);
            lk_status status =
                check_own_examples(s->loader, s->suspects, i == 0 && metric->ignores_nan);
            LK_TRY(lk_world_agree(s->loader->runtime->world, status));
        }
    return LK_OK;
}

/* By 1, which a logarithm or a division takes too. */
static void replace_nonfinite(lk_loader *l)
{
    for (int f = 0; f < l->data.count; f++) {
        const lk_source *source = &l->data.sources[f];
        void *values = l->values[f].data;
        int64_t rows = source->table && !l->values[f].is_constant ? l->batch.count : 0;
        int64_t count = rows * lk_shape_size(&source->shape);
        for (int64_t i = 0; i < count; i++)
            if (!isfinite(lk_read_element(values, source->dtype, i)))
                lk_write_real(values, source->dtype, i, 1);
    }
}

/* A score may also be NaN through the model, or undefined. The data is to blame for the first one
 * that becomes finite without its non-finite values. Gives -1 if there is none. */
static lk_status find_spoiled_score(scan *s, int *spoiled)
{
    lk_scores scores;
    bool *was_finite =
        lk_region_alloc(&s->pass.region, lk_model_score_count(s->pass.state->model), sizeof(bool));
    bool all_finite = true;
    *spoiled = -1;
    LK_TRY(lk_world_agree(s->loader->runtime->world, was_finite ? LK_OK : LK_NO_MEMORY));
    LK_TRY(lk_evaluator_run(&s->evaluator, &s->pass, &scores));
    for (int i = 0; was_finite && i < scores.count; i++)
        all_finite &= was_finite[i] = isfinite(scores.values[i].value);
    if (all_finite)
        return LK_OK;
    s->pass.edit = replace_nonfinite;
    LK_TRY(lk_evaluator_run(&s->evaluator, &s->pass, &scores));
    s->pass.edit = NULL;
    for (int i = scores.count - 1; i >= 0; i--)
        *spoiled = !was_finite[i] && isfinite(scores.values[i].value) ? i : *spoiled;
    return LK_OK;
}

static lk_status open_pass(scan *s)
{
    LK_TRY(lk_evaluator_open_pass(&s->evaluator, s->loader, &s->pass));
    int outputs = lk_model_output_count(s->pass.state->model);
    if (!(s->suspects = lk_region_alloc(&s->pass.region, outputs, sizeof(bool))))
        return LK_NO_MEMORY;
    return lk_pass_add_column(&s->pass, (lk_column){.dtype = LK_F64});
}

static lk_status refuse_spoiled_score(scan *s)
{
    int spoiled = -1;
    LK_TRY(lk_world_agree(s->loader->runtime->world, open_pass(s)));
    LK_TRY(find_spoiled_score(s, &spoiled));
    if (spoiled < 0)
        return LK_OK;
    lk_status status =
        spoiled ? blame_for_metric(s, lk_model_criterion_of(s->pass.state->model, spoiled))
                : blame_for_loss(s);
    if (status != LK_INVALID)
        return status;
    return lk_tree_fail(s->loader->split,
                        "the %s%s is not finite, because %s. Fix the data; `lockstep import csv` "
                        "can, with --fill or --drop-missing",
                        s->loader->kind == LK_LOADS_VALIDATION_SET ? "validation " : "",
                        s->evaluator.scores[spoiled].name, lk_error_message());
}

static bool has_floats(const lk_data_split *split)
{
    LK_EACH (source, split->sources, split->count)
        if (source->table && lk_is_real(source->dtype))
            return true;
    return false;
}

lk_status lk_check_scored_data(const lk_train_state *state, lk_loader *loader, const bool *scored)
{
    scan s = {.evaluator.state = state, .loader = loader, .scored = scored};
    lk_status status = lk_world_agree(
        loader->runtime->world,
        has_floats(&loader->data) ? check_own_examples(loader, scored, false) : LK_OK);
    if (status == LK_INVALID)
        status = lk_pass_end(&s.pass, refuse_spoiled_score(&s));
    lk_evaluator_free(&s.evaluator);
    return status;
}

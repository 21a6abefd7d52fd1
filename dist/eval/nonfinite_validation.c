/* Refuses validation data whose NaN or infinity spoils a score. One in masked padding does not. */
#include "dist/run/run.h"

#include "core/base/half.h"

typedef struct scan {
    lk_loader *feed;
    lk_pass pass; /* its first column has each example's loss */
    bool *fields; /* to look at */
} scan;

static lk_status check_example(const scan *s, int64_t row)
{
    const lk_loader *feed = s->feed;
    for (int f = 0; f < feed->data.count; f++) {
        const lk_source *source = &feed->data.sources[f];
        int64_t size = s->fields[f] && source->table ? lk_shape_size(&source->shape) : 0;
        for (int64_t i = 0; i < size; i++) {
            double value = lk_read_element(feed->staged->fields[f], source->dtype, row * size + i);
            if (!isfinite(value))
                return lk_fail(
                    LK_INVALID, "%s%s holds %s",
                    lk_source_describe(&s->feed->region, source, &feed->staged->places[row], i),
                    lk_source_describe_column(source, i).text,
                    isnan(value) ? "NaN" : "an infinity");
        }
    }
    return LK_OK;
}

/* A batch that cannot be read ends the scan, and is left for the validation to report. */
static lk_status check_all_examples(const scan *s)
{
    lk_loader *feed = s->feed;
    int64_t size = feed->trainer->job.settings.batch_size;
    for (int64_t position = 0; position < feed->examples; position += size) {
        LK_TRY(lk_world_check_cancelled(feed->trainer->world));
        lk_status status = lk_loader_read(feed, &(lk_sampler){0}, position,
                                          lk_imin(size, feed->examples - position));
        if (status != LK_OK)
            return status == LK_INVALID ? LK_OK : status;
        for (int64_t row = 0; row < feed->share.count; row++)
            LK_TRY(check_example(s, row));
        lk_world_beat(feed->trainer->world);
    }
    return LK_OK;
}

static bool build_losses(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    const scan *s = context;
    lk_trainer *t = s->feed->trainer;
    (void)variant;
    lk_build_scores(g, &t->layout, &t->memory, batch, s->pass.columns[1].piece,
                    s->pass.columns[0].piece);
    return true;
}

static lk_status check_spoiled_examples(void *context)
{
    const scan *s = context;
    const double *losses = (const double *)s->pass.columns->share;
    for (int64_t row = 0; row < s->feed->share.count; row++)
        LK_TRY(isfinite(losses[row]) ? LK_OK : check_example(s, row));
    return LK_OK;
}

static lk_status add_columns(scan *s)
{
    lk_shape record = LK_SHAPE(lk_imax(s->feed->trainer->job.model->record_size, 1));
    LK_TRY(lk_pass_add_column(&s->pass, (lk_column){.dtype = LK_F64}));
    return lk_pass_add_column(&s->pass, (lk_column){.dtype = LK_F64, .shape = record});
}

static lk_status blame_for_loss(lk_trainer *t)
{
    scan s = {t->validation, lk_pass_over(t->validation, build_losses, &s), t->scored};
    s.pass.inspect = check_spoiled_examples;
    lk_status status = lk_world_agree(t->world, add_columns(&s));
    return lk_pass_end(&s.pass, status == LK_OK ? lk_pass_run(&s.pass) : status);
}

/* The input comes last, since the loss mostly shares it, and is finite. */
static lk_status blame_for_metric(lk_trainer *t, const lk_criterion *metric)
{
    const lk_model *model = t->job.model;
    scan s = {t->validation,
              .fields = lk_region_alloc(&t->region, model->field_count + model->layer_count, 1)};
    const lk_output_id operands[] = {metric->target, metric->sample_weight, metric->input};
    LK_TRY(lk_world_agree(t->world, s.fields ? LK_OK : LK_NO_MEMORY));
    for (int i = 0; s.fields && i < LK_COUNT(operands); i++)
        if (operands[i] >= 0) {
            lk_model_mark_origins(model, operands[i], s.fields);
            LK_TRY(lk_world_agree(t->world, check_all_examples(&s)));
        }
    return LK_OK;
}

/* By 1, which a logarithm or a division takes too. */
static void replace_non_finite(lk_loader *feed)
{
    for (int f = 0; f < feed->data.count; f++) {
        const lk_source *source = &feed->data.sources[f];
        void *values = feed->staged->fields[f];
        int64_t count = source->table ? feed->share.count * lk_shape_size(&source->shape) : 0;
        for (int64_t i = 0; i < count; i++) {
            if (isfinite(lk_read_element(values, source->dtype, i)))
                continue;
            if (source->dtype == LK_F64)
                ((double *)values)[i] = 1;
            else if (source->dtype == LK_F32)
                ((float *)values)[i] = 1;
            else
                ((uint16_t *)values)[i] = source->dtype == LK_F16 ? lk_to_f16(1) : lk_to_bf16(1);
        }
    }
}

/* A score may also be NaN through the model, or undefined. The data is to blame for the first one
 * that becomes finite without its non-finite values. Gives -1 if there is none. */
static lk_status find_spoiled_score(lk_trainer *t, int *spoiled)
{
    lk_scores scores;
    bool *was_finite = lk_region_alloc(&t->region, 1 + t->job.model->metric_count, sizeof(bool));
    bool all_finite = true;
    *spoiled = -1;
    LK_TRY(lk_world_agree(t->world, was_finite ? LK_OK : LK_NO_MEMORY));
    LK_TRY(lk_score_pass(&t->scoring, &scores));
    for (int i = 0; was_finite && i < scores.count; i++)
        all_finite &= was_finite[i] = isfinite(scores.values[i].value);
    if (all_finite)
        return LK_OK;
    t->scoring.edit = replace_non_finite;
    lk_status status = lk_score_pass(&t->scoring, &scores);
    t->scoring.edit = NULL;
    for (int i = scores.count - 1; status == LK_OK && i >= 0; i--)
        *spoiled = !was_finite[i] && isfinite(scores.values[i].value) ? i : *spoiled;
    return status;
}

static bool has_floats(const lk_data_split *split)
{
    LK_EACH (source, split->sources, split->count)
        if (source->table && lk_is_real(source->dtype))
            return true;
    return false;
}

lk_status lk_run_check_validation_data(lk_trainer *t)
{
    scan s = {t->validation, .fields = t->scored};
    int spoiled = -1;
    lk_status status =
        lk_world_agree(t->world, has_floats(&s.feed->data) ? check_all_examples(&s) : LK_OK);
    LK_TRY(status == LK_INVALID ? find_spoiled_score(t, &spoiled) : status);
    if (spoiled < 0)
        return LK_OK;
    status = spoiled ? blame_for_metric(t, &t->job.model->metrics[spoiled - 1]) : blame_for_loss(t);
    if (status != LK_INVALID)
        return status;
    return lk_tree_fail(t->validation->split,
                        "the validation %s is not finite, because %s. Fix the data; `lockstep "
                        "import csv` can, with --fill or --drop-missing",
                        t->scores[spoiled].name, lk_error_message());
}

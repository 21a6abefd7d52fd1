#include "nn/metrics/score.h"

#include "nn/loss/loss.h"
#include "nn/metrics/accumulators.h"
#include "nn/metrics/metric.h"

#include <stdlib.h>

void lk_lay_out_scores(lk_forward *f)
{
    lk_model *model = f->draft;
    model->accumulator_size = 2 * (int64_t)model->loss_count;
    for (lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_terms found = lk_forward_metric(f, m);
        m->accumulator_offset = model->accumulator_size;
        m->record_offset = model->record_size;
        model->accumulator_size += m->accumulator_size = found.sums ? lk_size(found.sums) : 0;
        model->record_size += m->record_size = found.records ? lk_size(found.records) : 0;
        m->columns = found.columns;
        m->independent = found.independent;
    }
}

static lk_value sum_by_example(lk_forward *f, const lk_criterion *loss, lk_value x)
{
    x = lk_sum(f->g, lk_by_example(f, loss->input, x), LK_AXIS(1) | LK_AXIS(2));
    return lk_cast(f->g, lk_reshape(f->g, x, LK_SHAPE(f->rows)), LK_F64);
}

/* Returns each example's loss, were it a batch of its own. */
static lk_value accumulate_loss(lk_forward *f, int index)
{
    lk_graph *g = f->g;
    const lk_criterion *loss = &f->model->losses[index];
    lk_ratio ratio = lk_forward_loss(f, loss);
    lk_value sums = sum_by_example(f, loss, ratio.scores);
    lk_value counts = ratio.counts
                          ? sum_by_example(f, loss, ratio.counts)
                          : lk_expand(g, lk_like(g, sums, ratio.count_per_example), sums->shape);
    lk_accumulate(f, 2 * (int64_t)index, lk_sum_all(g, sums));
    lk_accumulate(f, 2 * (int64_t)index + 1, lk_sum_all(g, counts));
    return lk_scale(g, lk_fill(g, lk_div(g, sums, counts), lk_positive(g, counts), 0),
                    lk_get_real(loss->options, "weight"));
}

void lk_accumulate_scores(lk_forward *f, double *records, double *losses)
{
    lk_graph *g = f->g;
    const lk_model *model = f->model;
    lk_value total = accumulate_loss(f, 0);
    for (int i = 1; i < model->loss_count; i++)
        total = lk_add(g, total, accumulate_loss(f, i));
    if (losses)
        lk_assign(g, lk_input(g, losses, LK_F64, total->shape), total);

    lk_value all = lk_input(g, records, LK_F64, LK_SHAPE(f->rows, model->record_size));
    for (const lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_terms found = lk_forward_metric(f, m);
        if (found.sums)
            lk_accumulate(f, m->accumulator_offset, found.sums);
        if (found.records)
            lk_assign(g, lk_slice(g, all, 1, m->record_offset, m->record_size),
                      lk_reshape(g, lk_by_example(f, m->input, found.records),
                                 LK_SHAPE(f->rows, m->record_size)));
    }
}

/* A column without a score is left out of the mean, unless the sums themselves hold NaN. */
static lk_status average_columns(const lk_metric_input *v)
{
    const lk_criterion *m = v->metric;
    double *values = lk_region_alloc(v->region, m->columns, sizeof *values), sum = 0, count = 0;
    for (int64_t column = 0; values && column < m->columns; column++) {
        values[column] = lk_metric_type_of(m)->column(v, column);
        sum += isnan(values[column]) ? 0 : values[column];
        count += !isnan(values[column]);
    }
    for (int64_t i = 0; i < m->accumulator_size; i++)
        sum = isnan(v->sums[i]) ? NAN : sum;
    const char *suffix = lk_metric_type_of(m)->suffix;
    *v->score = (lk_score){m->name, sum / count, suffix ? values : NULL, suffix, 1, {m->columns}};
    return values ? LK_OK : LK_NO_MEMORY;
}

static lk_status finish_score(lk_metric_input v)
{
    const lk_criterion *m = v.metric;
    v.scratch = lk_alloc(v.examples * (m->record_size / m->columns) + 1, sizeof(double));
    lk_status status = !v.scratch                     ? LK_NO_MEMORY
                       : lk_metric_type_of(m)->finish ? lk_metric_type_of(m)->finish(&v)
                                                      : average_columns(&v);
    free(v.scratch);
    return status;
}

lk_status lk_model_finish_scores(const lk_model *model, const lk_eval_totals *totals,
                                 lk_region *region, lk_score *scores)
{
    const double *sums = totals->accumulators;
    scores[0] = (lk_score){.name = "loss"};
    for (int i = 0; i < model->loss_count; i++, sums += 2) {
        double value = sums[1] > 0 ? sums[0] / sums[1] : 0;
        scores[0].value += lk_get_real(model->losses[i].options, "weight") * value;
        if (lk_model_loss_terms(model))
            scores[1 + model->metric_count + i] =
                (lk_score){model->losses[i].log_key, .value = value};
    }
    for (const lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_input v = {.metric = m,
                             .sums = totals->accumulators + m->accumulator_offset,
                             .records = totals->records ? totals->records + m->record_offset : NULL,
                             .examples = totals->examples,
                             .record_stride = model->record_size,
                             .region = region,
                             .score = ++scores};
        LK_TRY(finish_score(v));
    }
    return LK_OK;
}

static bool is_metric(const lk_model *model, int score)
{
    return score > 0 && score <= model->metric_count;
}

const lk_criterion *lk_model_criterion_of(const lk_model *model, int score)
{
    if (is_metric(model, score))
        return &model->metrics[score - 1];
    return score ? &model->losses[score - 1 - model->metric_count] : NULL;
}

bool lk_model_score_is_minimised(const lk_model *model, int score)
{
    return !is_metric(model, score) || lk_metric_type_of(&model->metrics[score - 1])->minimised;
}

bool lk_model_score_is_number(const lk_model *model, int score)
{
    return !is_metric(model, score) || lk_metric_type_of(&model->metrics[score - 1])->column;
}

bool lk_model_scores_need_shift(const lk_model *model)
{
    for (int i = 0; i < model->metric_count; i++)
        if (lk_metric_type_of(&model->metrics[i])->shifted)
            return true;
    return false;
}

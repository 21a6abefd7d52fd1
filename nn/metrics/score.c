/* Evaluation: the graph that tallies losses and metrics, and the scores that follow from it. The
 * tally begins with each loss's sum and count. */
#include "nn/metrics/metric.h"

#include <stdlib.h>

static const lk_metric_type *type_of(const lk_criterion *metric)
{
    return metric->type;
}

void lk_lay_out_scores(lk_forward *t)
{
    lk_model *model = t->model;
    model->tally_size = 2 * (int64_t)model->loss_count;
    for (lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_terms found = lk_forward_metric(t, m);
        m->tally_offset = model->tally_size;
        m->record_offset = model->record_size;
        model->tally_size += m->tally_size = found.sums ? lk_size(found.sums) : 0;
        model->record_size += m->record_size = found.records ? lk_size(found.records) : 0;
        m->columns = found.columns;
        m->independent = found.independent;
    }
    model->tally_room = model->tally_size;
    LK_EACH (p, model->parameters, model->parameter_count)
        if (p->role == LK_DATASET_STAT)
            model->tally_room = lk_imax(model->tally_room, LK_MOMENT_ROWS * p->shape.dims[0]);
}

static lk_value sum_by_example(lk_forward *t, const lk_criterion *loss, lk_value x)
{
    x = lk_sum(t->g, lk_by_example(t, loss->input, x), LK_AXIS(1) | LK_AXIS(2));
    return lk_cast(t->g, lk_reshape(t->g, x, LK_SHAPE(t->rows)), LK_F64);
}

/* Returns each example's loss, were it a batch of its own. */
static lk_value tally_loss(lk_forward *t, int index)
{
    lk_graph *g = t->g;
    const lk_criterion *loss = &t->model->losses[index];
    lk_ratio ratio = lk_forward_loss(t, loss);
    lk_value sums = sum_by_example(t, loss, ratio.scores);
    lk_value counts = ratio.counts
                          ? sum_by_example(t, loss, ratio.counts)
                          : lk_expand(g, lk_like(g, sums, ratio.count_per_example), sums->shape);
    lk_accumulate(t, 2 * (int64_t)index, lk_sum_all(g, sums));
    lk_accumulate(t, 2 * (int64_t)index + 1, lk_sum_all(g, counts));
    return lk_scale(g, lk_fill(g, lk_div(g, sums, counts), lk_positive(g, counts), 0),
                    lk_get_real(loss->options, "weight"));
}

void lk_build_scores(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                     const lk_batch *batch, double *records, double *losses)
{
    lk_forward t = {.g = g, .model = model, .memory = memory};
    if (!lk_forward_run(&t, batch))
        return;
    lk_value total = tally_loss(&t, 0);
    for (int i = 1; i < model->loss_count; i++)
        total = lk_add(g, total, tally_loss(&t, i));
    if (losses)
        lk_assign(g, lk_input(g, losses, LK_F64, total->shape), total);

    lk_value all = lk_input(g, records, LK_F64, LK_SHAPE(t.rows, model->record_size));
    for (const lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_terms found = lk_forward_metric(&t, m);
        if (found.sums)
            lk_accumulate(&t, m->tally_offset, found.sums);
        if (found.records)
            lk_assign(g, lk_slice(g, all, 1, m->record_offset, m->record_size),
                      lk_reshape(g, lk_by_example(&t, m->input, found.records),
                                 LK_SHAPE(t.rows, m->record_size)));
    }
}

/* A column without a score is left out of the mean, unless the sums themselves hold NaN. */
static lk_status average_columns(const lk_metric_input *v)
{
    const lk_criterion *m = v->metric;
    double *values = lk_region_alloc(v->region, m->columns, sizeof *values), sum = 0, count = 0;
    for (int64_t column = 0; values && column < m->columns; column++) {
        values[column] = type_of(m)->column(v, column);
        sum += isnan(values[column]) ? 0 : values[column];
        count += !isnan(values[column]);
    }
    for (int64_t i = 0; i < m->tally_size; i++)
        sum = isnan(v->sums[i]) ? NAN : sum;
    const char *suffix = type_of(m)->suffix;
    *v->score = (lk_score){m->name, sum / count, suffix ? values : NULL, suffix, 1, {m->columns}};
    return values ? LK_OK : LK_NO_MEMORY;
}

static lk_status judge(lk_metric_input v)
{
    const lk_criterion *m = v.metric;
    v.scratch = lk_alloc(v.examples * (m->record_size / m->columns) + 1, sizeof(double));
    lk_status status = !v.scratch           ? LK_NO_MEMORY
                       : type_of(m)->finish ? type_of(m)->finish(&v)
                                            : average_columns(&v);
    free(v.scratch);
    return status;
}

lk_status lk_model_finish_scores(const lk_model *model, const lk_eval_totals *evidence,
                                 lk_region *region, lk_score *scores)
{
    const double *sums = evidence->tally;
    scores[0] = (lk_score){.name = "loss"};
    for (int i = 0; i < model->loss_count; i++, sums += 2)
        if (sums[1] > 0)
            scores[0].value +=
                lk_get_real(model->losses[i].options, "weight") * (sums[0] / sums[1]);
    for (const lk_criterion *m = model->metrics; m < model->metrics + model->metric_count; m++) {
        lk_metric_input v = {.metric = m,
                             .sums = evidence->tally + m->tally_offset,
                             .records =
                                 evidence->records ? evidence->records + m->record_offset : NULL,
                             .examples = evidence->examples,
                             .record_stride = model->record_size,
                             .region = region,
                             .score = ++scores};
        LK_TRY(judge(v));
    }
    return LK_OK;
}

bool lk_model_score_is_minimised(const lk_model *model, int score)
{
    return score == 0 || type_of(&model->metrics[score - 1])->minimised;
}

bool lk_model_score_is_number(const lk_model *model, int score)
{
    return score == 0 || type_of(&model->metrics[score - 1])->column;
}

bool lk_model_scores_need_preview(const lk_model *model)
{
    for (int i = 0; i < model->metric_count; i++)
        if (type_of(&model->metrics[i])->previewed)
            return true;
    return false;
}

#include "dist/eval/evaluator.h"

#include <stdlib.h>

void lk_evaluator_free(lk_evaluator *e)
{
    free(e->scores);
    lk_region_free(&e->arrays);
}

static void build_scores(lk_graph *g, const lk_batch *batch, const lk_pass *pass)
{
    double *records = NULL, *losses = NULL;
    LK_EACH (c, pass->columns, pass->column_count)
        if (c->is_kept)
            records = c->device;
        else if (c->device)
            losses = c->device;
    lk_build_scores(g, &pass->state->layout, &pass->state->buffers, batch, records, losses);
}

lk_status lk_evaluator_open_pass(lk_evaluator *e, lk_loader *loader, lk_pass *pass)
{
    const lk_model *model = e->state->model;
    *pass = lk_pass_over(e->state, loader, build_scores);
    lk_column records = {.dtype = LK_F64, .shape = LK_SHAPE(model->record_size), .is_kept = true};
    return model->record_size ? lk_pass_add_column(pass, records) : LK_OK;
}

static lk_status broadcast_scores(const lk_evaluator *e)
{
    lk_world *world = e->state->runtime->world;
    LK_EACH (s, e->scores, lk_model_score_count(e->state->model)) {
        int64_t bytes = sizeof(double);
        for (int axis = 0; axis < s->rank; axis++)
            bytes *= s->dims[axis];
        LK_TRY(lk_world_broadcast(world, &s->value, sizeof s->value));
        if (s->array)
            LK_TRY(lk_world_broadcast(world, (double *)s->array, bytes));
    }
    return LK_OK;
}

lk_status lk_evaluator_finish(lk_evaluator *e, const lk_eval_totals *totals, int64_t examples,
                              lk_scores *scores)
{
    const lk_model *model = e->state->model;
    lk_region_free(&e->arrays);
    if (!e->scores)
        e->scores = lk_alloc(lk_model_score_count(model), sizeof *e->scores);
    LK_TRY(lk_world_agree(e->state->runtime->world,
                          e->scores ? lk_model_finish_scores(model, totals, &e->arrays, e->scores)
                                    : LK_NO_MEMORY));
    *scores = (lk_scores){examples, e->scores, lk_model_score_count(model)};
    return model->record_size ? broadcast_scores(e) : LK_OK;
}

lk_status lk_evaluator_run(lk_evaluator *e, lk_pass *pass, lk_scores *scores)
{
    const lk_model *model = e->state->model;
    int64_t examples = pass->loader->data.examples;
    LK_TRY(lk_pass_accumulate(pass, model->accumulator_size, lk_model_scores_need_shift(model)));
    const char *records = model->record_size ? pass->columns->all : NULL; /* only rank 0 has them */
    lk_eval_totals totals = {pass->totals, (const double *)records, records ? examples : 0};
    return lk_evaluator_finish(e, &totals, examples, scores);
}

#include "dist/eval/label_check.h"

#include "dist/data/example_check.h"
#include "nn/model/label_check.h"

static void build_checks(lk_graph *g, const lk_batch *batch, const lk_pass *pass)
{
    const lk_label_check *c = (const lk_label_check *)pass;
    lk_build_class_checks(g, &pass->state->layout, &pass->state->buffers, batch, c->wanted,
                          pass->columns->device);
}

/* Where a row's values of an output may come from. */
static const char *describe_origins(lk_pass *pass, lk_output_id output, int64_t row)
{
    const lk_model *model = pass->state->model;
    const lk_loader *l = pass->loader;
    if (l->kind == LK_LOADS_FROM_MEMORY)
        return lk_describe_example(&pass->region, l, 0, &(lk_example_ref){.example = row}, -1);
    const char *names = "";
    bool *origins = lk_region_alloc(&pass->region, lk_model_output_count(model), sizeof *origins);
    if (origins)
        lk_model_mark_origins(model, output, origins);
    for (int f = 0; origins && names && f < model->field_count; f++)
        if (origins[f])
            names =
                lk_region_format(&pass->region, "%s%s%s", names, *names ? " or " : "",
                                 lk_describe_example(&pass->region, l, f, &l->examples[row], -1));
    return names ? names : "";
}

static lk_status refuse_bad_labels(lk_pass *pass)
{
    const lk_label_check *c = (const lk_label_check *)pass;
    const lk_model *model = c->pass.state->model;
    const double *label = (const double *)c->pass.columns->host;
    for (int64_t row = 0; row < c->pass.loader->batch.count; row++)
        for (int i = 0; i < model->class_check_count; i++, label++) {
            const lk_class_rule *failed = &model->class_checks[i];
            if (c->wanted[i] && *label != -INFINITY)
                return lk_fail(LK_INVALID, "%s holds the %s %s, but %s'%s' takes %s",
                               describe_origins(pass, failed->output, row),
                               lk_class_rule_noun(failed), lk_real_text(*label).text,
                               i < model->layer_check_count ? "layer " : "", failed->user,
                               lk_class_rule_text(failed).text);
        }
    return LK_OK;
}

lk_status lk_label_check_open(lk_label_check *c, const lk_train_state *state, lk_loader *loader,
                              const bool *needed, bool criteria)
{
    const lk_model *model = state->model;
    *c = (lk_label_check){.pass = lk_pass_over(state, loader, build_checks)};
    c->pass.inspect = refuse_bad_labels;
    if (!(c->wanted = lk_region_alloc(&c->pass.region, model->class_check_count, sizeof(bool))))
        return LK_NO_MEMORY;
    bool any = false;
    for (int i = 0; i < model->class_check_count; i++) {
        c->wanted[i] =
            i < model->layer_check_count ? needed[model->class_checks[i].output] : criteria;
        any |= c->wanted[i];
    }
    lk_column labels = {.dtype = LK_F64, .shape = LK_SHAPE(model->class_check_count)};
    return any ? lk_pass_add_column(&c->pass, labels) : LK_OK;
}

static lk_status reserve_rows(lk_label_check *c, int64_t rows)
{
    if (rows <= c->host_rows)
        return LK_OK;
    char *host = lk_region_alloc(&c->pass.region, 2 * rows, c->pass.columns->bytes);
    if (!host)
        return LK_NO_MEMORY;
    c->pass.columns->host = host;
    c->host_rows = 2 * rows;
    return LK_OK;
}

lk_status lk_label_check_batch(lk_label_check *c)
{
    if (!c->pass.columns)
        return LK_OK;
    LK_TRY(lk_state_agree_if_sharded(c->pass.state, reserve_rows(c, c->pass.loader->batch.count)));
    return lk_pass_run_batch(&c->pass);
}

lk_status lk_check_all_labels(const lk_train_state *state, lk_loader *loader, const bool *needed,
                              bool criteria)
{
    lk_label_check c;
    lk_status status = lk_world_agree(state->runtime->world,
                                      lk_label_check_open(&c, state, loader, needed, criteria));
    if (status == LK_OK && c.pass.columns)
        status = lk_pass_run(&c.pass);
    return lk_pass_end(&c.pass, status);
}

#include "dist/api/report_heads.h"

#include "dist/api/summary.h"
#include "dist/api/trainer.h"
#include "dist/data/file_loader.h"
#include "dist/eval/comparison_pass.h"
#include "dist/eval/pass_data.h"
#include "io/dataset/labels.h"
#include "nn/loss/loss.h"

#include <string.h>

#define MAX_FLOPS 1e12 /* for each head: some seconds of a few cores */

enum { MOST_HEADS = 4, CLASSES_OF_A_STRIP = 12 };

/* A summary has one row for a layer and its activation, which share their name. */
static lk_shape shape_of(const lk_summary *summary, lk_output_id id)
{
    const char *name = lk_model_output_name(lk_summary_job(summary)->model, id);
    const lk_layer_summary *row = summary->layers;
    while (row + 1 < summary->layers + summary->layer_count && strcmp(row->name, name) != 0)
        row++;
    return row->shape;
}

/* Text has a class at each position too, but more classes than there are colours. */
static bool can_draw(const lk_summary *summary, const lk_criterion *loss)
{
    lk_class_kind kind = lk_loss_type_of(loss)->classes;
    lk_shape positions = shape_of(summary, loss->input);
    int64_t classes = positions.rank ? positions.dims[--positions.rank] : 1;
    int axes = lk_shape_without_ones(positions).rank;
    if (loss->target < 0)
        return false;
    if (!loss->classifies)
        return lk_loss_is_regression(loss) || kind == LK_BINARY;
    return axes > 1 || (axes == 1 && (kind == LK_BINARY || classes <= CLASSES_OF_A_STRIP));
}

static int choose_losses(const lk_summary *summary, int *chosen)
{
    const lk_model *model = lk_summary_job(summary)->model;
    int count = 0;
    for (int i = 0; i < model->loss_count && count < MOST_HEADS; i++) {
        const lk_criterion *loss = &model->losses[i];
        bool is_new = can_draw(summary, loss);
        LK_EACH (other, chosen, count)
            is_new &= model->losses[*other].input != loss->input ||
                      model->losses[*other].target != loss->target;
        if (is_new)
            chosen[count++] = i;
    }
    return count;
}

bool lk_has_heads_to_draw(const lk_summary *summary)
{
    return choose_losses(summary, (int[MOST_HEADS]){0}) > 0;
}

typedef struct head_reader {
    lk_region region;
    lk_pass_data data;
    lk_comparison_pass comparison;
    lk_sampler sampler;
} head_reader;

static lk_status predict(void *context, int64_t position, lk_prediction *prediction)
{
    head_reader *r = context;
    lk_pass *pass = &r->comparison.pass;
    LK_TRY(lk_loader_read(pass->loader, &r->sampler, position, 1));
    pass->position = lk_sampler_at(&r->sampler, position); /* for the random draws of `eval` */
    LK_TRY(lk_pass_run_batch(pass));
    *prediction = (lk_prediction){(const double *)pass->columns[0].host,
                                  (const double *)pass->columns[1].host, pass->loader->indices[0]};
    return LK_OK;
}

static lk_status column_names(lk_region *region, const lk_job *job, lk_output_id id,
                              lk_names *names)
{
    const lk_layer *layer = lk_model_layer(job->model, id);
    if (layer)
        return layer->type->changes_units ? column_names(region, job, layer->inputs[0], names)
                                          : LK_OK;
    const lk_tree *spec = lk_tree_get(lk_job_split(job, "train"), job->fields[id].name);
    return lk_labels_from_tree(region, lk_tree_get(spec, "column_names"), names);
}

static lk_status open_reader(head_reader *r, lk_trainer *t, const lk_criterion *loss)
{
    const lk_model *model = t->job.model;
    bool *needed =
        lk_region_copy(&r->region, t->job.scored, lk_model_output_count(model), sizeof *needed);
    if (!needed)
        return LK_NO_MEMORY;
    LK_TRY(lk_comparison_pass_for(&r->comparison, &r->region, model, loss));
    lk_mark_operands(&r->comparison.operands, 1, needed);
    lk_model_needs(model, needed);
    LK_TRY(lk_pass_data_open(&r->data, &t->state, &t->splits, (lk_data){0}, needed, true));
    LK_TRY(lk_comparison_pass_open(&r->comparison, r->data.state, r->data.loader));
    r->sampler = lk_sampler_shuffled(r->data.loader->data.examples, 1, 0, 0);
    return lk_pass_data_start(&r->data);
}

static lk_status draw_head(head_reader *r, const lk_trainer *t, lk_page *page, double flops,
                           int64_t cells)
{
    const lk_job *job = &t->job;
    const lk_comparison_pass *c = &r->comparison;
    lk_head head = {.input = lk_model_output_name(job->model, c->operands.input),
                    .target = lk_model_output_name(job->model, c->operands.target),
                    .step = t->state.progress.step,
                    .shape = c->shape,
                    .has_steps = c->has_steps,
                    .has_channels = c->has_channels,
                    .class_count = c->class_count,
                    .predict = predict,
                    .context = r,
                    .examples = r->sampler.examples,
                    .affordable = (int64_t)fmax(MAX_FLOPS / fmax(flops, 1), 1)};
    if (c->class_count)
        head.classes = lk_output_class_names(&r->region, job, c->operands.target);
    if (!c->class_count || lk_loss_type_of(&c->operands)->classes == LK_BINARY)
        LK_TRY(column_names(&r->region, job, c->operands.target, &head.columns));
    return lk_page_add_head(page, &head, cells);
}

static lk_status draw_heads(lk_page *page, lk_trainer *t, const lk_summary *summary, int64_t cells)
{
    int chosen[MOST_HEADS], count = choose_losses(summary, chosen);
    lk_status status = LK_OK;
    t->job.settings.batch_size = 1;
    t->job.settings.micro_batch_size = 0;
    for (int i = 0; status == LK_OK && i < count; i++) {
        head_reader r = {0};
        status = open_reader(&r, t, &t->job.model->losses[chosen[i]]);
        if (status == LK_OK)
            status = draw_head(&r, t, page, summary->total.flops, cells / count);
        status = lk_pass_end(&r.comparison.pass, status);
        lk_pass_data_close(&r.data);
        lk_region_free(&r.region);
    }
    return status;
}

lk_status lk_draw_heads(lk_page *page, const lk_resources *resources, const lk_summary *summary,
                        const char *checkpoint, int64_t cells)
{
    lk_world *alone = NULL;
    lk_trainer *t = NULL;
    LK_TRY(lk_world_alone(&alone));
    lk_status status = lk_trainer_from_checkpoint(alone, resources, checkpoint, &t);
    if (status == LK_OK) {
        lk_inform(&t->runtime, "predicting a sample of the validation set with %s", checkpoint);
        status = draw_heads(page, t, summary, cells);
    }
    lk_trainer_free(t);
    lk_world_close(alone);
    return status;
}

/* Passes that look at the data before it is used: for classes that only a graph can check, and for
 * what `standardize` needs to know. */
#include "dist/api/trainer.h"

#include <inttypes.h>

typedef struct survey {
    lk_trainer *t;
    lk_pass pass;
    bool *wanted;  /* for each class check */
    int parameter; /* the mean that is being measured */
} survey;

static bool build_checks(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    survey *s = context;
    (void)variant;
    lk_build_class_checks(g, &s->t->layout, &s->t->memory, batch, s->wanted,
                          s->pass.columns->piece);
    return true;
}

/* Where an example's values of a signal may come from. */
static const char *name_sources(survey *s, lk_output_id signal, const lk_example_ref *place)
{
    const lk_model *model = s->t->job.model;
    const char *names = "";
    bool *origins =
        lk_region_alloc(&s->pass.region, model->field_count + model->layer_count, sizeof *origins);
    if (origins)
        lk_model_mark_origins(model, signal, origins);
    for (int f = 0; origins && names && f < model->field_count; f++)
        if (origins[f])
            names = lk_region_format(
                &s->pass.region, "%s%s%s", names, *names ? " or " : "",
                lk_source_describe(&s->pass.region, &s->pass.feed->data.sources[f], place, -1));
    return names ? names : "";
}

static lk_status refuse_offenders(void *context)
{
    survey *s = context;
    const lk_model *model = s->t->job.model;
    const lk_loader *feed = s->pass.feed;
    const double *offender = (const double *)s->pass.columns->share;
    for (int64_t row = 0; row < feed->share.count; row++)
        for (int i = 0; i < model->class_check_count; i++, offender++) {
            const lk_class_check *check = &model->class_checks[i];
            if (s->wanted[i] && *offender != -INFINITY)
                return lk_fail(LK_INVALID, "%s holds the class %s, but %s'%s' takes %s",
                               name_sources(s, check->output, &feed->staged->places[row]),
                               lk_real_text(*offender).text,
                               i < model->layer_check_count ? "layer " : "", check->user,
                               lk_class_rule_text(&check->rule).text);
        }
    return LK_OK;
}

static lk_status choose_checks(survey *s, const bool *needed, bool measures, bool *any)
{
    const lk_model *model = s->t->job.model;
    s->wanted = lk_region_alloc(&s->pass.region, model->class_check_count, sizeof *s->wanted);
    if (!s->wanted)
        return LK_NO_MEMORY;
    for (int i = 0; i < model->class_check_count; i++)
        *any |= s->wanted[i] =
            i < model->layer_check_count ? needed[model->class_checks[i].output] : measures;
    lk_column offenders = {.dtype = LK_F64, .shape = LK_SHAPE(model->class_check_count)};
    return *any ? lk_pass_add_column(&s->pass, offenders) : LK_OK;
}

lk_status lk_check_classes(lk_loader *feed, const bool *needed, bool measures)
{
    survey s = {feed->trainer, .pass = lk_pass_over(feed, build_checks, &s)};
    bool any = false;
    s.pass.inspect = refuse_offenders;
    lk_status status = lk_world_agree(s.t->world, choose_checks(&s, needed, measures, &any));
    return lk_pass_end(&s.pass, status == LK_OK && any ? lk_pass_run(&s.pass) : status);
}

static bool build_moments(lk_graph *g, const lk_batch *batch, int variant, void *context)
{
    survey *s = context;
    (void)variant;
    lk_build_moments(g, &s->t->layout, &s->t->memory, batch, s->parameter);
    return true;
}

static lk_status refuse_non_finite(void *context)
{
    survey *s = context;
    const lk_loader *feed = s->pass.feed;
    for (int64_t row = 0; row < feed->share.count; row++)
        for (int f = 0; f < feed->data.count; f++) {
            const lk_source *source = &feed->data.sources[f];
            for (int64_t i = 0, size = lk_shape_size(&source->shape); s->wanted[f] && i < size;
                 i++) {
                double value =
                    lk_read_element(feed->staged->fields[f], source->dtype, row * size + i);
                if (!isfinite(value))
                    return lk_fail(
                        LK_INVALID, "%s%s holds %s",
                        lk_source_describe(&s->pass.region, source, &feed->staged->places[row], i),
                        lk_source_describe_column(source, i).text,
                        isnan(value) ? "NaN" : "an infinity");
            }
        }
    return LK_OK;
}

/* A second pass looks for the cause among the fields that the layer's input comes from. */
static lk_status refuse_channel(lk_trainer *t, int parameter, int64_t channel)
{
    const lk_model *model = t->job.model;
    const lk_layer *layer = model->parameters[parameter].layer;
    survey s = {t, lk_pass_over(t->train, build_moments, &s), .parameter = parameter};
    s.pass.inspect = refuse_non_finite;
    s.wanted = lk_region_alloc(&s.pass.region, model->field_count + model->layer_count, 1);
    lk_status status = lk_world_agree(t->world, s.wanted ? LK_OK : LK_NO_MEMORY);
    if (status == LK_OK && s.wanted) {
        lk_model_mark_origins(model, *layer->inputs, s.wanted);
        status = lk_pass_run(&s.pass);
    }
    status = lk_pass_end(&s.pass, status);
    LK_TRY(status == LK_INVALID ? LK_OK : status);
    return lk_tree_fail(
        layer->options,
        "layer '%s': channel %" PRId64 " of its input is NaN or infinite somewhere "
        "in the training set%s%s%s",
        layer->name, channel, status == LK_OK ? "" : "; ",
        status == LK_OK ? "" : lk_error_message(),
        status == LK_OK
            ? ""
            : ". Mend the data; `lockstep import csv` can, with --fill or --drop-missing");
}

static lk_status measure(lk_trainer *t, int parameter)
{
    const lk_model *model = t->job.model;
    const lk_parameter *mean = &model->parameters[parameter];
    survey s = {t, lk_pass_over(t->train, build_moments, &s), .parameter = parameter};
    int64_t size = LK_DATASET_STAT_ROWS * mean->shape.dims[0];
    LK_TRY(lk_pass_end(&s.pass, lk_pass_accumulate(&s.pass, size, true)));
    for (int64_t i = 0; i < size; i++)
        if (!isfinite(t->tally[i]))
            return refuse_channel(t, parameter, i % mean->shape.dims[0]);
    lk_graph g = {0};
    lk_build_dataset_stats(&g, &t->layout, &t->memory, parameter);
    return lk_world_agree(t->world, lk_graph_run_once(t->device, &g));
}

/* One layer at a time, since what it sees may have passed through an earlier one. */
static lk_status measure_all(lk_trainer *t)
{
    const lk_model *model = t->job.model;
    LK_TRY(lk_world_broadcast(t->world, t->fresh, model->parameter_count * (int64_t)sizeof(bool)));
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].role == LK_DATASET_STAT) {
            LK_TRY(t->fresh[i] || t->fresh[i + 1] ? measure(t, i) : LK_OK);
            i++; /* the deviation */
        }
    return LK_OK;
}

lk_status lk_scan_data(lk_trainer *t)
{
    LK_TRY(lk_loader_load(t->train));
    LK_TRY(t->validation ? lk_loader_load(t->validation) : LK_OK);
    lk_world_begin(t->world, LK_NO_STEP, "surveying the data");
    LK_TRY(lk_check_classes(t->train, t->scored, true));
    LK_TRY(t->validation ? lk_check_classes(t->validation, t->scored, true) : LK_OK);
    return measure_all(t);
}

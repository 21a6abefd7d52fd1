/* Gathers what a report shows of each run. Rank 0 reads and writes, and all ranks evaluate. */
#include "lockstep/report.h"

#include "dist/api/report_heads.h"
#include "dist/api/summary.h"
#include "dist/api/trainer.h"
#include "io/fs/file.h"
#include "io/job/yaml.h"
#include "io/report/page.h"
#include "nn/metrics/metric.h"
#include "nn/model/layer.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* What a report takes on unasked, for each rank: a minute or two of a few cores, or of a GPU. */
#define MAX_CPU_FLOPS 1e13
#define MAX_GPU_FLOPS 1e16

enum {
    MAX_CLASSES = 1024,
    MAX_KEPT_SCORES = 1 << 22, /* beyond so many they are counted in bins, */
    BINS_OF_ALL_CLASSES = 1 << 19,
    CELLS_OF_A_RUN = 1 << 19, /* in its pictures, at six bytes each */
    CELLS_OF_A_PAGE = 1 << 21,
};

static const char remedy[] =
    "With `confusion` and `roc_curve` among a job's `metrics`, its log has them.";

#define NO_VALIDATION \
    "the job has no validation set. `data.validation: 0.1` holds a tenth of the examples out."

typedef struct report_state {
    lk_world *world;
    const lk_resources *resources;
    lk_region region;
    lk_run_report run;
    lk_path checkpoint;
    const lk_criterion *classifier;
    bool has_matrix, has_curves, has_areas; /* of that classifier, in the log */
    const char *changes[3]; /* to its job; the first gives the metrics, if it is to be evaluated */
} report_state;

/* The page and the listener both get it. A `cause` may name any path, so the page does not. */
static lk_status note_gap(report_state *q, const char *gap, const char *cause)
{
    const lk_listener *listener = q->resources ? &q->resources->listener : NULL;
    if (listener && lk_world_rank(q->world) == 0)
        lk_report_line(listener->notice, listener->context, "%s: %s%s%s", q->run.directory, gap,
                       cause ? " The cause: " : "", cause ? cause : "");
    return lk_names_add(&q->region, &q->run.gaps, gap);
}

static lk_status note_failure(report_state *q, const char *lacking, const char *advice)
{
    lk_text gap = lk_text_format(
        "The page lacks the %s, because the checkpoint or its data cannot be used.%s%s", lacking,
        *advice ? " " : "", advice);
    return note_gap(q, gap.text, lk_error_message());
}

static const char *missing(const report_state *q)
{
    return q->has_matrix   ? "ROC curves"
           : q->has_curves ? "confusion matrix"
                           : "confusion matrix and ROC curves";
}

static lk_status decline(report_state *q, lk_text reason)
{
    lk_text gap = lk_text_format("The page lacks the %s, because %s", missing(q), reason.text);
    q->changes[0] = NULL;
    return note_gap(q, gap.text, NULL);
}

/* A metric's common options are its operands, but for its type and its name. */
static lk_status give_operands(lk_region *region, lk_tree *metric, const lk_criterion *measure)
{
    for (const lk_option *o = lk_metrics.common + 1; o->name; o++) {
        const lk_tree *given =
            strcmp(o->name, "name") != 0 ? lk_tree_get(measure->options, o->name) : NULL;
        lk_tree *value =
            given ? lk_tree_copy(region, given) : lk_tree_create(region, LK_TREE_NULL, "", metric);
        if (!value)
            return LK_NO_MEMORY;
        lk_tree_append(metric, o->name, value);
    }
    return LK_OK;
}

/* The change that gives a job these metrics, each on the operands of its classifier. */
static lk_status set_metrics(report_state *q, const char *list)
{
    lk_region *region = &q->region;
    lk_tree *metrics = NULL;
    char *text = NULL;
    LK_TRY(lk_yaml_parse(region, list, strlen(list), "report", false, &metrics));
    LK_EACH_CHILD (metric, metrics)
        LK_TRY(give_operands(region, metric, q->classifier));
    LK_TRY(lk_yaml_write(region, metrics, &text));
    q->changes[0] = lk_region_format(region, "metrics=%s", text);
    return q->changes[0] ? LK_OK : LK_NO_MEMORY;
}

/* `ranks` is the metric roc_auc, as a model has laid it out. */
static lk_status choose_metrics(report_state *q, const lk_criterion *ranks)
{
    const lk_summary *s = q->run.summary;
    const char *device = q->resources ? q->resources->device : NULL;
    double examples = (double)s->validation_examples, flops = examples * s->total.flops;
    double most = device && strcmp(device, "cuda") == 0 ? MAX_GPU_FLOPS : MAX_CPU_FLOPS;
    if (ranks->columns > MAX_CLASSES)
        return decline(q,
                       lk_text_format("%" PRId64
                                      " classes are more than the %d that a report evaluates. %s",
                                      ranks->columns, MAX_CLASSES, remedy));
    if (flops > most * lk_world_size(q->world))
        return decline(
            q, lk_text_format(
                   "evaluating takes %.0f TFLOP. Launch `lockstep report` on %.0f ranks%s. %s",
                   flops / 1e12, ceil(flops / most),
                   most == MAX_GPU_FLOPS ? "" : ", or with `--device cuda`", remedy));
    bool keeps_all = examples * (double)ranks->record_size / 3 <= MAX_KEPT_SCORES;
    lk_text bins = keeps_all ? (lk_text){"null"}
                             : lk_real_text(floor(BINS_OF_ALL_CLASSES / (double)ranks->columns));
    lk_text matrix = {""}, areas = {""}, curves = {""};
    if (!q->has_matrix)
        matrix = lk_text_format("{type: confusion, threshold: %.17g},",
                                q->run.evaluated_subject.threshold);
    if (!q->has_curves && !q->has_areas)
        areas = lk_text_format("{type: roc_auc, thresholds: %.32s},", bins.text);
    if (!q->has_curves)
        curves = lk_text_format("{type: roc_curve, thresholds: %.32s, points: %d}", bins.text,
                                ranks->columns > 100 ? 41 : 101);
    return set_metrics(q, lk_text_format("[%s%s%s]", matrix.text, areas.text, curves.text).text);
}

static lk_status plan_evaluation(report_state *q)
{
    lk_summary *trial = NULL;
    if (q->run.summary->validation_examples == 0)
        return decline(q, (lk_text){NO_VALIDATION});
    LK_TRY(set_metrics(q, "[{type: roc_auc}]"));
    if (lk_outline_checkpoint(q->checkpoint.text, (lk_names){q->changes, LK_COUNT(q->changes)},
                              &trial) != LK_OK) {
        q->changes[0] = NULL;
        return note_failure(q, missing(q), remedy);
    }
    lk_status status = choose_metrics(q, lk_summary_job(trial)->model->metrics);
    lk_summary_free(trial);
    return status;
}

static lk_subject subject_of(const lk_model *model, const lk_criterion *m)
{
    const lk_tree *target = lk_tree_get(m->options, "target");
    bool decides = lk_tree_get(m->options, "threshold");
    double threshold = m->independent ? lk_get_real(m->options, "threshold") : 0;
    return (lk_subject){m->name, lk_model_output_name(model, m->input),
                        target ? target->text : NULL, decides ? threshold : NAN};
}

static bool is_logged(const report_state *q, const lk_criterion *metric, lk_chart chart)
{
    LK_EACH (score, q->run.history.scores.values, q->run.history.scores.count)
        if (score->array && strcmp(score->name, metric->name) == 0)
            return lk_metric_type_of(metric)->chart == chart;
    return false;
}

/* What is evaluated takes the threshold of the classifier's first metric that has one. */
static void compare_with_log(report_state *q, const lk_model *model)
{
    lk_subject *subject = &q->run.evaluated_subject;
    *subject = subject_of(model, q->classifier);
    LK_EACH (m, model->metrics, model->metric_count)
        if (m->input == q->classifier->input && m->target == q->classifier->target) {
            q->has_matrix |= is_logged(q, m, LK_CONFUSION_MATRIX);
            q->has_curves |= is_logged(q, m, LK_ROC_CURVES);
            q->has_areas |= is_logged(q, m, LK_ROC_AREAS);
            if (isnan(subject->threshold))
                subject->threshold = subject_of(model, m).threshold;
        }
    bool is_chance =
        q->classifier->independent && lk_model_probabilities(model, q->classifier->input);
    if (isnan(subject->threshold))
        subject->threshold = is_chance ? 0.5 : 0;
}

static lk_status inspect_metrics(report_state *q)
{
    lk_run_report *run = &q->run;
    const lk_job *job = lk_summary_job(run->summary);
    const lk_model *model = job->model;
    run->classes = lk_job_class_names(&q->region, job);
    if (!(run->subjects = lk_region_alloc(&q->region, model->metric_count, sizeof(lk_subject))))
        return LK_NO_MEMORY;
    LK_EACH (m, model->metrics, model->metric_count)
        run->subjects[run->subject_count++] = subject_of(model, m);
    q->classifier = model->classifier;
    if (!q->classifier)
        return LK_OK;
    compare_with_log(q, model);
    return q->has_matrix && q->has_curves ? LK_OK : plan_evaluation(q);
}

/* Curves need only the log, so a checkpoint that is missing or damaged is no error. */
static lk_status read_run(report_state *q)
{
    lk_run_report *run = &q->run;
    LK_TRY(lk_path_format(&q->checkpoint, "%s/latest.h5", run->directory));
    bool is_saved = access(q->checkpoint.text, F_OK) == 0;
    lk_status status =
        is_saved ? lk_outline_checkpoint(q->checkpoint.text, (lk_names){0}, &run->summary) : LK_OK;
    if (status != LK_OK)
        LK_TRY(note_gap(q, "This is only what the log says, because latest.h5 cannot be read.",
                        lk_error_message()));
    int64_t best_step = run->summary ? run->summary->checkpoint->best_step : 0;
    LK_TRY(lk_history_read(&q->region, run->directory, best_step, &run->history));
    if (best_step > 0)
        LK_TRY(lk_path_format(&q->checkpoint, "%s/best.h5", run->directory));
    if (!is_saved)
        return note_gap(
            q, "The directory has no checkpoint yet, so this is only what its log says.", NULL);
    return run->summary ? inspect_metrics(q) : LK_OK;
}

static lk_status predict(report_state *q, lk_page *page, int64_t cells)
{
    const lk_summary *s = q->run.summary;
    if (!s || !lk_has_heads_to_draw(s))
        return LK_OK;
    if (s->validation_examples == 0)
        return note_gap(q, "The page lacks the predictions, because " NO_VALIDATION, NULL);
    lk_status status = lk_draw_heads(page, q->resources, s, q->checkpoint.text, cells);
    return status == LK_OK ? LK_OK : note_failure(q, "predictions", "");
}

/* The scores belong to the trainer. */
static lk_status evaluate(report_state *q, lk_trainer **t)
{
    lk_scores scores;
    lk_status status =
        lk_trainer_from_changed_checkpoint(q->world, q->resources, q->checkpoint.text,
                                           (lk_names){q->changes, LK_COUNT(q->changes)}, t);
    if (status == LK_OK) {
        lk_inform(&(*t)->runtime, "evaluating %s, for its %s", q->checkpoint.text, missing(q));
        status = lk_trainer_evaluate(*t, (lk_data){0}, &scores);
    }
    if (status != LK_OK)
        return lk_world_has_left(q->world)
                   ? status
                   : lk_world_agree(q->world, note_failure(q, missing(q), remedy));
    q->run.evaluated = scores;
    q->run.evaluated_step = (*t)->state.progress.step;
    return LK_OK;
}

static lk_status add_run(report_state *q, lk_page *page, int64_t cells, lk_trainer **t)
{
    bool is_root = lk_world_rank(q->world) == 0, evaluates = q->changes[0] != NULL;
    LK_TRY(lk_world_agree(q->world, is_root ? predict(q, page, cells) : LK_OK));
    LK_TRY(lk_world_broadcast(q->world, &evaluates, sizeof evaluates));
    if (evaluates)
        LK_TRY(evaluate(q, t));
    if (is_root)
        lk_page_add(page, &q->run);
    return LK_OK;
}

/* Reads all directories first, so that a wrong one is refused before any evaluation. */
static lk_status add_runs(report_state *all, int count, lk_page *page)
{
    lk_status status = LK_OK;
    for (int i = 0; lk_world_rank(all->world) == 0 && status == LK_OK && i < count; i++)
        status = read_run(&all[i]);
    status = lk_world_agree(all->world, status);
    LK_EACH (q, all, count) {
        lk_trainer *t = NULL;
        status = status == LK_OK
                     ? add_run(q, page, lk_imin(CELLS_OF_A_RUN, CELLS_OF_A_PAGE / count), &t)
                     : status;
        lk_trainer_free(t);
        lk_summary_free(q->run.summary);
        lk_region_free(&q->region);
    }
    return status;
}

static lk_status check_options(const lk_report_options *options)
{
    bool given = options && options->output && options->folders.items && options->folders.count > 0;
    for (int i = 0; given && i < options->folders.count; i++)
        given = options->folders.items[i];
    return given ? LK_OK
                 : lk_fail(LK_INVALID, "a report needs the directories of runs, and an output");
}

/* Only rank 0 knows the names. */
static lk_status find_runs(lk_world *world, lk_region *region, lk_names given, lk_names *runs)
{
    lk_status status = LK_OK;
    for (int i = 0; lk_world_rank(world) == 0 && status == LK_OK && i < given.count; i++)
        status = lk_find_runs(region, given.items[i], runs);
    LK_TRY(lk_world_agree(world, status));
    return lk_world_broadcast(world, &runs->count, sizeof runs->count);
}

lk_status lk_write_report(lk_world *world, const lk_resources *resources,
                          const lk_report_options *options)
{
    LK_TRY(LK_REQUIRE(world));
    LK_TRY(lk_world_agree(world, check_options(options)));
    lk_scoped_region region = {0};
    lk_page page = {0};
    lk_names runs = {0};
    bool is_root = lk_world_rank(world) == 0;
    LK_TRY(find_runs(world, &region, options->folders, &runs));
    report_state *all = lk_region_alloc(&region, runs.count, sizeof *all);
    for (int i = 0; all && i < runs.count; i++)
        all[i] = (report_state){world, resources, .run.directory = is_root ? runs.items[i] : NULL,
                                .changes = {NULL, "checkpoint=null", "train.early_stopping=null"}};
    lk_status status = lk_world_agree(world, !all      ? LK_NO_MEMORY
                                             : is_root ? lk_page_begin(&page, options->output)
                                                       : LK_OK);
    status = all && status == LK_OK ? add_runs(all, runs.count, &page) : status;
    return lk_world_agree(world, is_root ? lk_page_finish(&page, status) : status);
}

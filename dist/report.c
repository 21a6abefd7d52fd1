/* Gathers what a report shows of each run. Rank 0 reads and writes, and all ranks evaluate. */
#include "lockstep/report.h"

#include "dist/classifier.h"
#include "dist/summary.h"
#include "io/file.h"
#include "io/report/page.h"
#include "io/yaml.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* What a report takes on unasked, for each rank: a minute or two of a few cores, or of a GPU. */
#define MOST_CPU_FLOPS 1e13
#define MOST_GPU_FLOPS 1e16

enum {
    MOST_CLASSES = 1024,
    MOST_KEPT_SCORES = 1 << 22, /* beyond so many they are counted in bins, */
    BINS_OF_ALL_CLASSES = 1 << 19,
};

static const char missing[] = "The confusion matrix and ROC curves were not computed, because";
static const char remedy[] =
    "With `confusion` and `roc_curve` among a job's `metrics`, its log has them.";

typedef struct inquiry {
    lk_world *world;
    const lk_resources *resources;
    lk_region region;
    lk_run_account run;
    lk_path checkpoint;
    const char *changes[3]; /* to its job; the first gives the metrics, if it is to be evaluated */
} inquiry;

static lk_status keep_gap(inquiry *q, const char *gap)
{
    q->run.gap = gap;
    q->changes[0] = NULL;
    return gap ? LK_OK : LK_NO_MEMORY;
}

#define NOTE_GAP(q, ...) keep_gap(q, lk_region_format(&(q)->region, __VA_ARGS__))

static lk_status note_failure(inquiry *q)
{
    return NOTE_GAP(q, "%s the checkpoint cannot be evaluated: %s. %s", missing, lk_error_message(),
                    remedy);
}

static bool log_has_both(const lk_scores *scores)
{
    bool has_matrix = false, has_curves = false;
    for (int i = 0; i < scores->count; i++) {
        const lk_score *s = &scores->values[i];
        if (s->rank > 1)
            *(s->dims[s->rank - 1] == s->dims[s->rank - 2] ? &has_matrix : &has_curves) = true;
    }
    return has_matrix && has_curves;
}

/* The change that gives a job these metrics, each on the operands of `measure`. */
static lk_status set_metrics(inquiry *q, const lk_measure *measure, const char *list)
{
    static const char *const operands[] = {"input", "target", "mask", "sample_weight"};
    lk_region *region = &q->region;
    lk_tree *metrics = NULL;
    char *text = NULL;
    LK_TRY(list ? lk_yaml_parse(region, list, strlen(list), "report", false, &metrics)
                : LK_NO_MEMORY);
    LK_EACH_CHILD (metric, metrics)
        for (int i = 0; i < LK_COUNT(operands); i++) {
            const lk_tree *given = lk_tree_get(measure->options, operands[i]);
            lk_tree *value = given ? lk_tree_copy(region, given)
                                   : lk_tree_create(region, LK_TREE_NULL, "", metric);
            if (!value)
                return LK_NO_MEMORY;
            lk_tree_append(metric, operands[i], value);
        }
    LK_TRY(lk_yaml_write(region, metrics, &text));
    q->changes[0] = lk_region_format(region, "metrics=%s", text);
    return q->changes[0] ? LK_OK : LK_NO_MEMORY;
}

/* `ranks` is the metric roc_auc, as a model has laid it out. */
static lk_status choose_metrics(inquiry *q, const lk_measure *measure, const lk_measure *ranks)
{
    const lk_summary *s = q->run.summary;
    const char *device = q->resources ? q->resources->device : NULL;
    double examples = (double)s->validation_examples, flops = examples * s->total.flops;
    double most = device && strcmp(device, "cuda") == 0 ? MOST_GPU_FLOPS : MOST_CPU_FLOPS;
    if (ranks->columns > MOST_CLASSES)
        return NOTE_GAP(q,
                        "%s %" PRId64 " classes are more than the %d that a report evaluates. %s",
                        missing, ranks->columns, MOST_CLASSES, remedy);
    if (flops > most * lk_world_size(q->world))
        return NOTE_GAP(
            q, "%s evaluating takes %.0f TFLOP. Launch `lockstep report` on %.0f ranks%s. %s",
            missing, flops / 1e12, ceil(flops / most),
            most == MOST_GPU_FLOPS ? "" : ", or with `--device cuda`", remedy);
    bool keeps_all = examples * (double)ranks->record_size / 3 <= MOST_KEPT_SCORES;
    lk_text bins = keeps_all ? (lk_text){"null"}
                             : lk_real_text(floor(BINS_OF_ALL_CLASSES / (double)ranks->columns));
    return set_metrics(q, measure,
                       lk_region_format(&q->region,
                                        "[{type: confusion}, {type: roc_auc, thresholds: %s}, "
                                        "{type: roc_curve, thresholds: %s, points: %d}]",
                                        bins.text, bins.text, ranks->columns > 100 ? 41 : 101));
}

static lk_status plan_evaluation(inquiry *q, const lk_measure *measure)
{
    lk_summary *trial = NULL;
    if (q->run.summary->validation_examples == 0)
        return NOTE_GAP(q,
                        "%s the job has no validation set. `data.validation: 0.1` holds a tenth of "
                        "the examples out.",
                        missing);
    if (q->run.summary->checkpoint->best_step > 0)
        LK_TRY(lk_path_format(&q->checkpoint, "%s/best.h5", q->run.folder));
    LK_TRY(set_metrics(q, measure, "[{type: roc_auc}]"));
    if (lk_outline_checkpoint(q->checkpoint.text, (lk_names){q->changes, LK_COUNT(q->changes)},
                              &trial) != LK_OK)
        return note_failure(q);
    lk_status status = choose_metrics(q, measure, lk_summary_job(trial)->model->metrics);
    lk_summary_free(trial);
    return status;
}

static lk_status study_classifier(inquiry *q)
{
    const lk_job *job = lk_summary_job(q->run.summary);
    const lk_measure *measure = lk_find_classifier(job->model);
    q->run.classes = lk_job_class_names(&q->region, job);
    return !measure || log_has_both(&q->run.history.scores) ? LK_OK : plan_evaluation(q, measure);
}

/* Curves need only the log, so a checkpoint that is missing or damaged is no error. */
static lk_status read_run(inquiry *q)
{
    lk_run_account *run = &q->run;
    LK_TRY(lk_path_format(&q->checkpoint, "%s/latest.h5", run->folder));
    if (access(q->checkpoint.text, F_OK) != 0)
        LK_TRY(NOTE_GAP(q, "The folder has no checkpoint yet, so this is only what its log says."));
    else if (lk_outline_checkpoint(q->checkpoint.text, (lk_names){0}, &run->summary) != LK_OK)
        LK_TRY(NOTE_GAP(q, "This is only what the log says, because %s.", lk_error_message()));
    int64_t best_step = run->summary ? run->summary->checkpoint->best_step : 0;
    LK_TRY(lk_history_read(&q->region, run->folder, best_step, &run->history));
    return run->summary ? study_classifier(q) : LK_OK;
}

/* The scores belong to the trainer. */
static lk_status evaluate(inquiry *q, lk_trainer **t)
{
    lk_scores scores;
    lk_status status =
        lk_trainer_from_changed_checkpoint(q->world, q->resources, q->checkpoint.text,
                                           (lk_names){q->changes, LK_COUNT(q->changes)}, t);
    if (status == LK_OK) {
        lk_notify(*t, "evaluating %s, for its confusion matrix and ROC curves", q->checkpoint.text);
        status = lk_trainer_evaluate(*t, (lk_data){0}, &scores);
    }
    if (status != LK_OK)
        return lk_world_has_left(q->world) ? status : lk_world_agree(q->world, note_failure(q));
    q->run.evaluated = scores;
    q->run.evaluated_step = (*t)->progress.step;
    return LK_OK;
}

static lk_status add_run(inquiry *q, lk_page *page, lk_trainer **t)
{
    bool is_root = lk_world_rank(q->world) == 0;
    LK_TRY(lk_world_agree(q->world, is_root ? read_run(q) : LK_OK));
    bool evaluates = q->changes[0] != NULL;
    LK_TRY(lk_world_broadcast(q->world, &evaluates, sizeof evaluates));
    LK_TRY(evaluates ? evaluate(q, t) : LK_OK);
    if (!is_root)
        return LK_OK;
    const lk_listener *listener = q->resources ? &q->resources->listener : NULL;
    if (q->run.gap && listener && listener->notice) {
        lk_set_message("%s: %s", q->run.folder, q->run.gap);
        listener->notice(listener->context, lk_error_message());
    }
    lk_page_add(page, &q->run);
    return LK_OK;
}

static lk_status check_options(const lk_report_options *options)
{
    bool given = options && options->output && options->folders.items && options->folders.count > 0;
    for (int i = 0; given && i < options->folders.count; i++)
        given = options->folders.items[i];
    return given ? LK_OK : lk_fail(LK_INVALID, "a report needs the folders of runs, and an output");
}

lk_status lk_write_report(lk_world *world, const lk_resources *resources,
                          const lk_report_options *options)
{
    LK_TRY(LK_GIVEN(world));
    LK_TRY(lk_world_agree(world, check_options(options)));
    lk_page page = {0};
    bool is_root = lk_world_rank(world) == 0;
    lk_status status =
        lk_world_agree(world, is_root ? lk_page_begin(&page, options->output) : LK_OK);
    for (int i = 0; status == LK_OK && i < options->folders.count; i++) {
        inquiry q = {world, resources, .run.folder = options->folders.items[i],
                     .changes = {NULL, "checkpoint=null", "train.early_stopping=null"}};
        lk_trainer *t = NULL;
        status = add_run(&q, &page, &t);
        lk_trainer_free(t);
        lk_summary_free(q.run.summary);
        lk_region_free(&q.region);
    }
    return lk_world_agree(world, is_root ? lk_page_finish(&page, status) : status);
}

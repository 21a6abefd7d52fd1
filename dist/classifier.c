#include "dist/classifier.h"

#include "dist/summary.h"
#include "io/yaml.h"
#include "lockstep/report.h"

#include <string.h>

static bool classifies(const lk_measure *m)
{
    static const char *const types[] = {"cross_entropy",
                                        "binary_cross_entropy",
                                        "accuracy",
                                        "top_k_accuracy",
                                        "precision",
                                        "recall",
                                        "f1",
                                        "confusion",
                                        "roc_auc",
                                        "roc_curve"};
    bool does = false;
    for (int i = 0; i < LK_COUNT(types); i++)
        does |= lk_get_is(m->options, "type", types[i]);
    return does && m->target >= 0;
}

/* Of those whose target is not `passed_over`. */
static const lk_measure *find_first(const lk_model *model, lk_signal passed_over)
{
    for (int i = 0; i < model->loss_count + model->metric_count; i++) {
        const lk_measure *m =
            i < model->loss_count ? &model->losses[i] : &model->metrics[i - model->loss_count];
        if (classifies(m) && m->target != passed_over)
            return m;
    }
    return NULL;
}

const lk_measure *lk_find_classifier(const lk_model *model)
{
    return find_first(model, -1);
}

/* Or no checkpoint could be opened. */
static lk_status check_can_be_read(const char *job)
{
    lk_region region = {0};
    lk_tree *tree = NULL;
    lk_status status = lk_yaml_parse(&region, job, strlen(job),
                                     "the job, with the names of its classes", false, &tree);
    lk_region_free(&region);
    return status;
}

lk_status lk_job_note_classes(lk_trainer *t)
{
    lk_job *job = &t->job;
    lk_tree *stored = NULL; /* the job's own tree has gained defaults */
    for (int f = 0; f < job->field_count; f++) {
        lk_tree *classes = NULL;
        LK_TRY(lk_source_classes(&t->region, &t->train->data.sources[f], &classes));
        if (classes && !stored)
            LK_TRY(
                lk_yaml_parse(&t->region, job->text, strlen(job->text), "the job", false, &stored));
        lk_tree *splits[] = {lk_job_split(job, "train"),
                             lk_tree_get(lk_tree_get(stored, "data"), "train")};
        for (int i = 0; i < LK_COUNT(splits); i++)
            LK_TRY(lk_source_default_classes(&t->region,
                                             lk_tree_get(splits[i], job->fields[f].name), classes));
    }
    if (!stored)
        return LK_OK;
    LK_TRY(lk_yaml_write(&t->region, stored, &job->text));
    return check_can_be_read(job->text);
}

lk_status lk_job_impose_classes(lk_region *region, const lk_job *job, lk_tree *split)
{
    LK_EACH_CHILD (field, lk_job_split(job, "train"))
        LK_TRY(lk_source_default_classes(region, lk_tree_get(split, field->key),
                                         lk_tree_get(field, "classes")));
    return LK_OK;
}

/* The first name that both have, in different places. */
static const char *find_moved_class(const lk_tree *before, const lk_tree *now)
{
    const lk_tree *counterpart = before ? before->first : NULL;
    LK_EACH_CHILD (item, before ? now : NULL) {
        const char *moved = now->kind == LK_TREE_MAP
                                ? find_moved_class(lk_tree_get(before, item->key), item)
                                : NULL;
        if (moved)
            return moved;
        if (now->kind == LK_TREE_LIST &&
            !(counterpart && strcmp(counterpart->text, item->text) == 0))
            LK_EACH_CHILD (old, before)
                if (strcmp(old->text, item->text) == 0)
                    return item->text;
        counterpart = counterpart ? counterpart->next : NULL;
    }
    return NULL;
}

void lk_tell_moved_classes(const lk_trainer *t, const lk_job *before, const char *path)
{
    LK_EACH_CHILD (field, lk_job_split(&t->job, "train")) {
        const lk_tree *old = lk_tree_get(lk_job_split(before, "train"), field->key);
        const char *moved =
            find_moved_class(lk_tree_get(old, "classes"), lk_tree_get(field, "classes"));
        if (moved)
            lk_notify(t,
                      "field '%s' gives the class '%s' another number than %s did; to keep the "
                      "numbers, copy its `classes` from `lockstep summary` into the job",
                      field->key, moved, path);
    }
}

lk_names lk_signal_class_names(lk_region *region, const lk_job *job, lk_signal signal)
{
    if (signal < 0 || signal >= job->field_count)
        return (lk_names){0};
    const lk_tree *spec = lk_tree_get(lk_job_split(job, "train"), job->fields[signal].name),
                  *classes = lk_tree_get(spec, "classes");
    if (!classes || classes->kind != LK_TREE_LIST || lk_get_real(spec, "subtract") != 0)
        return (lk_names){0};
    const char **names = lk_region_alloc(region, classes->count, sizeof *names);
    int count = 0;
    for (const lk_tree *name = classes->first; names && name; name = name->next)
        names[count++] = name->text;
    return (lk_names){names, count};
}

lk_names lk_job_class_names(lk_region *region, const lk_job *job)
{
    const lk_measure *m = lk_find_classifier(job->model);
    return m && !find_first(job->model, m->target) ? lk_signal_class_names(region, job, m->target)
                                                   : (lk_names){0};
}

lk_names lk_trainer_class_names(lk_trainer *t)
{
    return t ? lk_job_class_names(&t->region, &t->job) : (lk_names){0};
}

lk_names lk_summary_class_names(const lk_summary *summary)
{
    const lk_job *job = summary ? lk_summary_job(summary) : NULL;
    return job ? lk_job_class_names(&job->model->region, job) : (lk_names){0};
}

#include "io/job/classifier.h"

static bool classifies(const lk_criterion *m)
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

/* Of those whose target is not `skipped`. */
static const lk_criterion *find_first(const lk_model *model, lk_output_id skipped)
{
    for (int i = 0; i < model->loss_count + model->metric_count; i++) {
        const lk_criterion *m =
            i < model->loss_count ? &model->losses[i] : &model->metrics[i - model->loss_count];
        if (classifies(m) && m->target != skipped)
            return m;
    }
    return NULL;
}

const lk_criterion *lk_find_classifier(const lk_model *model)
{
    return find_first(model, -1);
}

lk_names lk_output_class_names(lk_region *region, const lk_job *job, lk_output_id output)
{
    if (output < 0 || output >= job->field_count)
        return (lk_names){0};
    const lk_tree *spec = lk_tree_get(lk_job_split(job, "train"), job->fields[output].name),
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
    const lk_criterion *m = lk_find_classifier(job->model);
    return m && !find_first(job->model, m->target) ? lk_output_class_names(region, job, m->target)
                                                   : (lk_names){0};
}

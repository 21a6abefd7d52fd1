#include "dist/classifier.h"

#include "io/report/class_names.h"
#include "lockstep/report.h"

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

lk_names lk_job_class_names(lk_region *region, const lk_job *job)
{
    static const char *const splits[] = {"train", "validation"};
    const lk_measure *m = lk_find_classifier(job->model);
    lk_names names = {0};
    if (job->is_fed || !m || m->target >= job->field_count || find_first(job->model, m->target))
        return names;
    for (int i = 0; i < LK_COUNT(splits) && names.count == 0; i++) {
        lk_tree *spec = lk_tree_get(lk_job_split(job, splits[i]), job->fields[m->target].name);
        names = spec ? lk_read_class_names(region, spec) : names;
    }
    return names;
}

lk_names lk_trainer_class_names(lk_trainer *t)
{
    return t ? lk_job_class_names(&t->region, &t->job) : (lk_names){0};
}

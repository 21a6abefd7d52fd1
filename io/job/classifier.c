#include "io/job/classifier.h"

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

static bool have_other_classes(const lk_criterion *criteria, int count, lk_output_id target)
{
    LK_EACH (m, criteria, count)
        if (m->classifies && m->target >= 0 && m->target != target)
            return true;
    return false;
}

lk_names lk_job_class_names(lk_region *region, const lk_job *job)
{
    const lk_model *model = job->model;
    const lk_criterion *m = model->classifier;
    if (!m || have_other_classes(model->losses, model->loss_count, m->target) ||
        have_other_classes(model->metrics, model->metric_count, m->target))
        return (lk_names){0};
    return lk_output_class_names(region, job, m->target);
}

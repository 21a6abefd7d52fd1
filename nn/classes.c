/* Classes and indices, and how the data is held to their range. The host checks a plain field as it
 * reads it. What is masked or comes from a layer only a graph can check. */
#include "nn/layer.h"

static void note_use(lk_trace *t, lk_class_use use, bool plain)
{
    lk_model *m = t->model;
    if (plain) {
        m->class_rules =
            lk_region_grow(&m->region, m->class_rules, m->class_rule_count, sizeof(lk_class_rule));
        if (m->class_rules)
            m->class_rules[m->class_rule_count++] =
                (lk_class_rule){use.signal, use.classes, use.ignored};
    } else {
        m->class_checks = lk_region_grow(&m->region, m->class_checks, m->class_check_count,
                                         sizeof(lk_class_check));
        if (m->class_checks)
            m->class_checks[m->class_check_count++] =
                (lk_class_check){use.signal, use.classes, use.user};
    }
    if (plain ? !m->class_rules : !m->class_checks)
        t->g->status = LK_NO_MEMORY;
}

static lk_value largest_offenders(lk_trace *t, lk_class_use use, lk_value x)
{
    lk_graph *g = t->g;
    x = lk_cast(g, x, LK_F64);
    lk_value safe = lk_select(g, lk_finite(g, x), x, lk_like(g, x, 0));
    safe = lk_clamp(g, safe, 0, (double)use.classes - 1);
    lk_value nearest = lk_cast(g, lk_cast(g, safe, LK_I64), LK_F64);
    lk_value sound =
        lk_max(g, lk_equal(g, x, nearest), lk_equal(g, x, lk_like(g, x, (double)use.ignored)));
    lk_value offenders = lk_select(g, sound, lk_like(g, x, -INFINITY), x);
    lk_shape shape = LK_SHAPE(lk_model_copies(t->model, use.signal), t->rows, lk_example_size(x));
    return lk_largest(g, lk_reshape(g, offenders, shape), LK_AXIS(0) | LK_AXIS(2));
}

lk_value lk_as_classes(lk_trace *t, lk_class_use use, lk_value x, lk_value mask)
{
    lk_graph *g = t->g;
    bool plain = use.signal < t->model->field_count && !mask;
    if (!t->model->complete)
        note_use(t, use, plain);
    if (mask)
        x = lk_fill(g, lk_cast(g, x, lk_dtypes[x->dtype].lane), mask, 0);
    if (!plain && t->faults)
        t->faults[t->fault_count++] = largest_offenders(t, use, x);
    return lk_cast(g, x, LK_I64);
}

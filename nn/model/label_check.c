/* Classes and indices, and how the data is held to their range. The host checks a plain field as it
 * reads it. What is masked or comes from a layer only a graph can check. */
#include "nn/metrics/metric.h"

#include <inttypes.h>
#include <stdio.h>

lk_text lk_class_rule_text(const lk_class_rule *rule)
{
    lk_text out;
    if (rule->soft && rule->classes > 2)
        snprintf(out.text, sizeof out.text, "numbers from 0 up; a loss's `mask` leaves some out");
    else if (rule->soft)
        snprintf(out.text, sizeof out.text,
                 "1 for yes and %" PRId64 " for no, or fractions between; a source's `subtract` "
                 "shifts labels, and a loss's `mask` leaves some out",
                 rule->ignored);
    else
        snprintf(out.text, sizeof out.text, "whole numbers from 0 to %" PRId64, rule->classes - 1);
    return out;
}

static void note_use(lk_forward *t, lk_class_use use, bool plain)
{
    lk_model *m = t->model;
    lk_class_rule rule = {use.signal, use.classes, use.ignored, use.soft};
    if (plain) {
        m->class_rules =
            lk_region_grow(&m->region, m->class_rules, m->class_rule_count, sizeof(lk_class_rule));
        if (m->class_rules)
            m->class_rules[m->class_rule_count++] = rule;
    } else {
        m->class_checks = lk_region_grow(&m->region, m->class_checks, m->class_check_count,
                                         sizeof(lk_class_check));
        if (m->class_checks)
            m->class_checks[m->class_check_count++] = (lk_class_check){use.signal, rule, use.user};
    }
    if (plain ? !m->class_rules : !m->class_checks)
        t->g->status = LK_NO_MEMORY;
}

/* As lk_is_class, of f64. */
static lk_value is_class(lk_graph *g, lk_class_use use, lk_value x)
{
    double last = (double)use.classes - 1, ignored = (double)use.ignored;
    if (use.soft) {
        lk_value outside = lk_max(g, lk_less(g, x, lk_like(g, x, ignored - LK_LABEL_SLACK)),
                                  lk_less(g, lk_like(g, x, last + LK_LABEL_SLACK), x));
        return lk_sub(g, lk_like(g, x, 1), outside);
    }
    lk_value safe = lk_clamp(g, lk_fill(g, x, lk_finite(g, x), 0), 0, last);
    lk_value nearest = lk_cast(g, lk_cast(g, safe, LK_I64), LK_F64);
    return lk_max(g, lk_equal(g, x, nearest), lk_equal(g, x, lk_like(g, x, ignored)));
}

static lk_value largest_offenders(lk_forward *t, lk_class_use use, lk_value x)
{
    lk_graph *g = t->g;
    x = lk_cast(g, x, LK_F64);
    lk_value offenders = lk_select(g, is_class(g, use, x), lk_like(g, x, -INFINITY), x);
    offenders = lk_by_example(t, use.signal, offenders);
    return lk_reshape(g, lk_reduce_max(g, offenders, LK_AXIS(1) | LK_AXIS(2)),
                      LK_SHAPE(t->rows, 1));
}

lk_value lk_as_classes(lk_forward *t, lk_class_use use, lk_value x, lk_value mask)
{
    lk_graph *g = t->g;
    bool plain = use.signal < t->model->field_count && !mask;
    if (!t->model->complete)
        note_use(t, use, plain);
    if (mask)
        x = lk_fill(g, lk_cast(g, x, lk_dtypes[x->dtype].compute_type), mask, 0);
    if (!plain && t->faults)
        t->faults[t->fault_count++] = largest_offenders(t, use, x);
    return lk_cast(g, x, LK_I64);
}

static lk_value and_valid(lk_graph *g, lk_value valid, lk_value offenders)
{
    lk_value has_none = lk_equal(g, offenders, lk_like(g, offenders, -INFINITY));
    return valid ? lk_mul(g, valid, has_none) : has_none;
}

lk_value lk_valid_examples(lk_forward *t, const bool *needed)
{
    const lk_model *model = t->model;
    lk_value valid = NULL;
    LK_EACH (rule, model->class_rules, model->class_rule_count) {
        lk_class_use use = {.signal = rule->field,
                            .classes = rule->classes,
                            .ignored = rule->ignored,
                            .soft = rule->soft};
        if (needed[rule->field])
            valid = and_valid(t->g, valid, largest_offenders(t, use, t->signals[rule->field]));
    }
    for (int i = 0; i < t->fault_count; i++)
        if (needed[model->class_checks[i].signal])
            valid = and_valid(t->g, valid, t->faults[i]);
    return valid;
}

void lk_build_class_checks(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                           const lk_batch *batch, const bool *wanted, double *offenders)
{
    lk_forward t = {.g = g, .model = model, .memory = memory};
    t.faults = lk_graph_alloc(g, model->class_check_count, sizeof(lk_value));
    if (!lk_forward_run(&t, batch))
        return;
    for (int i = 0; i < model->loss_count; i++)
        lk_forward_loss(&t, &model->losses[i]);
    for (int i = 0; i < model->metric_count; i++)
        lk_forward_metric(&t, &model->metrics[i]);
    lk_value all = lk_input(g, offenders, LK_F64, LK_SHAPE(batch->rows, model->class_check_count));
    for (int i = 0; i < t.fault_count; i++)
        if (wanted[i])
            lk_assign(g, lk_slice(g, all, 1, i, 1), t.faults[i]);
}

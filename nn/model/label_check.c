#include "nn/model/label_check.h"

#include "nn/model/values.h"

#include <inttypes.h>

lk_text lk_class_rule_text(const lk_class_rule *rule)
{
    if (rule->of_u64)
        return lk_text_format("less than 2^63, as a formula's integers are signed");
    if (rule->soft && rule->classes > 2)
        return lk_text_format("numbers from 0 up; a loss's `mask` leaves some out");
    if (rule->soft)
        return lk_text_format(
            "1 for positive and %" PRId64 " for negative, or fractions between; "
            "a source's `subtract` shifts labels, and a loss's `mask` leaves some out",
            rule->ignored);
    return lk_text_format("whole numbers from 0 to %" PRId64 "%s", rule->classes - 1,
                          rule->of_indices ? ", or -1 for padding" : "");
}

static void append(lk_forward *f, lk_class_rule **rules, int *count, lk_class_rule rule)
{
    if (LK_APPEND(&f->draft->region, *rules, *count, rule) != LK_OK)
        f->g->status = LK_NO_MEMORY;
}

/* As lk_is_class, of f64. */
static lk_value is_class(lk_graph *g, lk_class_rule rule, lk_value x)
{
    double last = (double)rule.classes - 1, ignored = (double)rule.ignored;
    if (rule.soft) {
        lk_value outside = lk_max(g, lk_less(g, x, lk_like(g, x, ignored - LK_LABEL_SLACK)),
                                  lk_less(g, lk_like(g, x, last + LK_LABEL_SLACK), x));
        return lk_sub(g, lk_like(g, x, 1), outside);
    }
    lk_value safe = lk_clamp(g, lk_fill(g, x, lk_finite(g, x), 0), 0, last);
    lk_value nearest = lk_cast(g, lk_cast(g, safe, LK_I64), LK_F64);
    return lk_max(g, lk_equal(g, x, nearest), lk_equal(g, x, lk_like(g, x, ignored)));
}

static lk_value largest_invalid(lk_forward *f, lk_class_rule rule, lk_value x)
{
    lk_graph *g = f->g;
    x = lk_cast(g, x, LK_F64);
    lk_value invalid = lk_select(g, is_class(g, rule, x), lk_like(g, x, -INFINITY), x);
    invalid = lk_by_example(f, rule.output, invalid);
    return lk_reshape(g, lk_reduce_max(g, invalid, LK_AXIS(1) | LK_AXIS(2)), LK_SHAPE(f->rows, 1));
}

lk_value lk_as_classes(lk_forward *f, lk_class_rule rule, lk_value x, lk_value mask)
{
    lk_graph *g = f->g;
    bool plain = rule.output < f->model->field_count && !mask;
    if (f->draft && plain)
        append(f, &f->draft->class_rules, &f->draft->class_rule_count, rule);
    else if (f->draft)
        append(f, &f->draft->class_checks, &f->draft->class_check_count, rule);
    if (mask)
        x = lk_fill(g, lk_cast(g, x, lk_dtypes[x->dtype].compute_type), mask, 0);
    if (!plain && f->invalid_labels)
        f->invalid_labels[f->check_count++] = largest_invalid(f, rule, x);
    return lk_cast(g, x, LK_I64);
}

void lk_limit_to_i64(lk_forward *f, const char *user, lk_output_id id)
{
    if (f->draft && id < f->model->field_count)
        append(f, &f->draft->class_rules, &f->draft->class_rule_count,
               (lk_class_rule){user, id, INT64_MAX, .of_u64 = true});
}

static lk_value and_valid(lk_graph *g, lk_value valid, lk_value invalid)
{
    lk_value has_none = lk_equal(g, invalid, lk_like(g, invalid, -INFINITY));
    return valid ? lk_mul(g, valid, has_none) : has_none;
}

lk_value lk_valid_examples(lk_forward *f, const bool *needed)
{
    const lk_model *model = f->model;
    lk_value valid = NULL;
    LK_EACH (rule, model->class_rules, model->class_rule_count)
        if (needed[rule->output] && !rule->of_u64)
            valid = and_valid(f->g, valid, largest_invalid(f, *rule, f->outputs[rule->output]));
    for (int i = 0; i < f->check_count; i++)
        if (needed[model->class_checks[i].output])
            valid = and_valid(f->g, valid, f->invalid_labels[i]);
    return valid;
}

#include "dist/data/example_check.h"

#include "nn/model/label_check.h"

#include <inttypes.h>

const char *lk_describe_example(lk_region *region, const lk_loader *l, int field,
                                const lk_example_ref *example, int64_t index)
{
    if (l->kind != LK_LOADS_FROM_MEMORY)
        return lk_source_describe(region, &l->data.sources[field], example, index);
    const char *text = lk_region_format(region, "example %" PRId64, example->example);
    return text ? text : "an example";
}

static const char *remedy_for(const lk_loader *l, const lk_class_rule *rule, double label)
{
    if (label != (double)rule->classes || rule->soft || rule->of_indices)
        return "";
    if (l->kind == LK_LOADS_FROM_MEMORY ||
        lk_tree_get(l->data.sources[rule->output].spec, "classes"))
        return "; raise the model's `units`, `classes` or `vocabulary`";
    return "; raise the model's `units`, `classes` or `vocabulary`, or if they count from 1, add "
           "`subtract: 1`";
}

lk_status lk_check_labels(const lk_loader *l, const lk_class_rule *rule,
                          const lk_example_ref *example, const char *values, int64_t first)
{
    const lk_field *field = &l->format.fields[rule->output];
    if (!lk_class_rule_applies(rule, l->fields[rule->output].dtype))
        return LK_OK;
    for (int64_t i = first, size = lk_shape_size(&field->shape); i < size; i++) {
        double label = lk_read_element(values, l->fields[rule->output].dtype, i);
        if (lk_is_class(rule, label))
            continue;
        lk_scoped_region region = {0};
        return lk_fail(LK_INVALID, "%s holds the %s %s, but field '%s' must hold %s%s",
                       lk_describe_example(&region, l, rule->output, example, i),
                       lk_class_rule_noun(rule), lk_real_text(label).text, field->name,
                       lk_class_rule_text(rule).text, remedy_for(l, rule, label));
    }
    return LK_OK;
}

lk_status lk_check_finite(const lk_loader *l, const bool *fields, int64_t row, bool allows_nan)
{
    for (int f = 0; f < l->data.count; f++) {
        const lk_source *source = &l->data.sources[f];
        int64_t size = fields[f] && source->table ? lk_shape_size(&source->shape) : 0;
        for (int64_t i = 0; i < size; i++) {
            double value = lk_read_element(lk_loader_example(l, f, row), source->dtype, i);
            if (isfinite(value) || (allows_nan && isnan(value)))
                continue;
            lk_scoped_region region = {0};
            return lk_fail(LK_INVALID, "%s%s holds %s",
                           lk_describe_example(&region, l, f, &l->examples[row], i),
                           lk_source_describe_column(source, i).text,
                           isnan(value) ? "NaN" : "an infinity");
        }
    }
    return LK_OK;
}

/* Classes and indices, and how the data is held to their range. The host checks a plain field as
 * it reads it. Only a graph can check what is masked or comes from a layer. */
#ifndef LK_NN_MODEL_LABEL_CHECK_H
#define LK_NN_MODEL_LABEL_CHECK_H

#include "nn/model/forward.h"

#define LK_LABEL_SLACK 1e-6 /* by which rounding may have moved a soft label out of its range */

static inline bool lk_is_class(const lk_class_rule *rule, double value)
{
    if (rule->soft)
        return !(value < (double)rule->ignored - LK_LABEL_SLACK ||
                 value > (double)rule->classes - 1 + LK_LABEL_SLACK);
    return (value >= 0 && value < (double)rule->classes && value == floor(value)) ||
           value == (double)rule->ignored;
}

static inline bool lk_class_rule_applies(const lk_class_rule *rule, lk_dtype dtype)
{
    return !rule->of_u64 || dtype == LK_U64;
}

static inline const char *lk_class_rule_noun(const lk_class_rule *rule)
{
    return rule->of_u64 ? "number" : rule->of_indices ? "index" : "class";
}

/* Reads on from "must hold". */
lk_text lk_class_rule_text(const lk_class_rule *rule);

/* `x`, which is the output's value in any shape, as i64. The data must keep the rule wherever the
 * mask, which has x's leading axes, is not 0. */
lk_value lk_as_classes(lk_forward *f, lk_class_rule rule, lk_value x, lk_value mask);

/* If the output is a field, refuses u64 data in it that i64 cannot hold. */
void lk_limit_to_i64(lk_forward *f, const char *user, lk_output_id id);

/* After a forward pass with `invalid_labels`: [rows, 1], 1 where the classes of all `needed`
 * outputs are valid and otherwise 0. NULL if there are none. */
lk_value lk_valid_examples(lk_forward *f, const bool *needed);

#endif

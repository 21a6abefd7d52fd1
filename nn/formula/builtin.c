#include "nn/formula/builtin.h"

#include "nn/layers/families.h"

#include <string.h>

const lk_builtin_family lk_builtin_families[] = {
    {"Operators", lk_operator_builtins},
    {"Element-wise", lk_elementwise_builtins},
    {"Along axes", lk_reduction_builtins},
    {"Products", lk_product_builtins},
    {"Shapes", lk_shape_builtins},
    {"Indices", lk_index_builtins},
    {"Constants and random draws", lk_constant_builtins},
    {"Derivatives and masks", lk_derivative_builtins},
    {0},
};

static bool find_row(const char *name, lk_builtin *found, lk_suggestion *suggestion)
{
    for (const lk_builtin_family *family = lk_builtin_families; family->rows; family++)
        for (const lk_builtin *row = family->rows; row->name; row++) {
            if (strcmp(row->name, name) == 0) {
                *found = *row;
                return true;
            }
            if (suggestion)
                lk_suggestion_offer(suggestion, row->name);
        }
    return false;
}

/* An activation that has options, or an axis, needs a row of its own. */
static bool find_activation(const char *name, lk_builtin *found, lk_suggestion *suggestion)
{
    for (const lk_layer_type *type = lk_activation_layers; type->kind.name; type++) {
        if (type->formula && strcmp(type->kind.name, name) == 0) {
            *found = (lk_builtin){type->kind.name,
                                  "x",
                                  type->math,
                                  lk_apply_elementwise,
                                  .unary = type->formula,
                                  .at_least = LK_KIND_REAL,
                                  .recomputed = type->recomputed};
            return true;
        }
        if (suggestion)
            lk_suggestion_offer_term(suggestion, type->kind.name);
    }
    return false;
}

/* Suggestions are slow, so only a second search makes them. */
bool lk_find_builtin(const char *name, lk_builtin *found, lk_suggestion *suggestion)
{
    return find_row(name, found, NULL) || find_activation(name, found, NULL) ||
           find_row(name, found, suggestion) || find_activation(name, found, suggestion);
}

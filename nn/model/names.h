/* The names of fields and layers, and how one layer refers to another. */
#ifndef LK_NN_MODEL_NAMES_H
#define LK_NN_MODEL_NAMES_H

#include "nn/model/model.h"

enum { LK_MAX_LAYERS = 20000 };
enum { LK_NO_LAYER = -1, LK_REPEATED = -2 };

typedef struct lk_name {
    const char *name;
    lk_output_id output;
    int layer; /* that holds its parameters, if it names a plain layer */
    uint64_t hash;
} lk_name;

typedef struct lk_name_scope {
    const char *prefix;       /* of the names inside a block */
    const char *shared_block; /* whose parameters this block shares, or NULL */
    const char *copy;         /* ".1" under `repeat`, and otherwise "" */
} lk_name_scope;

lk_status lk_name_add(lk_model *model, lk_name name, const lk_tree *node);
lk_status lk_name_resolve(const lk_model *model, const char *prefix, const char *name,
                          lk_output_id *id);

/* The two halves of that, for a caller that has other names too. */
bool lk_name_find(const lk_model *model, const char *prefix, const char *name, lk_output_id *id);
void lk_name_offer_all(const lk_model *model, const char *prefix, lk_suggestion *suggestion);

/* Finds what `share`, `of` or `like` names: a layer's source, or the block that another shares.
 * A block is passed as a layer without a type. */
lk_status lk_name_source(const lk_model *model, lk_name_scope names, lk_layer *layer,
                         const char **shared_block);

/* Checks a layer's `parameter_names` and `frozen_parameters`, as far as its type is not needed. */
lk_status lk_check_parameter_names(lk_model *model, const lk_layer *layer, bool is_block);

/* NULL names the last layer, and so does `output` unless a field has that name. */
lk_status lk_model_find_output(const lk_model *model, const char *name, lk_output_id *id);

#endif

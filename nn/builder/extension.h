/* Layers and losses that the calling program has registered. */
#ifndef LK_NN_BUILDER_EXTENSION_H
#define LK_NN_BUILDER_EXTENSION_H

#include "nn/model/layer.h"

typedef enum lk_target_kind {
    LK_ANY_TARGET,
    LK_NO_TARGET,
    LK_QUANTITIES,
    LK_COUNTS, /* quantities from 0 up */
    LK_LABELS, /* from 0 to 1 */
    LK_SIGNS   /* from -1 to 1 */
} lk_target_kind;

/* A row of the table in nn/loss/loss.c. */
typedef struct lk_loss_type {
    lk_registry_entry kind;
    /* Either a score for each output or row, or all of it. */
    lk_value (*score)(lk_comparison *c, lk_value y, lk_value target);
    lk_ratio (*build)(lk_comparison *c, lk_value y);
    bool per_row; /* it is divided by the real rows, and not by the real outputs */
    bool logits;
    bool registered;
    lk_target_kind target;
    const char *help;
} lk_loss_type;

/* Each gives NULL if there is none of that name. */
const lk_layer_type *lk_registered_layer(const char *name, lk_suggestion *guess);
const lk_registry_entry *lk_registered_loss(const char *name, lk_suggestion *guess);

/* nn/model/independence.c. The first refuses a model in which a registered layer or loss lets an
 * example's result depend on the rest of the batch, and so on the ranks. During its traces the
 * second must be called after each of those, with the nodes from `first` on that it has built. */
lk_status lk_model_check_independence(lk_model *model);
void lk_probe_extension(lk_forward *t, int first, const lk_value *inputs, int count,
                        lk_value result);

#endif

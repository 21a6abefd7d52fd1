/* What a loss is: a function that scores the outputs, and a row in the table of losses. */
#ifndef LK_NN_LOSS_LOSS_H
#define LK_NN_LOSS_LOSS_H

#include "nn/loss/comparison.h"
#include "nn/model/layer.h"

/* A loss is the total of its scores over the total of its counts, both over the global batch.
 * Their first axis is the batch's. */
typedef struct lk_ratio {
    lk_value scores, counts;
    double count_per_example; /* if shapes alone give it; otherwise 0, and there are `counts` */
} lk_ratio;

enum { LK_IGNORE_INDEX = -100 }; /* the default, as in PyTorch */

typedef enum lk_target_kind {
    LK_ANY_TARGET,
    LK_NO_TARGET,
    LK_QUANTITIES,
    LK_COUNTS, /* quantities from 0 up */
    LK_LABELS, /* from 0 to 1 */
    LK_SIGNS   /* from -1 to 1 */
} lk_target_kind;

/* What the metrics, predictions and reports take its input for. */
typedef enum lk_class_kind {
    LK_NO_CLASSES,
    LK_ONE_OF_MANY,   /* a row predicts one class */
    LK_BINARY,        /* each output is a binary prediction */
    LK_RANKED_LABELS, /* as LK_BINARY for metrics, but it learns no threshold to predict by */
} lk_class_kind;

typedef struct lk_loss_type {
    lk_registry_entry kind;
    lk_value (*score)(lk_comparison *c, lk_value y, lk_value target); /* of each output or row */
    lk_ratio (*build)(lk_comparison *c,
                      lk_value y); /* instead of `score`, if it counts by itself */
    bool per_row;                  /* it is divided by the real rows, and not by the real outputs */
    bool per_example;              /* or by the real examples */
    bool registered;
    lk_encoding input;
    lk_target_kind target;
    lk_class_kind classes;
    const char *help, *math, *shapes; /* `shapes` is NULL if the target has the input's */
} lk_loss_type;

/* The built-in losses, and the keys that any loss takes. Both end with a row of zeros. */
extern const lk_loss_type lk_loss_types[];
extern const lk_option lk_loss_options[];

static inline const lk_loss_type *lk_loss_type_of(const lk_criterion *loss)
{
    return loss->type;
}

static inline bool lk_loss_is_regression(const lk_criterion *loss)
{
    lk_target_kind target = lk_loss_type_of(loss)->target;
    return target == LK_QUANTITIES || target == LK_COUNTS;
}

lk_ratio lk_forward_loss(lk_forward *f, const lk_criterion *loss);

/* The sum of all scores of all losses. It depends on whatever the training loss depends on. */
lk_value lk_forward_all_losses(lk_forward *f);

#endif

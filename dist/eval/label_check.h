/* Checks the labels that a loader cannot judge, because they are masked or come from a layer. */
#ifndef LK_DIST_EVAL_LABEL_CHECK_H
#define LK_DIST_EVAL_LABEL_CHECK_H

#include "dist/eval/pass.h"

typedef struct lk_label_check {
    lk_pass pass; /* its column has each example's worst label, if there is anything to check */
    bool *wanted; /* for each of the model's checks */
    int64_t host_rows; /* that the column has room for, with a loader from memory */
} lk_label_check;

/* Chooses the checks of the layers whose inputs are `needed` and, with `criteria`, those of the
 * losses and metrics. End its pass even on failure. */
lk_status lk_label_check_open(lk_label_check *check, const lk_train_state *state, lk_loader *loader,
                              const bool *needed, bool criteria);

/* Checks the batch that a loader from memory holds. */
lk_status lk_label_check_batch(lk_label_check *check);

/* Collective. Opens such a check, and runs it over all of the loader's files. */
lk_status lk_check_all_labels(const lk_train_state *state, lk_loader *loader, const bool *needed,
                              bool criteria);

#endif

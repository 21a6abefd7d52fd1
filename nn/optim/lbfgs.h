/* L-BFGS: its options, and the part of an iteration that the host computes.
 *
 * The history holds pairs of a step s and the change y that it made in the gradient g. Pair number
 * k lies in slot k % history_size, as the rows 2 * slot and 2 * slot + 1. The next direction is a
 * sum of those rows and g, whose coefficients follow from dot products alone. So an iteration makes
 * two passes over the history, and does not wait for the device between its rows. */
#ifndef LK_NN_OPTIM_LBFGS_H
#define LK_NN_OPTIM_LBFGS_H

#include "nn/model/model.h"

/* Why it has converged. */
enum { LK_NOT_CONVERGED, LK_SMALL_GRADIENT, LK_SMALL_CHANGE, LK_NO_LOWER_LOSS };

typedef struct lk_lbfgs_progress {
    int64_t iterations, pairs; /* since the history was last empty */
    int64_t converged;
} lk_lbfgs_progress;

static inline int64_t lk_lbfgs_stored_pairs(const lk_model *model, const lk_lbfgs_progress *at)
{
    return lk_imin(at->pairs, model->history_size);
}

extern const lk_option lk_lbfgs_options[];

/* Refuses what the job asks for and L-BFGS cannot do, and sets the model's history_size. */
lk_status lk_lbfgs_configure(lk_model *model, const lk_tree *job);

/* Refuses a training set that is more than one batch. */
lk_status lk_lbfgs_check_batch(const lk_model *model, int64_t examples);

/* The dot products within the history, by slots. */
typedef struct lk_lbfgs_products {
    int64_t size;    /* of the history */
    double *sy, *yy; /* [size, size]; s[i] . y[j] is known only if i is not newer than j */
} lk_lbfgs_products;

/* Takes the product of each row with the y in `slot`. Pairs must come in the order of their age. */
void lk_lbfgs_note_products(lk_lbfgs_products *products, int64_t slot, const double *with_y);

/* The two-loop recursion. From each row's product with g, it finds a coefficient for each row, and
 * one more for g. */
void lk_lbfgs_coefficients(const lk_lbfgs_products *products, int64_t pairs, const double *with_g,
                           double *coefficients);

#endif

/* The passes over vectors that an iteration of L-BFGS makes. Every rank makes them whole, in shapes
 * that do not depend on the ranks, and sums in f64. */
#ifndef LK_NN_TRAIN_LBFGS_GRAPHS_H
#define LK_NN_TRAIN_LBFGS_GRAPHS_H

#include "nn/train/buffers.h"

typedef enum lk_lbfgs_pass {
    LK_LBFGS_MULTIPLY, /* each row of the history by the gradient, and by LK_LBFGS_Y */
    LK_LBFGS_COMBINE,  /* those into the direction; it also keeps the point and its gradient */
    LK_LBFGS_MOVE,     /* the parameters, by `step` along the direction from that point */
    LK_LBFGS_MEASURE,  /* the loss and the gradient that were last computed */
    LK_LBFGS_PAIR,     /* turns LK_LBFGS_S and LK_LBFGS_Y into the step and the gradient's change */
    LK_LBFGS_PASSES
} lk_lbfgs_pass;

/* What the passes and the host tell each other. */
typedef struct lk_lbfgs_numbers {
    double step;
    double loss, slope, gradient_max, gradient_sum, direction_max; /* maxima and sum are of sizes */

    /* The rows' products with the gradient, those with LK_LBFGS_Y, and then their coefficients and
     * the gradient's. */
    double by_row[];
} lk_lbfgs_numbers;

static inline int64_t lk_lbfgs_number_bytes(const lk_model *model)
{
    return (int64_t)(sizeof(lk_lbfgs_numbers) + (6 * model->history_size + 1) * sizeof(double));
}

/* A row of the history. The working vectors follow the last row. */
static inline char *lk_lbfgs_row(const lk_buffer_layout *layout, void *history, int64_t row)
{
    return (char *)history + lk_layout_bytes(layout, row * layout->trained_size);
}

void lk_build_lbfgs_pass(lk_graph *g, const lk_buffer_layout *layout,
                         const lk_train_buffers *buffers, lk_lbfgs_pass pass);

/* Whether the same parameters and examples give the same loss in every step. */
lk_status lk_loss_is_repeatable(const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                                bool *is_repeatable);

#endif

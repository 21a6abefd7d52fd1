/* The graphs of a run. Each function adds nodes to `g`, which keeps any error. */
#ifndef LK_NN_TRAIN_GRAPHS_H
#define LK_NN_TRAIN_GRAPHS_H

#include "nn/train/buffers.h"

/* Gives what the rank has of each parameter its initial value. */
void lk_build_init(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers);

/* Zeroes the moments, and the history of L-BFGS. */
void lk_build_optimizer_reset(lk_graph *g, const lk_buffer_layout *layout,
                              const lk_train_buffers *buffers);

/* Where a micro-batch stands among those of its rank. */
enum {
    LK_ACCUMULATE_GRADIENTS = 1, /* it is not the first, so it adds to what is there */
    LK_EXCHANGE_GRADIENTS = 2,   /* it is the last, and sums over the ranks */
};

/* Finds the divisors of the losses. Returns false if shapes alone give them all. */
bool lk_build_counts(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                     const lk_batch *batch, int flags);

/* Forward and backward, after the counts. */
void lk_build_gradients(lk_graph *g, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers, const lk_batch *batch, int flags);

/* Updates the rank's shard if the summed gradients are finite, and all-gathers the shards. Under
 * L-BFGS it only checks them, and updates the running statistics. */
void lk_build_update(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers);

/* Runs when the update is complete. */
void lk_build_constraints(lk_graph *g, const lk_buffer_layout *layout,
                          const lk_train_buffers *buffers);

/* Runs after the constraints, and moves the average of train.ema. */
void lk_build_average(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers);

/* The outputs whose NaN would spoil a loss, as an array's initializer. -1 stands for none. */
#define LK_NAN_OPERANDS(loss)                                                           \
    {                                                                                   \
        (loss)->input, (loss)->ignores_nan ? -1 : (loss)->target, (loss)->sample_weight \
    }

/* `nonfinite` has a number for each output and then for each parameter's gradient. The graph turns
 * those into NaN whose values are not all finite. */
void lk_build_nonfinite_check(lk_graph *g, const lk_buffer_layout *layout,
                              const lk_train_buffers *buffers, const lk_batch *batch,
                              double *nonfinite);

/* Where that check found the first such value, as a clause that starts with a comma, or "". */
lk_text lk_model_first_nonfinite(const lk_model *model, const double *nonfinite,
                                 bool loss_is_finite);

/* Gives the outputs' values in evaluation, for the caller to assign: zero at masked steps, and with
 * the copies of a stack along a new first axis of each example.
 *
 * `needed` is NULL, unless the graph runs without the host's checks. All values of an example are
 * then NaN if an output that it flags holds something else where it must hold a class. */
void lk_build_outputs(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                      const lk_batch *batch, const bool *needed, const lk_output_id *ids, int count,
                      lk_value *values);

/* Fills the wanted columns of `invalid` [rows, class checks] with each example's largest invalid
 * value, or -infinity. */
void lk_build_class_checks(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers, const lk_batch *batch,
                           const bool *wanted, double *invalid);

/* A forward pass, and then lk_accumulate_scores. */
void lk_build_scores(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                     const lk_batch *batch, double *records, double *losses);

/* The same for one example, whose layers have been run already. `operands` has a tensor for each
 * output, and those that the losses and metrics read have data. */
void lk_build_scores_of(lk_graph *g, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers, const lk_tensor *operands, double *loss);

/* Accumulates the moments of the input of the `standardize` whose mean is parameter `index`. */
void lk_build_moments(lk_graph *g, const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                      const lk_batch *batch, int index);

/* Sets that mean, and the standard deviation, from the accumulators of the whole training set. */
void lk_build_dataset_stats(lk_graph *g, const lk_buffer_layout *layout,
                            const lk_train_buffers *buffers, int index);

#endif

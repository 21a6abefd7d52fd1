/* Reduce-scatters the gradients of sharded parameters, one flat parameter at a time, while the
 * backward pass goes on. A rank keeps only its slices. */
#ifndef LK_NN_TRAIN_GRADIENT_SCATTER_H
#define LK_NN_TRAIN_GRADIENT_SCATTER_H

#include "nn/train/buffers.h"

/* The backward pass. With `accumulates` it adds to the gradients that are there. */
void lk_scatter_gradients(lk_forward *f, const lk_buffer_layout *layout,
                          const lk_train_buffers *buffers, lk_value loss, bool accumulates);

#endif

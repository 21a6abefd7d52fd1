/* The loss of a step and its backward pass, for the graphs of nn/train. */
#ifndef LK_NN_TRAIN_GRADIENTS_H
#define LK_NN_TRAIN_GRADIENTS_H

#include "nn/train/gatherer.h"

/* The batch's part of the weighted sum of the losses. Unless `terms` is NULL, it gets that of the
 * first LK_LOGGED_TERMS losses, without their weights. */
lk_value lk_training_loss(lk_forward *f, const lk_train_buffers *buffers, lk_value *terms);

/* `sink` gets the gradient of each trained parameter, times the loss scale under f16. `done` is
 * optional, and only for sharded parameters. */
void lk_backward_pass(lk_forward *f, const lk_train_buffers *buffers, lk_value loss,
                      lk_gradient_sink *sink, lk_layers_done *done, void *context);

#endif

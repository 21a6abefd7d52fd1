/* All-gathers sharded parameters just before their layers need them, in both passes.
 *
 * The layers are cut into stages, each of which needs the same flat parameters throughout. While a
 * stage runs, those of the next are gathered:
 *
 *     compute    | forward 0 | forward 1 | forward 2 | backward 2 | backward 1 | backward 0 |
 *     gather   0 | 1         | 2         |           | 1          | 0          |
 *
 * The stages follow from the model alone, so all ranks run the same collectives whatever their
 * rows. A parameter is a placeholder that is bound to its latest copy, which the plan keeps for as
 * long as anything reads it. So the rest of the graph is as it would be without sharding. */
#ifndef LK_NN_TRAIN_GATHERER_H
#define LK_NN_TRAIN_GATHERER_H

#include "nn/train/buffers.h"

/* To a forward pass that has yet to run. */
void lk_gatherer_attach(lk_forward *f, const lk_buffer_layout *layout,
                        const lk_train_buffers *buffers);

/* The backward pass is done with all layers from `first` on, and all exchanges that an earlier call
 * has begun are complete. */
typedef void lk_layers_done(void *context, const lk_layer *first);

/* Around lk_backward. `done` may be NULL. */
void lk_gatherer_begin_backward(lk_forward *f, lk_layers_done *done, void *context);
void lk_gatherer_end_backward(lk_forward *f);

/* Begins to gather a flat parameter from the ranks' slices in `buffer`. */
lk_value lk_gather_flat(lk_graph *g, const lk_buffer_layout *layout, void *buffer,
                        const lk_flat_parameter *flat);

/* A parameter's elements, in an array that is laid out as its flat parameter is. */
lk_value lk_part_of_flat(lk_graph *g, const lk_buffer_layout *layout, lk_value whole,
                         const lk_parameter *p);

#endif

/* Flattens a job's layers: blocks, repeats and activations become plain layers with full names. */
#ifndef LK_NN_BUILDER_EXPAND_H
#define LK_NN_BUILDER_EXPAND_H

#include "nn/model/model.h"

extern const lk_option lk_layer_options[]; /* that any layer takes */
extern const lk_option lk_block_options[]; /* of a block's definition */

/* Fills in the model's layers, entries and names. */
lk_status lk_model_expand(lk_model *model, const lk_tree *job);

/* Appends one, with a copy of its inputs. */
lk_status lk_model_add_layer(lk_model *model, lk_layer layer, lk_output_id *output);

#endif

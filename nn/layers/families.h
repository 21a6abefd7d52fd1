/* The tables of the built-in layers. Each ends with a row of zeros. */
#ifndef LK_NN_LAYERS_FAMILIES_H
#define LK_NN_LAYERS_FAMILIES_H

#include "nn/model/layer.h"

/* The part of a row that all element-wise layers have. */
#define LK_BY_ELEMENT(function, text) \
    .build = (function), .features = LK_ELEMENT_WISE, .math = (text)

extern const lk_layer_type lk_activation_layers[], lk_linear_layers[], lk_window_layers[],
    lk_norm_layers[], lk_shape_layers[], lk_combining_layers[], lk_random_layers[],
    lk_embedding_layers[], lk_sequence_layers[], lk_recurrent_layers[], lk_attention_layers[],
    lk_spectral_layers[], lk_rollout_layers[];

/* The layers that a loss with `standardize` adds. */
extern const lk_layer_type lk_standardize_target, lk_unstandardize_prediction;

typedef struct lk_layer_family {
    const char *title;
    const lk_layer_type *types;
} lk_layer_family;

extern const lk_layer_family lk_layer_families[];

#endif

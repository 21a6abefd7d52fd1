#include "nn/layers/families.h"

const lk_layer_family lk_layer_families[] = {
    {"Linear layers", lk_linear_layers},
    {"Activations", lk_activation_layers},
    {"Convolutions and pools", lk_window_layers},
    {"Spectral convolutions", lk_spectral_layers},
    {"Norms", lk_norm_layers},
    {"Embeddings", lk_embedding_layers},
    {"Sequences", lk_sequence_layers},
    {"Recurrent layers", lk_recurrent_layers},
    {"Attention", lk_attention_layers},
    {"Rollouts", lk_rollout_layers},
    {"Shapes", lk_shape_layers},
    {"Several inputs", lk_combining_layers},
    {"Random layers", lk_random_layers},
    {0},
};

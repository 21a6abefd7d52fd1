/* What the attention layers share with the recurrent ones. */
#ifndef LK_NN_LAYERS_ATTENTION_H
#define LK_NN_LAYERS_ATTENTION_H

#include "nn/model/layer.h"

/* Fails the graph unless each input is [time, features]. */
bool lk_layer_takes_sequences(lk_call *c);

/* Attention as the layer's options describe it, projections included. `mask` is the keys'. */
lk_value lk_layer_attend(lk_call *c, lk_value q, lk_value k, lk_value v, lk_value mask);

/* clang-format off */
#define LK_ATTENTION_OPTIONS                                                                      \
    {"heads", LK_INTEGER, .fallback = "1", .min = 1, .help = "the equal parts of the width that " \
                                                             "attend on their own"},              \
    {"project", LK_FLAG, .fallback = "true", .help = "whether queries, keys, values and the "     \
                                                     "result each pass through a dense layer"},   \
    {LK_BIAS_OPTION}
/* clang-format on */

#endif

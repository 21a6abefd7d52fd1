/* What a layer is: a function that builds its forward pass, and a row in its family's table. */
#ifndef LK_NN_LAYER_H
#define LK_NN_LAYER_H

#include "nn/trace.h"

/* One use of a layer. Its inputs are batches in the model's type; the first is also passed as `x`.
 */
typedef struct lk_call {
    lk_graph *g;
    lk_trace *trace;
    lk_layer *layer;
    const lk_tree *options;
    const lk_value *inputs;
    int input_count;
    bool training; /* false in a frozen layer too */
} lk_call;

enum { LK_MANY_INPUTS = -1 }; /* two or more */

typedef struct lk_layer_type {
    lk_kind kind;
    lk_value (*build)(lk_call *c, lk_value x);
    lk_value (*formula)(lk_graph *g,
                        lk_value x); /* instead of `build`, if the graph is all it needs */
    int inputs;                      /* 0 means one */
    int axes; /* that an example has at least; if it lacks just one, it gets one channel */
} lk_layer_type;

/* The families, in nn/layers/. Each table ends with a row of zeros. */
extern const lk_layer_type lk_activation_layers[], lk_linear_layers[], lk_window_layers[],
    lk_norm_layers[], lk_shape_layers[], lk_combining_layers[], lk_random_layers[];

lk_value lk_layer_parameter(lk_call *c, const char *key, lk_shape shape, lk_start start);

/* With PyTorch's start for dense and convolutional layers. The bias is NULL under `bias: false`. */
lk_value lk_layer_weight(lk_call *c, lk_shape shape, int64_t fan_in, int64_t fan_out);
lk_value lk_layer_bias(lk_call *c, int64_t width, int64_t fan_in);

/* A moving average. Once a step it moves by the layer's `momentum` towards the weighted mean of
 * what was observed on all ranks. */
lk_value lk_layer_statistic(lk_call *c, const char *key, int64_t width, double start);
void lk_layer_observe(lk_call *c, const char *key, lk_value value, int64_t weight);

/* Uniform numbers in x's shape that follow from seed, step, layer and each example's place. */
lk_value lk_layer_uniform(lk_call *c, lk_value x);

/* Reads the option `key` as an axis of an example, and returns it as an axis of the batch `x`. */
int lk_layer_axis(lk_call *c, const char *key, lk_value x);

static inline lk_text lk_example_text(lk_value x)
{
    return lk_shape_text(lk_shape_example(&x->shape));
}

static inline int64_t lk_example_size(lk_value x)
{
    lk_shape example = lk_shape_example(&x->shape);
    return lk_shape_size(&example);
}

#define LK_BIAS_OPTION                                                        \
    {                                                                         \
        "bias", LK_FLAG, .fallback = "true", .help = "whether it adds a bias" \
    }

#endif

/* What a layer is: a function that builds its forward pass, and a row in its family's table. */
#ifndef LK_NN_MODEL_LAYER_H
#define LK_NN_MODEL_LAYER_H

#include "nn/model/forward.h"

#include <string.h>

/* One use of a layer. Its inputs are batches in the model's type; the first is also passed as `x`.
 * Each is zero where its own mask is. What the output holds at masked steps does not matter, and no
 * gradient comes back there. */
typedef struct lk_call {
    lk_graph *g;
    lk_forward *trace;
    lk_layer *layer;
    const lk_tree *options;
    const lk_value *inputs, *masks;
    int input_count;
    bool training; /* false in a frozen layer too */

    /* The output's, for the layer to change. */
    lk_value mask;  /* at first the joint mask of the inputs, or NULL if their lengths differ */
    int64_t copies; /* rows for each example; at first the inputs' */

    lk_value *parameters; /* as the layer got them */
} lk_call;

enum { LK_MANY_INPUTS = -1 }; /* two or more */

typedef struct lk_layer_type {
    lk_registry_entry kind;
    lk_value (*build)(lk_call *c, lk_value x);
    lk_formula *formula;                      /* instead of `build`, if the graph is all it needs */
    lk_value (*move)(lk_call *c, lk_value x); /* repeats its flip or crop on another value */
    bool recomputed;     /* the formula has many steps, which are not worth storing */
    int inputs;          /* 0 means one */
    int optional_inputs; /* that may follow those */
    int axes;         /* that an example has at least; if it lacks just one, it gets one channel */
    bool exact;       /* an input that the model's type would round comes as i64 or f64 */
    bool keeps_units; /* its values are its inputs', or means of them */
    bool rearranges;  /* an axis of its output need not be that axis of its input */
    bool registered;  /* it may differentiate by its inputs */
    bool random;      /* in training */
    const char *help;
} lk_layer_type;

/* The families, in nn/layers/. Each table ends with a row of zeros. */
extern const lk_layer_type lk_activation_layers[], lk_linear_layers[], lk_window_layers[],
    lk_norm_layers[], lk_shape_layers[], lk_combining_layers[], lk_random_layers[],
    lk_embedding_layers[], lk_sequence_layers[], lk_recurrent_layers[], lk_attention_layers[];

typedef struct lk_layer_family {
    const char *title;
    const lk_layer_type *types;
} lk_layer_family;

/* nn/model/expand.c: all of those, the keys that any layer takes, and the keys of a block's
 * definition.
 */
extern const lk_layer_family lk_layer_families[];
extern const lk_option lk_layer_options[], lk_block_options[];
const lk_layer_type *lk_find_layer_type(const char *name, lk_suggestion *guess);

/* The key, such as "q_proj.weight", is copied. Asking again gives the same value. */
lk_value lk_layer_parameter(lk_call *c, const char *key, lk_shape shape, lk_init start);

/* Once it has asked for all: fails if `share` names one that it has no use for. */
void lk_layer_check_sharing(lk_call *c);

/* Whether a loss or a metric depends on it. */
bool lk_layer_is_used(const lk_call *c);

/* With PyTorch's start for dense and convolutional layers. The bias is NULL under `bias: false`. */
lk_value lk_layer_weight(lk_call *c, lk_shape shape, int64_t fan_in, int64_t fan_out);
lk_value lk_layer_bias(lk_call *c, int64_t width, int64_t fan_in);

/* A moving average. Once a step it moves by the layer's `momentum` towards the weighted mean of
 * what was observed on all ranks. */
lk_value lk_layer_statistic(lk_call *c, const char *key, int64_t width, double start);
void lk_layer_observe(lk_call *c, const char *key, lk_value value, lk_value weight);

/* What is measured on the training set before the first step, in f64. */
lk_value lk_layer_measurement(lk_call *c, const char *key, int64_t width, double start);

/* nn/model/noise.c. Random numbers in the shape of a batch, which follow from seed, step, layer and
 * each example's place. The layer is the leader: the one that `like` leads to, or else itself. */
const lk_layer *lk_layer_leader(const lk_call *c);
lk_value lk_layer_uniform(lk_call *c, lk_shape shape);
lk_value lk_layer_normal(lk_call *c, lk_shape shape);
lk_value lk_add_weight_noise(lk_call *c, const lk_parameter *p, lk_value weight);

/* nn/model/augmentation.c: those of its output. */
lk_moves lk_layer_moves(const lk_call *c);

/* The mask of the sequence `x`, or ones if it is NULL. */
lk_value lk_mask_or_ones(lk_call *c, lk_value mask, lk_value x);

/* Reads the option `key` as an axis of an example, and returns it as an axis of the batch `x`. */
int lk_layer_axis(lk_call *c, const char *key, lk_value x);

/* `layer` may be NULL. */
static inline bool lk_layer_is(const lk_layer *layer, const char *type)
{
    return layer && strcmp(layer->type->kind.name, type) == 0;
}

/* The sigmoid or softmax that makes the signal's values probabilities, or NULL. */
static inline const lk_layer *lk_model_probabilities(const lk_model *model, lk_output_id signal)
{
    const lk_layer *layer = lk_model_layer(model, signal);
    while (layer && layer->type->keeps_units)
        layer = lk_model_layer(model, layer->inputs[0]);
    return lk_layer_is(layer, "sigmoid") || lk_layer_is(layer, "softmax") ? layer : NULL;
}

/* For an exact layer that needs floating point. */
static inline lk_value lk_exact_real(lk_graph *g, lk_value x)
{
    return lk_is_real(x->dtype) ? x : lk_cast(g, x, LK_F64);
}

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

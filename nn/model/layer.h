/* What a layer is: a function that builds its forward pass, and a row in its family's table. */
#ifndef LK_NN_MODEL_LAYER_H
#define LK_NN_MODEL_LAYER_H

#include "nn/model/forward.h"
#include "nn/model/values.h"

/* One use of a layer. Its inputs are batches in the model's type; the first is also passed as `x`.
 * Each is zero where its own mask is. What the output holds at masked steps does not matter, and no
 * gradient comes back there. */
typedef struct lk_call {
    lk_graph *g;
    lk_forward *forward;
    const lk_layer *layer;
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

/* What a layer does with the features of the last axis. It decides how PyTorch's weights are
 * permuted: see nn/model/feature_order.h. */
typedef enum lk_feature_map {
    LK_ANY_MAP,      /* nothing is known, so its features must have one order on both sides */
    LK_ELEMENT_WISE, /* permuting its inputs' features and its parameters only permutes the output
                      */
    LK_CONCATENATION,
    LK_FLATTENING,
    LK_RESHAPING,
    LK_FULLY_CONNECTED,
    LK_RECURRENT,
    LK_SLIDING_WINDOW, /* PyTorch has its channels first */
    LK_AXIS_BOUND,     /* as LK_ANY_MAP, and PyTorch has its output's axes in the same order */
} lk_feature_map;

/* Whether values stand for others, which a link function gives. */
typedef enum lk_encoding { LK_PLAIN_VALUES, LK_LOGITS, LK_LOG_RATES } lk_encoding;

typedef enum lk_use {
    LK_PASSED_ON = 1, /* to the output, as it is */
    LK_LOOKED_UP = 2, /* as an index, or in a test for equality */
    LK_COMPUTED_WITH = 4,
} lk_use;

/* What a layer does with each column of an input's last axis. */
typedef struct lk_input_uses {
    const uint8_t *columns;
    int64_t count;
} lk_input_uses;

/* All that other code knows of a layer is in its row. */
typedef struct lk_layer_type {
    lk_registry_entry kind;
    lk_value (*build)(lk_call *c, lk_value x);
    lk_formula *formula;                      /* instead of `build`, if the graph is all it needs */
    lk_value (*move)(lk_call *c, lk_value x); /* repeats its flip or crop on another value */
    bool recomputed;                /* the formula has many steps, which are not worth storing */
    bool registered;                /* it may differentiate by its inputs */
    bool random;                    /* in training */
    bool always_draws;              /* random numbers, in evaluation too */
    bool recurrent;                 /* it gives a state for each step */
    bool rolls_out, is_block_input; /* the end and the start of a rollout's layers */

    /* Its inputs */
    int inputs;          /* 0 means one */
    int optional_inputs; /* that may follow those */
    int axes;   /* that an example has at least; if it lacks just one, it gets one channel */
    bool exact; /* an input that the model's type would round comes as i64 or f64 */
    const bool *differentiated; /* optional; for each input, whether it differentiates by that */
    bool takes_indices;
    bool stacks; /* its inputs may be stacks of different sizes */
    bool masks;  /* its second input gives only the mask */

    /* Where its values go */
    lk_feature_map features;
    const lk_input_uses *uses; /* a formula's, for each input */
    bool is_identity;          /* on its first input */
    bool slices;               /* along its `axis`, from `start` to `stop` */
    bool rearranges;           /* an axis of its output need not be that axis of its input */
    bool permutes;             /* it even puts axes at other places, whatever their sizes suggest */
    bool pads;                 /* its move shifts zeros in */

    /* What its values mean */
    bool keeps_units;       /* they are its inputs', or means of them */
    bool clips;             /* they are its input's, within bounds */
    bool changes_units;     /* by a fixed function that can be inverted */
    const char *inverse_of; /* the type that it undoes */
    lk_encoding decodes;    /* it is the inverse link of such values */
    bool competing;         /* the probabilities of a row add up to 1 */

    /* For the reference. `shapes` is NULL if the output has the input's. */
    const char *help, *math, *shapes;
} lk_layer_type;

/* The key, such as "q_proj.weight", is copied. Asking again gives the same value. */
lk_value lk_layer_parameter(lk_call *c, const char *key, lk_parameter_kind kind, lk_shape shape,
                            lk_init init);

/* Leaves a parameter that the layer has asked for out of the model's state_dict. */
void lk_layer_make_transient(lk_call *c, const char *key);

/* The name or the list of names that `parameter_names` gives a key, or NULL. */
static inline const lk_tree *lk_layer_parameter_names(const lk_layer *layer, const char *key)
{
    return lk_tree_get(lk_tree_get(layer->options, "parameter_names"), key);
}

/* The layer, for the first pass to complete. */
static inline lk_layer *lk_layer_draft(const lk_call *c)
{
    return c->forward->draft->layers + (c->layer - c->forward->model->layers);
}

/* Once it has asked for all: fails if `share` or another key names one that it lacks. */
void lk_layer_check_sharing(lk_call *c);

/* Whether a loss or a metric depends on it. */
bool lk_layer_is_used(const lk_call *c);

/* With PyTorch's init for dense and convolutional layers. The bias is NULL under `bias: false`. */
lk_value lk_layer_weight(lk_call *c, lk_shape shape, int64_t fan_in, int64_t fan_out);
lk_value lk_layer_bias(lk_call *c, int64_t width, int64_t fan_in);

/* A moving average. Once a step it moves by the layer's `momentum` towards the weighted mean of
 * what was observed in the global batch. */
lk_value lk_layer_statistic(lk_call *c, const char *key, int64_t width, double start);
void lk_layer_observe(lk_call *c, const char *key, lk_value value, lk_value weight);

/* Each channel's mean and standard deviation in the training set, in f64. */
void lk_layer_dataset_stats(lk_call *c, int64_t width, lk_value *mean, lk_value *std);

/* The mask of the sequence `x`, or ones if it is NULL. */
lk_value lk_mask_or_ones(lk_call *c, lk_value mask, lk_value x);

/* Reads the option `key` as an axis of an example, and returns it as an axis of the batch `x`. */
int lk_layer_axis(lk_call *c, const char *key, lk_value x);

/* A `start` or `stop` as in a Python slice of `length`. */
int64_t lk_slice_bound(const lk_tree *options, const char *key, int64_t length, int64_t otherwise);

/* The sigmoid or softmax that makes the output's values probabilities, or NULL. */
static inline const lk_layer *lk_model_probabilities(const lk_model *model, lk_output_id id)
{
    const lk_layer *layer = lk_model_layer(model, id);
    while (layer && layer->type->keeps_units)
        layer = lk_model_layer(model, layer->inputs[0]);
    return layer && layer->type->decodes == LK_LOGITS ? layer : NULL;
}

/* The output whose values `id` holds, before the layers that only move, select or mask those. It
 * looks no further back than to one that the optional `stops` flags. */
static inline lk_output_id lk_model_origin(const lk_model *model, lk_output_id id,
                                           const bool *stops)
{
    const lk_layer *layer = lk_model_layer(model, id);
    while (layer && layer->type->exact && layer->type->keeps_units && !layer->type->random &&
           (layer->input_count == 1 || layer->type->masks) && !(stops && stops[id]))
        layer = lk_model_layer(model, id = layer->inputs[0]);
    return id;
}

#define LK_BIAS_OPTION "bias", LK_FLAG, .fallback = "true", .help = "whether it adds a bias"

#endif

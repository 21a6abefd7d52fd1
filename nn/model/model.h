/* A model: a job's layers, losses, metrics and optimizer, checked against the shapes of its data.
 * It holds no values, knows no device or rank, and does not change once it is made. */
#ifndef LK_NN_MODEL_MODEL_H
#define LK_NN_MODEL_MODEL_H

#include "core/config/options.h"
#include "core/graph/ops.h"

typedef struct lk_field {
    const char *name;
    lk_shape shape;  /* of one example */
    bool is_wide;    /* its training data has a type that f32 cannot hold */
    bool is_integer; /* its training data is */
    bool is_implied; /* it serves a hold-out or a mask, so no layer need read it */
    int lengths;     /* if it is padded: the field, never the first, with each example's length */

    int64_t classes;        /* its numbers are classes below this; 0 if not all of them are */
    bool has_class_columns; /* several of its columns have classes of their own */
} lk_field;

/* Every field and every layer has one output. Fields are numbered first, then layers. */
typedef int lk_output_id;

/* What the first pass finds out about a rollout: see nn/layers/rollout.h. */
typedef struct lk_rollout {
    int first_check; /* of its block's class checks */
    bool is_unrolled, is_unrolled_in_training;
} lk_rollout;

typedef struct lk_layer {
    const char *name;
    const struct lk_layer_type *type;
    lk_tree *options; /* with defaults, and with what it inherits from blocks */
    bool inherits_init;
    lk_output_id *inputs;
    int input_count;
    int *parameters;   /* their indices in the model */
    const char **keys; /* what it calls each */
    int parameter_count;
    int64_t copies;     /* rows of its output for each example: 1, but for `stack` */
    lk_axes moved_axes; /* along which it flips or shifts its input in training */
    lk_rollout rollout; /* that it is the state of */

    /* How many layers from this one on are recomputed as one: by the job's `recompute`, and if
     * every entry of its `layers` had that. */
    int recomputed, top_level_span;

    int source;             /* the earlier layer that `share`, `of` or `like` names */
    const char *shared_key; /* the one parameter that it takes from there; "" is all, NULL none */
} lk_layer;

/* An entry of a list of layers, as the job wrote it. A block or a `repeat` makes many layers. */
typedef struct lk_layer_entry {
    const char *name;
    const lk_tree *options;
    bool is_block;
    int own_keys;               /* the options that follow these are inherited from a block */
    int first, count;           /* of the layers that it became */
    lk_output_id default_input; /* -1 if it names an input, or is in a block */
} lk_layer_entry;

/* How a parameter gets its values. */
typedef enum lk_role {
    LK_TRAINED,
    LK_FIXED,        /* frozen, or no loss depends on it */
    LK_STATISTIC,    /* a moving average of what the layer sees */
    LK_DATASET_STAT, /* computed on the training set, before the first step */
} lk_role;

/* What a parameter is to its layer. `init`, `constraint` and `weight_noise` act on weights. */
typedef enum lk_parameter_kind {
    LK_OTHER_PARAMETER,
    LK_WEIGHT,
    LK_STATE_WEIGHT, /* multiplies a recurrent state, and not the layer's input */
    LK_BIAS,
    LK_DATASET_MEAN, /* the next parameter is its LK_DATASET_STD */
    LK_DATASET_STD,
} lk_parameter_kind;

/* How a parameter starts unless its layer has an `init`: normal if it has a deviation, and
 * otherwise constant + uniform(-bound, bound). */
typedef struct lk_init {
    double constant, bound, deviation;
    int64_t fan_in, fan_out; /* of a weight of two or more axes */
    const lk_tree *own;      /* optional: an `init` for this parameter alone */
} lk_init;

typedef struct lk_parameter {
    const char *name, *key; /* "conv1.weight" and "weight" */
    const lk_layer *layer;  /* the first that uses it */
    lk_parameter_kind kind;
    lk_role role;
    lk_shape shape;
    lk_dtype dtype; /* the model's, but f64 for a statistic of the dataset */
    lk_init init;
    bool is_transient; /* `persistent: false`: no state_dict has it */
} lk_parameter;

/* A loss or a metric. */
typedef struct lk_criterion {
    const char *name;
    const char *log_key; /* a metric's name, or loss/NAME */
    const void *type;    /* an lk_loss_type or an lk_metric_type */
    lk_tree *options;
    lk_output_id input, target;                      /* the target is -1 if it is a number */
    lk_output_id mask, sample_weight;                /* -1 if there is none */
    bool names_input, names_target, names_threshold; /* a metric's own, and no defaults */
    bool ignores_nan; /* it leaves out the positions where its target is NaN */
    bool classifies;  /* it compares predicted classes; an autoencoder's cross-entropy does not */

    /* What evaluation keeps for it: sums in the accumulators, and a record of each example. */
    int64_t accumulator_offset, accumulator_size, record_offset, record_size;
    int64_t columns;  /* outputs or classes */
    bool independent; /* each column is a binary prediction of its own */
} lk_criterion;

/* An output must hold whole numbers from 0 to classes - 1, or `ignored`. */
typedef struct lk_class_rule {
    const char *user; /* the layer, loss or metric that reads it */
    lk_output_id output;
    int64_t classes, ignored;
    bool soft;       /* it may hold all that lies between those too, and NaN */
    bool of_indices; /* they are no classes, and `ignored` is padding */
    bool of_u64;     /* data of any other type is exempt */
} lk_class_rule;

enum { LK_MAX_MOMENTS = 3 };

typedef struct lk_model {
    lk_region region;
    lk_dtype dtype;    /* of parameters and of arithmetic: f32 or f64 */
    lk_dtype autocast; /* of matmuls: f16 or bf16 under mixed precision, and otherwise f32 */
    uint64_t seed;
    int64_t micro_batch_size; /* 0 if there are none */
    bool bitwise;
    bool recomputes_all;   /* only for a moment, to see how much memory that would take */
    bool always_draws;     /* a layer does so in evaluation too */
    bool lint;             /* it refuses what is ambiguous or has no effect */
    bool names_parameters; /* a layer has `parameter_names` */
    const lk_tree *train;
    const lk_tree *init; /* optional: the path of a file of parameters */

    /* NULL, unless the model is a copy for examples of other shapes. Then it runs only the layers
     * that are flagged here, by their outputs. */
    const bool *resized_for;
    bool is_changed; /* see nn/builder/change.h */

    const lk_field *fields;
    lk_layer *layers;
    lk_layer_entry *entries;
    struct lk_name *names;
    lk_parameter *parameters;
    lk_criterion *losses, *metrics;
    lk_class_rule *class_rules;  /* of unmasked fields, which the host checks */
    lk_class_rule *class_checks; /* the others, which only a graph can check */
    int field_count, layer_count, name_count, parameter_count, loss_count, metric_count;
    int entry_count, class_rule_count, class_check_count;
    int layer_check_count;       /* the class checks of layers come first */
    const lk_layer *vector_norm; /* a batch_norm in training that gets one value from an example */

    /* Of the losses and then the metrics that classify. Either may be NULL. */
    const lk_criterion *classifier;        /* the first whose target is not a number */
    const lk_criterion *output_classifier; /* the first loss whose input leads to the last layer */

    const struct lk_optimizer_type *optimizer;
    const struct lk_schedule_type *schedule;
    const char *moments[LK_MAX_MOMENTS]; /* what the optimizer keeps for each trained parameter */
    int moment_count;
    int64_t history_size; /* of L-BFGS; 0 for any other optimizer */
    double ema;           /* the decay of the parameters' moving average; 0 if there is none */

    int64_t accumulator_size, record_size; /* of an evaluation, in doubles */
    int64_t accumulator_capacity;          /* enough for the statistics of the dataset too */
} lk_model;

/* Some examples on the device: one tensor for each field, of which only data and dtype are read.
 * One whose shape is LK_ONE_FOR_ALL has a single row, which all examples share. */
#define LK_ONE_FOR_ALL LK_SHAPE(1)

typedef struct lk_batch {
    int64_t rows;
    const lk_tensor *fields; /* may be NULL in a graph that never runs */
} lk_batch;

static inline int lk_model_output_count(const lk_model *model)
{
    return model->field_count + model->layer_count;
}

static inline lk_output_id lk_model_output_of(const lk_model *model, const lk_layer *layer)
{
    return model->field_count + (int)(layer - model->layers);
}

/* NULL for a field, and for -1. */
static inline const lk_layer *lk_model_layer(const lk_model *model, lk_output_id id)
{
    return id < model->field_count ? NULL : &model->layers[id - model->field_count];
}

static inline const char *lk_model_output_name(const lk_model *model, lk_output_id id)
{
    const lk_layer *layer = lk_model_layer(model, id);
    return layer ? layer->name : model->fields[id].name;
}

static inline int64_t lk_model_copies(const lk_model *model, lk_output_id id)
{
    const lk_layer *layer = lk_model_layer(model, id);
    return layer ? layer->copies : 1;
}

/* The losses that have a score of their own, beside their total. */
static inline int lk_model_loss_terms(const lk_model *model)
{
    return model->loss_count > 1 ? model->loss_count : 0;
}

static inline bool lk_model_runs(const lk_model *model, const lk_layer *layer)
{
    return !model->resized_for || model->resized_for[lk_model_output_of(model, layer)];
}

/* How many layers from this one on are recomputed as one; 0 if none. */
static inline int lk_model_recomputed_layers(const lk_model *model, const lk_layer *layer)
{
    return model->recomputes_all ? layer->top_level_span : layer->recomputed;
}

static inline bool lk_is_weight(const lk_parameter *p)
{
    return p->kind == LK_WEIGHT || p->kind == LK_STATE_WEIGHT;
}

/* Flags the outputs that some losses or metrics read. `needed` has a flag for each output. */
void lk_mark_operands(const lk_criterion *criteria, int count, bool *needed);

/* The same for all losses and metrics. */
void lk_model_mark_criterion_inputs(const lk_model *model, bool *needed);

/* Flags the outputs that masks, and the counts of losses, are made from. */
void lk_model_mark_mask_sources(const lk_model *model, bool *needed);

/* Flags the outputs that any flagged output depends on. */
void lk_model_needs(const lk_model *model, bool *needed);

/* Flags the outputs that give `id` its values, and not just its mask. */
void lk_model_mark_origins(const lk_model *model, lk_output_id id, bool *origins);

#endif

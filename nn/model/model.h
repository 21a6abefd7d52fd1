/* A model: a job's layers, losses, metrics and optimizer, checked against the shapes of its data.
 * It holds no numbers. It says how they are laid out, and builds the graphs that work on them. */
#ifndef LK_NN_MODEL_MODEL_H
#define LK_NN_MODEL_MODEL_H

#include "core/config/options.h"
#include "core/graph/ops.h"
#include "lockstep/score.h"

typedef struct lk_field {
    const char *name;
    lk_shape shape; /* of one example */
    bool is_wide;   /* its training data has a type that f32 cannot hold */
} lk_field;

/* Every field and every layer gives one signal. Fields are numbered first, then layers. */
typedef int lk_output_id;

typedef struct lk_layer {
    const char *name;
    const struct lk_layer_type *type;
    lk_tree *options; /* with defaults, and with what it inherits from blocks */
    bool inherits_init;
    lk_output_id *inputs;
    int input_count;
    int *parameters; /* their places in the model */
    int parameter_count;
    int64_t copies;     /* rows of its output for each example: 1, but for `stack` */
    lk_axes moved_axes; /* along which it flips or shifts its input in training */

    int source;             /* the earlier layer that `share`, `of` or `like` names */
    const char *shared_key; /* the one parameter that it takes from there; "" is all, NULL none */
} lk_layer;

/* An entry of a list of layers, as the job wrote it. A block or a `repeat` makes many layers. */
typedef struct lk_layer_entry {
    const char *name;
    const lk_tree *options;
    bool is_block;
    int own_keys;     /* the options that follow these are inherited from a block */
    int first, count; /* of the layers that it became */
    lk_output_id
        default_input; /* that it reads because it names none; otherwise, or in a block, -1 */
} lk_layer_entry;

typedef enum lk_role {
    LK_TRAINED,
    LK_FIXED,        /* frozen, or no loss depends on it */
    LK_STATISTIC,    /* a moving average of what the layer sees */
    LK_DATASET_STAT, /* on the training set, before the first step */
} lk_role;

/* How a parameter starts unless its layer has an `init`: normal if it has a deviation, and
 * otherwise constant + uniform(-bound, bound). */
typedef struct lk_init {
    double constant, bound, deviation;
    int64_t fan_in, fan_out; /* of a weight of two or more axes */
} lk_init;

typedef struct lk_parameter {
    const char *name, *key; /* "conv1.weight" and "weight" */
    const lk_layer *layer;
    lk_shape shape;
    lk_dtype dtype; /* the model's, but f64 if it is measured */
    lk_role role;
    lk_init start;
    int64_t offset;     /* among the parameters and, if it is trained, among the sums */
    int64_t sum_offset; /* of a statistic's weighted sum, which the sum of the weights follows */
} lk_parameter;

/* A loss or a metric. */
typedef struct lk_criterion {
    const char *name;
    const void *type;
    lk_tree *options;
    lk_output_id input, target;                      /* the target is -1 if it is a number */
    lk_output_id mask, sample_weight;                /* -1 if there is none */
    bool names_input, names_target, names_threshold; /* a metric's own, and no defaults */

    /* What evaluation keeps for it: sums in the tally, and numbers in each example's record. */
    int64_t tally_offset, tally_size, record_offset, record_size;
    int64_t columns;  /* outputs or classes */
    bool independent; /* each output is a decision of its own */
} lk_criterion;

/* A field must hold whole numbers from 0 to classes - 1, or `ignored`. */
typedef struct lk_class_rule {
    int field;
    int64_t classes, ignored;
    bool soft; /* it may hold all that lies between those too, and NaN */
} lk_class_rule;

#define LK_LABEL_SLACK 1e-6 /* by which rounding may have moved a soft label out of its range */

static inline bool lk_is_class(const lk_class_rule *rule, double value)
{
    if (rule->soft)
        return !(value < (double)rule->ignored - LK_LABEL_SLACK ||
                 value > (double)rule->classes - 1 + LK_LABEL_SLACK);
    return (value >= 0 && value < (double)rule->classes && value == floor(value)) ||
           value == (double)rule->ignored;
}

/* Reads on from "must hold". */
lk_text lk_class_rule_text(const lk_class_rule *rule);

/* The same of values that the host cannot judge, as they are masked or come from a layer. */
typedef struct lk_class_check {
    lk_output_id signal;
    lk_class_rule rule;
    const char *user; /* the layer, loss or metric that reads them */
} lk_class_check;

enum { LK_NO_LAYER = -1, LK_REPEATED = -2 };

typedef struct lk_name {
    const char *name;
    lk_output_id signal;
    int layer; /* that holds its parameters, if it names a plain layer */
    uint64_t hash;
} lk_name;

enum {
    LK_MAX_MOMENTS = 3,
    LK_BLOCK = 64, /* elements; parameters and slices start and end on whole blocks */
};

/* Gradients are exchanged in buckets of one size, and each rank sums one slice of each. It updates
 * and keeps the moments of its shard: that slice of each bucket, or else everything. */
typedef struct lk_division {
    int rank, ranks;
    bool sharded;
    int64_t buckets, bucket_size;
    int64_t shard_start, shard_size; /* within a bucket */
} lk_division;

typedef struct lk_model {
    lk_region region;
    lk_dtype dtype;    /* of parameters and of arithmetic: f32 or f64 */
    lk_dtype autocast; /* of products: f16 or bf16 under mixed precision, and otherwise f32 */
    uint64_t seed;
    int64_t micro_batch_size; /* 0 if there are none */
    bool bitwise;
    bool lint; /* it refuses what is ambiguous or has no effect */
    const lk_tree *train;

    const lk_field *fields;
    lk_layer *layers;
    lk_layer_entry *entries;
    lk_name *names;
    lk_parameter *parameters;
    lk_criterion *losses, *metrics;
    lk_class_rule *class_rules;
    lk_class_check *class_checks;
    int field_count, layer_count, name_count, parameter_count, loss_count, metric_count;
    int entry_count, class_rule_count, class_check_count;
    int layer_check_count;       /* the class checks of layers come first */
    const lk_layer *vector_norm; /* a batch_norm in training that gets one value from an example */

    const struct lk_optimizer_type *optimizer;
    const struct lk_schedule_type *schedule;
    const char *moments[LK_MAX_MOMENTS]; /* what the optimizer keeps for each trained parameter */
    int moment_count;

    /* In elements. Trained parameters come first, in the order of their layers, and zeros fill
     * up their last bucket. */
    int64_t trained_size, parameters_size, sums_size;
    lk_division division;
    int64_t tally_size, record_size; /* of evaluation, in doubles */
    int64_t tally_room;              /* the size of the largest tally */
    bool complete;                   /* parameters and moments have all been met */
} lk_model;

/* What a rank can ask of all others, at no cost, along with its gradients. */
enum { LK_ASK_FAIL, LK_ASK_SAVE, LK_ASK_STOP, LK_ASK_COUNT };

/* What changes from one run of a graph to the next. */
typedef struct lk_step_inputs {
    int64_t step;
    int64_t first;     /* the place in the global batch of the first example at hand */
    double examples;   /* in the global batch */
    double rate;       /* the learning rate */
    double loss_scale; /* gradients are so much too large until the update, to stay within f16 */
    double asks[LK_ASK_COUNT];
} lk_step_inputs;

typedef struct lk_outcome {
    double loss;
    double finite; /* 0 if the loss or a gradient was not, and nothing was updated */
    double asks[LK_ASK_COUNT];
} lk_outcome;

/* The small values that graphs and the host share. */
typedef struct lk_step_scalars {
    lk_step_inputs clock;
    lk_outcome outcome;
    double updates; /* made so far; steps that were skipped do not count */
    /* Set by a step that was not finite or that a rank failed in. Until the host clears it, steps
     * change nothing, so the host can launch the next before it has seen the last one's outcome. */
    double halted;
    double sink; /* takes what a graph must compute, though it may have no use for it */
} lk_step_scalars;

/* Addresses on the device. */
typedef struct lk_train_buffers {
    void *parameters;
    void *sums; /* all that a step adds up over ranks: gradients, statistics, the loss and asks */
    void *moments[LK_MAX_MOMENTS];
    lk_step_scalars *registers;
    double *counts;  /* each loss's divisor, and then lk_model_count_rows rows of their terms */
    double *tally;   /* what a pass over a split adds up */
    double *preview; /* the tally of its first batch, whose means keep sums of squares small */
} lk_train_buffers;

/* Some examples on the device: one tensor for each field, of which only data and dtype are read. */
typedef struct lk_batch {
    int64_t rows;
    const lk_tensor *fields;
} lk_batch;

/* `job` has checked top-level and `train` keys, and must outlive the model, as must `fields`. */
lk_status lk_model_create(lk_tree *job, const lk_field *fields, int field_count, lk_model **model);
void lk_model_free(lk_model *model);

/* nn/model/lint.c: fails if the model cannot train on batches of at most so many examples. */
lk_status lk_model_lint_batch(const lk_model *model, int64_t examples);

/* Lays the model out anew, before it has memory. Of `wanted`, it reads the first three members, and
 * takes bucket_size as a hint. */
void lk_model_divide(lk_model *model, lk_division wanted);

static inline int64_t lk_model_bucketed_size(const lk_model *model)
{
    return model->division.buckets * model->division.bucket_size;
}

/* A row for each micro-batch if they must be added in a fixed order, and otherwise one. */
int64_t lk_model_count_rows(const lk_model *model);

/* NULL names the last layer, and so does `output` unless a field has that name. */
lk_status lk_model_find_output(const lk_model *model, const char *name, lk_output_id *signal);

/* NULL for a field, and for -1. */
static inline const lk_layer *lk_model_layer(const lk_model *model, lk_output_id signal)
{
    return signal < model->field_count ? NULL : &model->layers[signal - model->field_count];
}

static inline const char *lk_model_output_name(const lk_model *model, lk_output_id signal)
{
    const lk_layer *layer = lk_model_layer(model, signal);
    return layer ? layer->name : model->fields[signal].name;
}

static inline int64_t lk_model_copies(const lk_model *model, lk_output_id signal)
{
    return signal < model->field_count ? 1 : model->layers[signal - model->field_count].copies;
}

/* `needed` has a flag for each signal. The first sets those that losses and metrics read, and the
 * second those that any flagged signal depends on. */
void lk_model_mark_criterion_inputs(const lk_model *model, bool *needed);
void lk_model_needs(const lk_model *model, bool *needed);

/* Flags the signals that give `signal` its values, and not just its mask. */
void lk_model_mark_origins(const lk_model *model, lk_output_id signal, bool *origins);

/* The graphs of a run, in nn/train/graphs.c unless noted. */

/* Where a micro-batch stands among those of its rank. */
enum {
    LK_ACCUMULATE_SUMS = 1, /* it is not the first, so it adds to what is there */
    LK_EXCHANGE_SUMS = 2,   /* it is the last, and sums over the ranks */
};

void lk_build_init(lk_graph *g, const lk_model *model,
                   const lk_train_buffers *memory); /* nn/model/init.c */

/* Builds nothing and returns false if shapes alone give every count. */
bool lk_build_counts(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                     const lk_batch *batch, int standing);
void lk_build_gradients(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                        const lk_batch *batch, int standing);

/* nn/train/update.c. The second follows when the first is complete, and has brought the shards
 * together.
 */
void lk_build_update(lk_graph *g, lk_model *model, const lk_train_buffers *memory);
void lk_build_constraints(lk_graph *g, lk_model *model, const lk_train_buffers *memory);

/* Gives the signals' values in evaluation, for the caller to assign: zero at masked steps, and with
 * the copies of a stack along a new first axis of each example. */
void lk_build_outputs(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                      const lk_batch *batch, const lk_output_id *signals, int count,
                      lk_value *values);

/* The same for a graph that runs without the host's checks. All values of an example are NaN if a
 * signal that is `needed` holds something else where it must hold a class. */
void lk_build_checked_outputs(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                              const lk_batch *batch, const bool *needed,
                              const lk_output_id *signals, int count, lk_value *values);

/* nn/train/nonfinite.c. `flaws` has a number for each signal and then for each parameter's
 * gradient, which the graph turns into NaN if that is not finite. The second describes the first,
 * after a comma. */
void lk_build_nonfinite_check(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                              const lk_batch *batch, double *flaws);
lk_text lk_model_first_nonfinite(const lk_model *model, const double *flaws, bool loss_is_finite);

/* nn/loss/label_check.c: fills the wanted columns of [rows, class checks] with each example's
 * largest offender, or -infinity. */
void lk_build_class_checks(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                           const lk_batch *batch, const bool *wanted, double *offenders);

/* nn/metrics/accumulators.c. The first adds to the tally of a `standardize`, and the second sets
 * its mean and deviation from the whole tally. The layer's mean is parameter `index`; its deviation
 * follows. */
enum { LK_MOMENT_ROWS = 4 }; /* sums for each channel */
void lk_build_moments(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                      const lk_batch *batch, int index);
void lk_build_measured(lk_graph *g, const lk_model *model, const lk_train_buffers *memory,
                       int index);

/* nn/metrics/score.c. It adds to the tally, and fills [rows, record_size] and, unless NULL, [rows].
 */
void lk_build_scores(lk_graph *g, lk_model *model, const lk_train_buffers *memory,
                     const lk_batch *batch, double *records, double *losses);

/* What evaluation has gathered from all ranks. */
typedef struct lk_eval_totals {
    const double *tally, *records;
    int64_t examples;
} lk_eval_totals;

/* Scores: the loss, then each metric. Their arrays go into `region`. */
lk_status lk_model_finish_scores(const lk_model *model, const lk_eval_totals *evidence,
                                 lk_region *region, lk_score *scores);
bool lk_model_score_is_minimised(const lk_model *model, int score);
bool lk_model_score_is_number(const lk_model *model, int score);
bool lk_model_scores_need_preview(const lk_model *model);

/* The learning rate of the step after `done` steps, in a run of `total`: nn/optim/schedule.c */
double lk_model_rate(const lk_model *model, int64_t done, int64_t total);
bool lk_model_rate_follows_length(const lk_model *model);

#endif

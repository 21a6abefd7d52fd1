/* Inside nn/: one pass of a batch through the model, as graph nodes. */
#ifndef LK_NN_MODEL_FORWARD_H
#define LK_NN_MODEL_FORWARD_H

#include "nn/model/model.h"

#include <stddef.h>

/* The flips and crops that a signal has been through in training: nn/model/augmentation.c */
typedef struct lk_moves {
    const struct lk_move *last;
    bool aligned; /* its axes are still those that were moved */
} lk_moves;

typedef struct lk_forward {
    lk_graph *g;
    lk_model *model;
    const lk_train_buffers *memory;
    int64_t rows;
    bool training;
    lk_value *signals, *masks;
    lk_moves *moves;
    lk_value *parameters;   /* NULL until a layer asks for it */
    lk_value *observations; /* for each statistic: its weighted sum, then the weight */
    lk_value *faults;       /* for each class check: each example's largest offender, or -inf */
    int fault_count;
    bool *used; /* for each signal: whether a loss or a metric depends on it; NULL until asked */
    struct lk_probe *probe; /* optional: nn/model/independence.c */
} lk_forward;

/* False if the graph has failed. */
bool lk_forward_run(lk_forward *t, const lk_batch *batch);

/* Says in the graph's error, which must be new, where in the job it arose. */
void lk_forward_blame(const lk_tree *options, const char *noun, const char *name);

/* Whether this is the first trace, of a job that train.lint applies to. */
static inline bool lk_forward_lints(const lk_forward *t)
{
    return t->model->lint && !t->model->complete;
}

/* As lk_model_mark_origins, into new flags. NULL if the graph has failed. */
bool *lk_forward_origins(lk_forward *t, lk_output_id signal);

static inline lk_value lk_real(lk_forward *t, lk_value x)
{
    return lk_cast(t->g, x, t->model->dtype);
}

/* nn/model/mask.c. A mask is [rows, time] in the model's type, 1 at real steps and 0 at padding;
 * NULL stands for all ones. Axes that `x` has beyond the mask's come last. */
lk_value lk_spread(lk_graph *g, lk_value mask, lk_value x); /* in a shape that broadcasts to x's */
lk_value lk_fill(lk_graph *g, lk_value x, lk_value mask, double value); /* where the mask is 0 */
lk_value lk_joint_mask(lk_graph *g, const lk_value *masks, int count);

/* Where the signal's values matter, as a mask that has its leading axes, or NULL for everywhere.
 * The masks of later layers and of losses count too. */
lk_value lk_used_mask(lk_forward *t, lk_output_id signal);

/* nn/loss/label_check.c: `x`, which is a signal's value in any shape, as i64. Where the mask, which
 * has x's leading axes, is not 0, the data must hold classes from 0 to `classes` - 1, or `ignored`.
 */
typedef struct lk_class_use {
    const char *user;
    lk_output_id signal;
    int64_t classes, ignored;
    bool soft; /* as in lk_class_rule */
} lk_class_use;
lk_value lk_as_classes(lk_forward *t, lk_class_use use, lk_value x, lk_value mask);

/* After a forward pass with `faults`: [rows, 1], 1 where the classes of all `needed` signals are
 * valid and otherwise 0. NULL if there are none. */
lk_value lk_valid_examples(lk_forward *t, const bool *needed);

/* A number for each entry of x's last axis, from an option that is one number or a list. */
lk_value lk_per_channel(lk_graph *g, const lk_tree *options, const char *key, lk_value x);

/* [examples, copies, the rest] of a batch that is stacked as `signal` is. */
lk_value lk_by_example(lk_forward *t, lk_output_id signal, lk_value x);

/* Elements of a flat buffer of the model's type. */
lk_value lk_span(lk_graph *g, const lk_model *model, void *buffer, int64_t offset, lk_shape shape);

lk_value lk_parameter_value(lk_graph *g, const lk_model *model, const lk_train_buffers *memory,
                            const lk_parameter *p);

lk_value lk_register_at(lk_graph *g, const lk_train_buffers *memory, size_t offset, lk_dtype dtype,
                        lk_shape shape);
#define LK_REGISTER(g, memory, member, dtype) \
    lk_register_at(g, memory, offsetof(lk_step_scalars, member), dtype, LK_SCALAR)
#define LK_ASKS(g, memory, member) \
    lk_register_at(g, memory, offsetof(lk_step_scalars, member), LK_F64, LK_SHAPE(LK_ASK_COUNT))

/* The sums end with the loss and the asks. */
static inline int64_t lk_loss_offset(const lk_model *model)
{
    return model->sums_size - LK_ASK_COUNT - 1;
}

/* nn/model/names.c. Inside a block, names begin with its `prefix`. */
enum { LK_MAX_LAYERS = 20000 };

typedef struct lk_names_in {
    const char *prefix;
    const char *twin; /* the name of the block whose parameters this one shares, or NULL */
    const char *copy; /* ".1" under `repeat`, and otherwise "" */
} lk_names_in;

lk_status lk_name_add(lk_model *model, lk_name name, const lk_tree *place);
lk_status lk_name_resolve(const lk_model *model, const char *prefix, const char *name,
                          lk_output_id *signal);

/* Finds what `share`, `of` or `like` names: a layer's source, or the twin of a block, which is
 * passed as a layer without a type. */
lk_status lk_name_source(const lk_model *model, lk_names_in names, lk_layer *layer,
                         const char **twin);

/* nn/model/expand.c: fills in the model's layers and names. */
lk_status lk_model_expand(lk_model *model, const lk_tree *job);

/* nn/model/lint.c: refuses keys without effect, and a target that is an input by default. */
lk_status lk_model_lint(const lk_model *model);

/* nn/loss/target.c: what a loss or metric compares. All values have one rank; the last axis of `y`
 * holds the outputs of a row. */
typedef struct lk_comparison {
    lk_graph *g;
    lk_forward *trace;
    const lk_criterion *measure;
    const lk_tree *options;
    lk_value y;         /* zero where it is not real */
    lk_value real;      /* all masks in one, or NULL */
    lk_value data_mask; /* the same without a crop's, which checks of the data never see */
    lk_value real_rows; /* those with a real output, or NULL */
    lk_value weight;    /* the sample weight, or NULL */
} lk_comparison;

bool lk_compare(lk_forward *t, const lk_criterion *measure, lk_comparison *c);

/* Fail unless `x`, or both the mask and the weight, are the same along each row. */
void lk_require_one_per_row(lk_comparison *c, const char *key, lk_value x);
void lk_require_whole_rows(lk_comparison *c);

/* The target, with a value for each of y's, or with a class for each of y's rows. */
lk_value lk_target_in(lk_comparison *c, lk_dtype dtype);
lk_value lk_target_values(lk_comparison *c); /* in the model's type */
lk_value lk_target_classes(lk_comparison *c, int64_t ignored);
bool lk_target_has_classes(const lk_comparison *c);

/* The target's values, which the data must keep from `low` to `high`. */
lk_value lk_target_within(lk_comparison *c, int64_t low, int64_t high);
#define LK_UNBOUNDED (INT64_MAX - 1)

/* nn/model/augmentation.c. Gives `x`, a value of `signal` in y's rank, the flips and crops that y
 * has had. */
lk_value lk_move_like_output(lk_comparison *c, lk_output_id signal, lk_value x);

/* 0 where a crop has shifted zeros into the target, or NULL. */
lk_value lk_uncropped_mask(lk_comparison *c);

static inline lk_shape lk_row_shape(lk_value y)
{
    lk_shape shape = y->shape;
    shape.dims[lk_imax(shape.rank - 1, 0)] = 1;
    return shape;
}

/* nn/loss/loss.c. A loss is the total of its scores over the total of its counts, both over the
 * global batch. Their first axis is the batch's. */
typedef struct lk_ratio {
    lk_value scores, counts;
    double count_per_example; /* if shapes alone give it; otherwise 0, and there are `counts` */
} lk_ratio;

enum { LK_IGNORE_INDEX = -100 }; /* the default, as in PyTorch */

extern const lk_registry lk_losses;
lk_ratio lk_forward_loss(lk_forward *t, const lk_criterion *loss);
bool lk_loss_takes_logits(const lk_criterion *loss);
bool lk_loss_is_regression(const lk_criterion *loss);
const char *lk_loss_help(const lk_registry_entry *kind);

/* nn/metrics/accumulators.c: f64 sums that a pass adds up. A pivot is the preview's mean: the sums
 * at `offset` over the weights at `weights`. Taking it off first keeps a variance exact. */
void lk_accumulate(lk_forward *t, int64_t offset, lk_value sums);
lk_value lk_accumulator_shift(lk_forward *t, int64_t weights, int64_t offset, int64_t width);

/* x - mean in f64, where x keeps all of its bits, even as i64. */
lk_value lk_centered(lk_graph *g, lk_value x, lk_value mean);

/* Below this share of the mean square, a variance is only rounding. */
#define LK_FLAT 1e-12

/* nn/metrics/score.c: gives each measure its place in the tally and in the records. */
void lk_lay_out_scores(lk_forward *t);

/* nn/train/graphs.c: the weighted sum of the losses. */
lk_value lk_forward_objective(lk_forward *t);

/* Its gradients for the trained parameters, times the loss scale under f16. */
void lk_forward_backward(lk_forward *t, lk_value objective, lk_gradient_sink *sink, void *context);

/* 0 if all of `x` is finite, and otherwise NaN. */
static inline lk_value lk_nan_if_nonfinite(lk_graph *g, lk_value x)
{
    return lk_sum_all(g, lk_sub(g, x, x));
}

/* nn/model/init.c, nn/optim/constraint.c, nn/model/noise.c, nn/optim/optimizer.c,
 * nn/optim/schedule.c */
extern const lk_registry lk_inits, lk_constraints, lk_weight_noises, lk_optimizers, lk_schedules;
bool lk_parameter_takes_init(const lk_parameter *p);
bool lk_parameter_takes_constraint(const lk_parameter *p);
bool lk_parameter_takes_noise(const lk_parameter *p);
lk_value lk_constrain(lk_graph *g, const lk_tree *constraint, lk_value weight);

/* Reads an option that lists axes of `x` from `first` on; negative ones count from the end. */
lk_axes lk_read_axes(lk_graph *g, const lk_tree *list, lk_value x, int first);

#endif

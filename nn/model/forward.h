/* The forward pass of a batch through the model, as graph nodes. */
#ifndef LK_NN_MODEL_FORWARD_H
#define LK_NN_MODEL_FORWARD_H

#include "nn/model/model.h"

/* Where a graph finds what is not data, on the device. All are NULL in one that never runs. */
typedef struct lk_bindings {
    void **parameters; /* the address of each; if it is NULL, that of its lk_parameter stands in */
    int64_t *step,
        *first;       /* `first` is the index of the batch's first example in the global batch */
    double *examples; /* in the global batch */
    double *accumulators, *shift_estimate;
} lk_bindings;

/* The flips and crops that an output has been through in training. */
typedef struct lk_moves {
    const struct lk_move *last;
    bool aligned;       /* its axes are still those that were moved */
    bool permuted;      /* those axes are now at other places */
    lk_value reordered; /* its last aligned form, if it still holds that form's positions */
} lk_moves;

/* A step of a rollout, other than its first. */
typedef struct lk_rollout_step {
    const struct lk_rollout_step *outer;
    const lk_layer *state; /* the first of the rollout's layers */
    bool is_draft;         /* it is part of the first pass */
    lk_value index;        /* i64 */
    lk_value *inputs;      /* of the block: the state, and then the entries of `per_step` */
} lk_rollout_step;

typedef struct lk_forward {
    lk_graph *g;
    const lk_model *model;
    lk_model *draft; /* the same model during the first pass, which completes it; otherwise NULL */
    lk_bindings bindings;
    bool training;
    const lk_layer *measured; /* optional: a rollout that has it runs only its first step */
    const bool *needed;       /* optional: see lk_forward_needs_only */

    /* Optional: it is called before each layer, or before all that are recomputed together. */
    void (*before_layers)(struct lk_forward *f, const lk_layer *first);
    struct lk_gatherer *gatherer; /* of sharded parameters: see nn/train/gatherer.h */

    struct lk_probe *probe; /* optional: see nn/builder/independence.h */

    int64_t rows;
    lk_value *outputs, *masks;
    lk_moves *moves;
    lk_value *parameters;   /* each is NULL until a layer asks for it */
    lk_value *observations; /* for each statistic: its weighted sum, then the weight */
    bool *used; /* for each output: whether a loss or a metric depends on it; NULL until asked */
    const bool *differentiable; /* for each output: whether a layer may differentiate by it */

    const lk_rollout_step *rollout; /* that is being built, or NULL */
    int64_t unrolled_layers;

    /* Optional. For each class check: each example's largest invalid value, or -infinity. */
    lk_value *invalid_labels;
    int check_count;
} lk_forward;

/* The type of a local graph, for a pass that is only looked into and never runs. */
#define lk_scoped_graph __attribute__((cleanup(lk_graph_free))) lk_graph

/* False if the graph has failed. */
bool lk_forward_run(lk_forward *f, const lk_batch *batch);

/* Before it runs: the graph will read only masks, the counts of losses, and the output `id` unless
 * that is -1. So it need not gather the parameters of other layers. */
void lk_forward_needs_only(lk_forward *f, lk_output_id id);

/* Only makes room for the outputs, for a caller that provides them. */
bool lk_forward_begin(lk_forward *f, int64_t rows);

/* Runs the layers from `first` up to `end`, perhaps again. */
void lk_forward_layers(lk_forward *f, const lk_layer *first, const lk_layer *end);

/* Says in the graph's error, which must be new, where in the job it arose. */
void lk_forward_blame(const lk_tree *options, const char *noun, const char *name);

/* Whether this is the first pass, of a job that train.lint applies to. */
static inline bool lk_forward_lints(const lk_forward *f)
{
    return f->draft && f->model->lint;
}

/* As lk_model_mark_origins, into new flags. NULL if the graph has failed. */
bool *lk_forward_origins(lk_forward *f, lk_output_id id);

static inline lk_value lk_real(lk_forward *f, lk_value x)
{
    return lk_cast(f->g, x, f->model->dtype);
}

/* [examples, copies, the rest] of a batch that is stacked as the output `id` is. */
lk_value lk_by_example(lk_forward *f, lk_output_id id, lk_value x);

#endif

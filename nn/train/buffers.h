/* The memory on the device that the graphs of a run work on, and its parts as graph inputs. */
#ifndef LK_NN_TRAIN_BUFFERS_H
#define LK_NN_TRAIN_BUFFERS_H

#include "nn/model/forward.h"
#include "nn/train/layout.h"

/* What changes from one run of a graph to the next. */
typedef struct lk_step_inputs {
    int64_t step;
    int64_t first;     /* the index in the global batch of the first example at hand */
    double examples;   /* in the global batch */
    double rate;       /* the learning rate */
    double loss_scale; /* gradients are so much too large until the update, to stay within f16 */
    double control_flags[LK_CONTROL_COUNT];
} lk_step_inputs;

typedef struct lk_outcome {
    double loss;
    double finite; /* 0 if the loss or a gradient was not, and nothing was updated */
    double control_flags[LK_CONTROL_COUNT]; /* summed over the ranks */
    double terms[LK_LOGGED_TERMS];          /* each of several losses, without its weight */
} lk_outcome;

/* The small values that graphs and the host share. */
typedef struct lk_step_scalars {
    lk_step_inputs inputs;
    lk_outcome outcome;
    double updates; /* made so far; steps that were skipped do not count */
    /* Set by a step that was not finite or that a rank failed in. Until the host clears it, steps
     * change nothing, so the host can launch the next before it has seen the last one's outcome. */
    double halted;
    double sink; /* takes what a graph must compute, though it may have no use for it */
} lk_step_scalars;

/* Addresses on the device. Those that a graph does not read may be NULL. */
typedef struct lk_train_buffers {
    void *parameters, *gradients, *moments[LK_MAX_MOMENTS]; /* as the layout says */
    void *average, *history;                                /* likewise; NULL if there is none */
    struct lk_lbfgs_numbers *lbfgs_numbers;
    bool shares_parameters; /* the ranks of a node have one copy */
    bool only_reads;        /* another of them writes there what each would write alike */
    lk_step_scalars *scalars;
    double *counts; /* each loss's divisor, and then lk_layout_count_rows rows of their terms */
    double *accumulators, *shift_estimate; /* each has the model's accumulator_capacity */
} lk_train_buffers;

/* A forward pass that has yet to run, over these buffers. Outside training it reads the
 * average of the parameters, if there is one. */
lk_forward lk_forward_over(lk_graph *g, const lk_buffer_layout *layout,
                           const lk_train_buffers *buffers, bool training);

/* Elements of a flat buffer of the model's type. */
lk_value lk_span(lk_graph *g, const lk_buffer_layout *layout, void *buffer, int64_t offset,
                 lk_shape shape);

lk_value lk_parameter_value(lk_graph *g, const lk_buffer_layout *layout,
                            const lk_train_buffers *buffers, const lk_parameter *p);

/* A member of lk_step_scalars that is one double. */
#define LK_STEP_SCALAR(g, buffers, member) \
    lk_input(g, &(buffers)->scalars->member, LK_F64, LK_SCALAR)

/* `member` is `inputs` or `outcome`. */
#define LK_CONTROL_FLAGS(g, buffers, member) \
    lk_input(g, (buffers)->scalars->member.control_flags, LK_F64, LK_SHAPE(LK_CONTROL_COUNT))

#endif

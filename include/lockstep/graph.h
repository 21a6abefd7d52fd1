/* Expressions that are planned once and run often, their gradients, and layers of your own.
 *
 * A symbol is a tensor without values. Any op of lockstep/tensor.h that is given one computes
 * nothing, and returns another. An ordinary tensor that it is given is read at each run. */
#ifndef LOCKSTEP_GRAPH_H
#define LOCKSTEP_GRAPH_H

#include "lockstep/tensor.h"

LK_BEGIN_API

/* It stands for whatever `values` holds when a function runs. */
lk_tensor *lk_tensor_symbol(lk_workspace *w, const lk_tensor *values);

/* The same, but no gradient flows through it. */
lk_unary_op lk_tensor_detach;

/* The gradients of the sum of `y`, as symbols that can be differentiated in turn. */
lk_status lk_tensor_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                              int count, lk_tensor **gradients);

/* How far those lie from central differences at worst, as a share of 1 + their size. The symbols
 * must be f64, and come from lk_tensor_symbol. */
lk_status lk_check_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                             int count, double *error);

/* Plans the symbols, with their element-wise ops fused. Each run fills `results` and allocates
 * nothing. It fails if an index is out of range. The workspace owns the function as it owns a
 * tensor. */
typedef struct lk_function lk_function;
lk_function *lk_function_create(lk_workspace *w, const lk_tensor *const *symbols, int count,
                                lk_tensor **results);
lk_status lk_function_run(lk_function *function);

/* Layers and losses of your own, which jobs then name like any other. They are called whenever a
 * graph is built, with a workspace in which all tensors are symbols and whose first axis is the
 * batch's, of any length. Both devices, all types and the gradients follow from that. Each
 * example's result must depend on that example alone, and a job is refused if it does not. */

typedef struct lk_setting {
    const char *name; /* NULL ends a list */
    double fallback;
} lk_setting;

typedef struct lk_extension {
    const char *name;

    /* A layer is given its inputs. A loss is given the output and the target, and returns a score
     * for each output, of which training takes the mean. `settings` follow the list below. */
    lk_tensor *(*build)(lk_workspace *w, const lk_tensor *const *inputs, const double *settings,
                        void *context);
    int inputs;                 /* of a layer; 0 means one */
    const lk_setting *settings; /* the numbers that a job may set; optional */
    void *context;
} lk_extension;

/* For the whole process, and on every rank. The structure and its strings are copied. */
lk_status lk_register_layer(const lk_extension *layer);
lk_status lk_register_loss(const lk_extension *loss);

/* Within a layer: its parameter of this name, which starts as center + uniform(-bound, bound). */
lk_tensor *lk_tensor_parameter(lk_workspace *w, const char *name, lk_shape shape, double center,
                               double bound);

LK_END_API
#endif

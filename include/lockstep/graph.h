/* Graphs, gradients and custom layers
 *
 * A symbol is a tensor without values. An op of `lockstep/tensor.h` with a symbol among its
 * operands computes nothing, and returns another symbol. Its ordinary operands are read each time
 * the graph runs. */
#ifndef LOCKSTEP_GRAPH_H
#define LOCKSTEP_GRAPH_H

#include "lockstep/tensor.h"

LK_BEGIN_API

/* Returns a symbol that stands for whatever `values` holds when a function runs. */
lk_tensor *lk_tensor_symbol(lk_workspace *w, const lk_tensor *values);

/* Returns `x` as a value through which no gradient flows. */
lk_unary_op lk_tensor_detach;

/* Differentiates the sum of `y` with respect to each of `count` symbols. The `gradients` are
 * symbols too, and can be differentiated again. */
lk_status lk_tensor_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                              int count, lk_tensor **gradients);

/* Compares the gradients of the sum of `y` with central differences. `*error` is the largest
 * difference, relative to 1 + the gradient's magnitude. The symbols must be f64, and must come from
 * `lk_tensor_symbol`. */
lk_status lk_check_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                             int count, double *error);

/* A graph that is planned once and run often. Its workspace owns it, like a tensor. */
typedef struct lk_function lk_function;

/* Plans the computation of `count` symbols, with element-wise ops fused. Each entry of `results`
 * receives the tensor that runs will fill. Returns NULL on failure. */
lk_function *lk_function_create(lk_workspace *w, const lk_tensor *const *symbols, int count,
                                lk_tensor **results);

/* Fills the function's results from the current values of its inputs, without allocating. Fails if
 * an index is out of range. */
lk_status lk_function_run(lk_function *function);

/* A numeric option of a custom layer or loss, and its default. */
typedef struct lk_setting {
    const char *name; /* NULL ends a list */
    double fallback;
} lk_setting;

/* A custom layer or loss. `build` is called whenever a graph is built. All tensors in its workspace
 * are symbols, and an input's first axis is the batch, of any length. Gradients, both devices and
 * all types follow from that. A job is refused unless each example's result depends on that example
 * alone. */
typedef struct lk_extension {
    const char *name;

    /* A layer gets its inputs. A loss gets the output and the target, and returns a value for each
     * output, which training averages. `settings` are in the order of the list below. */
    lk_tensor *(*build)(lk_workspace *w, const lk_tensor *const *inputs, const double *settings,
                        void *context);
    int inputs;                 /* of a layer; 0 means one */
    const lk_setting *settings; /* the numbers that a job may set; optional */
    void *context;
} lk_extension;

/* Adds a layer type for all jobs of this process. Call it on every rank. The structure and its
 * strings are copied. */
lk_status lk_register_layer(const lk_extension *layer);

/* Adds a loss type, as `lk_register_layer` adds a layer type. */
lk_status lk_register_loss(const lk_extension *loss);

/* Returns the layer's trained parameter `name`, which starts as center + uniform(-bound, bound).
 * Call it only in a layer's `build`. The name must not contain a slash. If it contains
 * "weight", the job's `init`, `constraint` and `weight_noise` apply. If it contains "bias", an
 * `init` sets it to 0. */
lk_tensor *lk_tensor_parameter(lk_workspace *w, const char *name, lk_shape shape, double center,
                               double bound);

LK_END_API
#endif

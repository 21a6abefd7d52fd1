/* Tensors
 *
 * Tensors live on the host, and use the same kernels as training. A workspace owns every tensor
 * that is made in it. One thread at a time may use a workspace.
 *
 * A call that fails returns NULL, and so does any call that is passed NULL. A formula therefore
 * needs no checks: call `lk_workspace_status` after it.
 *
 * Operands broadcast as in NumPy, and must have the same type. A negative axis counts from the end.
 * A result with memory of its own is contiguous, in C order. */
#ifndef LOCKSTEP_TENSOR_H
#define LOCKSTEP_TENSOR_H

#include "lockstep/shape.h"
#include "lockstep/status.h"

#include <stdbool.h>
#include <stdio.h>

LK_BEGIN_API

/* The owner of tensors, and of the threads that compute them. */
typedef struct lk_workspace lk_workspace;

/* An array with a type, a shape and strides. It is freed with its scope or its workspace. */
typedef struct lk_tensor lk_tensor;

/* Workspaces */

/* Creates a workspace whose ops run on `threads` threads, at least 1. */
lk_status lk_workspace_create(int threads, lk_workspace **workspace);

/* Frees a workspace and all its tensors. Accepts NULL. */
void lk_workspace_free(lk_workspace *w);

/* Returns and clears the workspace's first failure. `lk_error_message` then gives its cause. */
lk_status lk_workspace_status(lk_workspace *w);

/* Enters a scope. Scopes nest. */
lk_status lk_workspace_enter(lk_workspace *w);

/* Leaves the innermost scope, and frees all that was made in it. The memory is kept for reuse. */
lk_status lk_workspace_leave(lk_workspace *w);

/* Properties */

/* Returns the element type, or `LK_F32` for NULL. */
lk_dtype lk_tensor_dtype(const lk_tensor *x);

/* Returns the shape, which has rank 0 for NULL. */
lk_shape lk_tensor_shape(const lk_tensor *x);

/* Returns each axis's stride in elements, or NULL for NULL. The array lasts as long as `x`. */
const int64_t *lk_tensor_strides(const lk_tensor *x);

/* Returns the first element's address, or NULL for NULL. `LK_UTF8` elements are `const char *`. */
void *lk_tensor_data(const lk_tensor *x);

/* Returns one element by its flat index in C order, or NaN on failure. */
double lk_tensor_at(lk_workspace *w, const lk_tensor *x, int64_t position);

/* Creating tensors */

/* Returns a tensor of zeros. */
lk_tensor *lk_tensor_zeros(lk_workspace *w, lk_dtype dtype, lk_shape shape);

/* Returns a tensor filled with `value`. */
lk_tensor *lk_tensor_full(lk_workspace *w, lk_dtype dtype, lk_shape shape, double value);

/* Returns `value` as a scalar with the type of `type_of`. */
lk_tensor *lk_tensor_number(lk_workspace *w, const lk_tensor *type_of, double value);

/* Returns an uninitialized tensor with the type and shape of `x`. */
lk_tensor *lk_tensor_empty_like(lk_workspace *w, const lk_tensor *x);

/* Returns `count` evenly spaced values from `first` to `last`, inclusive. */
lk_tensor *lk_tensor_linspace(lk_workspace *w, lk_dtype dtype, double first, double last,
                              int64_t count);

/* Returns uniform random numbers in [0, 1). The same seed gives the same numbers. */
lk_tensor *lk_tensor_uniform(lk_workspace *w, lk_dtype dtype, lk_shape shape, int64_t seed);

/* Returns standard normal random numbers. The same seed gives the same numbers. */
lk_tensor *lk_tensor_normal(lk_workspace *w, lk_dtype dtype, lk_shape shape, int64_t seed);

/* Copies strings into a tensor, which can be viewed, printed and saved but not computed with. */
lk_tensor *lk_tensor_strings(lk_workspace *w, const char *const *strings, lk_shape shape);

/* The order of elements in memory. In Fortran order, the first axis varies fastest. */
typedef enum lk_layout { LK_C_ORDER, LK_FORTRAN_ORDER } lk_layout;

/* Wraps the caller's memory without copying it. The memory must last while the tensor is used. */
lk_tensor *lk_tensor_wrap(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape,
                          lk_layout layout);

/* Wraps memory of GPU number `gpu`, in C order. No work on that memory may be in flight. The tensor
 * can be copied, assigned to and passed to a trainer. */
lk_tensor *lk_tensor_wrap_gpu(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape, int gpu);

/* Returns a contiguous copy. */
lk_tensor *lk_tensor_copy(lk_workspace *w, const lk_tensor *x);

/* Converts to another type. It rounds to nearest even for floats, and towards zero for integers. */
lk_tensor *lk_tensor_cast(lk_workspace *w, const lk_tensor *x, lk_dtype dtype);

/* Writes `x` into `to`, cast and broadcast, and returns `to`. The two may overlap. */
lk_tensor *lk_tensor_assign(lk_workspace *w, lk_tensor *to, const lk_tensor *x);

/* Views
 *
 * A view shares the memory of `x`. */

/* Returns Python's `start:stop:step` along an axis. The step must be positive. */
lk_tensor *lk_tensor_slice(lk_workspace *w, const lk_tensor *x, int axis, int64_t start,
                           int64_t stop, int64_t step);

/* Selects one index along an axis, and drops the axis. A negative index counts from the end. */
lk_tensor *lk_tensor_index(lk_workspace *w, const lk_tensor *x, int axis, int64_t position);

/* Reshapes in C order. One size may be -1. The result is a copy if strides cannot express it. */
lk_tensor *lk_tensor_reshape(lk_workspace *w, const lk_tensor *x, lk_shape shape);

/* Reorders the axes: axis i of the result is axis `order.axes[i]` of `x`. */
lk_tensor *lk_tensor_permute(lk_workspace *w, const lk_tensor *x, lk_axis_list order);

/* Broadcasts to a shape, like NumPy's `broadcast_to`. */
lk_tensor *lk_tensor_broadcast(lk_workspace *w, const lk_tensor *x, lk_shape shape);

/* Element-wise ops */

/* The signature of an op with one operand. */
typedef lk_tensor *lk_unary_op(lk_workspace *w, const lk_tensor *x);

/* The signature of an op with two operands. */
typedef lk_tensor *lk_binary_op(lk_workspace *w, const lk_tensor *a, const lk_tensor *b);

/* Arithmetic on floats and integers. Integers wrap around. */
lk_unary_op lk_tensor_negate;    /* -x */
lk_unary_op lk_tensor_abs;       /* |x| */
lk_binary_op lk_tensor_add;      /* a + b */
lk_binary_op lk_tensor_subtract; /* a - b */
lk_binary_op lk_tensor_multiply; /* a * b */
lk_binary_op lk_tensor_minimum;  /* the smaller of a and b */
lk_binary_op lk_tensor_maximum;  /* the larger of a and b */

/* Functions of floats only. */
lk_unary_op lk_tensor_round;   /* the nearest whole number, with ties to even */
lk_unary_op lk_tensor_sqrt;    /* the square root */
lk_unary_op lk_tensor_exp;     /* e to the power x */
lk_unary_op lk_tensor_log;     /* the natural logarithm */
lk_unary_op lk_tensor_sin;     /* the sine, of radians */
lk_unary_op lk_tensor_cos;     /* the cosine, of radians */
lk_unary_op lk_tensor_tanh;    /* the hyperbolic tangent */
lk_unary_op lk_tensor_erf;     /* the error function */
lk_unary_op lk_tensor_sigmoid; /* 1 / (1 + exp(-x)) */
lk_binary_op lk_tensor_divide; /* a / b */
lk_binary_op lk_tensor_power;  /* a to the power b */

/* Comparisons, which return `LK_BOOL`. */
lk_binary_op lk_tensor_equal;         /* a == b */
lk_binary_op lk_tensor_not_equal;     /* a != b */
lk_binary_op lk_tensor_less;          /* a < b */
lk_binary_op lk_tensor_less_equal;    /* a <= b */
lk_binary_op lk_tensor_greater;       /* a > b */
lk_binary_op lk_tensor_greater_equal; /* a >= b */

/* Bitwise logic on integers and bools. */
lk_binary_op lk_tensor_and; /* a & b */
lk_binary_op lk_tensor_or;  /* a | b */
lk_binary_op lk_tensor_xor; /* a ^ b */

/* Shifts and rotations of integers. */
lk_binary_op lk_tensor_shift_left;   /* a << b */
lk_binary_op lk_tensor_shift_right;  /* a >> b, which keeps the sign of a signed type */
lk_binary_op lk_tensor_rotate_left;  /* the bits of a, rotated left by b */
lk_binary_op lk_tensor_rotate_right; /* the bits of a, rotated right by b */

/* Returns `then` where `condition` is nonzero, and `otherwise` elsewhere. */
lk_tensor *lk_tensor_where(lk_workspace *w, const lk_tensor *condition, const lk_tensor *then,
                           const lk_tensor *otherwise);

/* Limits each element to the range from `min` to `max`. */
lk_tensor *lk_tensor_clip(lk_workspace *w, const lk_tensor *x, double min, double max);

/* Reductions and matmuls */

/* The signature of a reduction. If `keep` is set, the reduced axes remain with size 1. */
typedef lk_tensor *lk_reduction(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep);

/* Reductions of floats and integers. */
lk_reduction lk_tensor_sum;    /* the pairwise sum; integers are summed in 64 bits */
lk_reduction lk_tensor_min;    /* the smallest element */
lk_reduction lk_tensor_max;    /* the largest element */
lk_reduction lk_tensor_argmax; /* the index of the first maximum, in C order */

/* Reductions of floats only. */
lk_reduction lk_tensor_mean;        /* the arithmetic mean */
lk_reduction lk_tensor_variance;    /* the population variance, which divides by n */
lk_reduction lk_tensor_log_sum_exp; /* log(sum(exp(x))) */

/* Returns the p-norm of floats over the axes. */
lk_tensor *lk_tensor_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep,
                          double p);

/* Returns exp(x) / sum(exp(x)) of floats, with the sum over the axes. */
lk_tensor *lk_tensor_softmax(lk_workspace *w, const lk_tensor *x, lk_axis_list axes);

/* Returns (x - mean) / sqrt(variance + eps) of floats, with the statistics over the axes. */
lk_tensor *lk_tensor_standardize(lk_workspace *w, const lk_tensor *x, lk_axis_list axes,
                                 double eps);

/* Scales floats down so that their 2-norm over the axes is at most `limit`. */
lk_tensor *lk_tensor_clip_by_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes,
                                  double limit);

/* Returns bools with the shape of `x`, which are true at the first maximum over the axes. */
lk_tensor *lk_tensor_is_max(lk_workspace *w, const lk_tensor *x, lk_axis_list axes);

/* Multiplies matrices of floats, like NumPy's `matmul`. */
lk_binary_op lk_tensor_matmul;

/* Sums products of floats over pairs of axes, like NumPy's `tensordot`. */
lk_tensor *lk_tensor_tensordot(lk_workspace *w, const lk_tensor *a, const lk_tensor *b,
                               lk_axis_list axes_of_a, lk_axis_list axes_of_b);

/* Indexing and joining
 *
 * Indices may have any integer type. A negative index counts from the end. */

/* Appends an axis of size `classes`, with 1 at each index and 0 elsewhere. */
lk_tensor *lk_tensor_one_hot(lk_workspace *w, const lk_tensor *indices, int64_t classes,
                             lk_dtype dtype);

/* Selects along an axis, like NumPy's `take`. The axes of `indices` replace `axis`. */
lk_tensor *lk_tensor_gather(lk_workspace *w, const lk_tensor *x, int axis,
                            const lk_tensor *indices);

/* The signature of a scatter. */
typedef lk_tensor *lk_scatter_op(lk_workspace *w, const lk_tensor *x, int axis,
                                 const lk_tensor *indices, const lk_tensor *values);

/* A scatter returns a copy of `x`, changed at the elements that `lk_tensor_gather` would select. */
lk_scatter_op lk_tensor_scatter_update; /* replaces them; of equal indices, the last wins */
lk_scatter_op lk_tensor_scatter_add;    /* adds `values` to them */

/* Joins `count` tensors along an existing axis. */
lk_tensor *lk_tensor_concatenate(lk_workspace *w, const lk_tensor *const *parts, int count,
                                 int axis);

/* Files and DLPack
 *
 * A path is `FILE.npy`, `FILE.json` or, for HDF5, `FILE:/dataset`. */

/* Prints the type, the shape and the values. */
lk_status lk_tensor_print(lk_workspace *w, const lk_tensor *x, FILE *stream);

/* Writes a tensor to a file. An HDF5 file keeps its other datasets. */
lk_status lk_tensor_save(lk_workspace *w, const lk_tensor *x, const char *path);

/* Reads a tensor from a file. */
lk_tensor *lk_tensor_load(lk_workspace *w, const char *path);

/* DLPack's tensor, from `dlpack/dlpack.h`. */
struct DLManagedTensor;

/* Wraps a DLPack tensor without copying it. If the call succeeds, the workspace calls the deleter
 * when the current scope ends. */
lk_tensor *lk_tensor_from_dlpack(lk_workspace *w, struct DLManagedTensor *managed);

/* Lends a tensor through DLPack without copying it. The consumer must be done before the scope of
 * `x` ends, and must call the deleter. */
struct DLManagedTensor *lk_tensor_to_dlpack(lk_workspace *w, const lk_tensor *x);

LK_END_API
#endif

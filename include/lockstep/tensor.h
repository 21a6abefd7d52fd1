/* Tensors on the host, on the kernels that training uses.
 *
 * A workspace owns every tensor that is made in it. A call that fails returns NULL, and so does any
 * call that is given NULL, so a formula needs no checks: lk_workspace_status tells afterwards. One
 * thread at a time may use a workspace.
 *
 * Operands broadcast as in NumPy, and must be of one type. A negative axis counts from the end. */
#ifndef LOCKSTEP_TENSOR_H
#define LOCKSTEP_TENSOR_H

#include "lockstep/shape.h"
#include "lockstep/status.h"

#include <stdbool.h>
#include <stdio.h>

LK_BEGIN_API

typedef struct lk_workspace lk_workspace;
typedef struct lk_tensor lk_tensor;

lk_status lk_workspace_create(int threads, lk_workspace **workspace);
void lk_workspace_free(lk_workspace *w);

/* The first failure since the last call of this, with its message. */
lk_status lk_workspace_status(lk_workspace *w);

/* Leaving a scope ends all that was made since it was entered, and keeps the memory for the next.
 */
lk_status lk_workspace_enter(lk_workspace *w);
lk_status lk_workspace_leave(lk_workspace *w);

/* Looking at one. Of NULL these give f32, no axes and NULL. Strides are in elements. */

lk_dtype lk_tensor_dtype(const lk_tensor *x);
lk_shape lk_tensor_shape(const lk_tensor *x);
const int64_t *lk_tensor_strides(const lk_tensor *x); /* they last as long as `x` */
void *lk_tensor_data(const lk_tensor *x);             /* of LK_UTF8, `const char *` elements */

/* The element at this place in C order, or NaN with a failure. */
double lk_tensor_at(lk_workspace *w, const lk_tensor *x, int64_t place);

/* Making one. Those that have memory of their own are dense, in C order. */

lk_tensor *lk_tensor_zeros(lk_workspace *w, lk_dtype dtype, lk_shape shape);
lk_tensor *lk_tensor_full(lk_workspace *w, lk_dtype dtype, lk_shape shape, double value);
lk_tensor *lk_tensor_number(lk_workspace *w, const lk_tensor *type_of, double value); /* no axes */
lk_tensor *lk_tensor_empty_like(lk_workspace *w, const lk_tensor *x);
lk_tensor *lk_tensor_linspace(lk_workspace *w, lk_dtype dtype, double first, double last,
                              int64_t count);
lk_tensor *lk_tensor_uniform(lk_workspace *w, lk_dtype dtype, lk_shape shape,
                             int64_t seed); /* [0, 1) */
lk_tensor *lk_tensor_normal(lk_workspace *w, lk_dtype dtype, lk_shape shape, int64_t seed);

/* Copies of the strings. Such a tensor can be viewed, printed and saved, but not computed with. */
lk_tensor *lk_tensor_strings(lk_workspace *w, const char *const *strings, lk_shape shape);

/* The caller's memory, without a copy. In Fortran order the first axis varies fastest. */
typedef enum lk_layout { LK_C_ORDER, LK_FORTRAN_ORDER } lk_layout;
lk_tensor *lk_tensor_wrap(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape,
                          lk_layout layout);

/* Memory of a GPU, in C order, with no work on it under way. It can be copied, assigned to and fed
 * to a trainer. */
lk_tensor *lk_tensor_wrap_gpu(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape, int gpu);

lk_tensor *lk_tensor_copy(lk_workspace *w, const lk_tensor *x);

/* To floating point it rounds to nearest even, and to integers towards zero. */
lk_tensor *lk_tensor_cast(lk_workspace *w, const lk_tensor *x, lk_dtype dtype);

/* Writes `x`, cast and broadcast, into `to`, and returns that. The two may overlap. */
lk_tensor *lk_tensor_assign(lk_workspace *w, lk_tensor *to, const lk_tensor *x);

/* Views. They share x's memory, unless strides cannot express a reshaping. */

lk_tensor *lk_tensor_slice(lk_workspace *w, const lk_tensor *x, int axis, int64_t start,
                           int64_t stop, int64_t step);
lk_tensor *lk_tensor_index(lk_workspace *w, const lk_tensor *x, int axis, int64_t place);
lk_tensor *lk_tensor_reshape(lk_workspace *w, const lk_tensor *x,
                             lk_shape shape); /* one may be -1 */
lk_tensor *lk_tensor_permute(lk_workspace *w, const lk_tensor *x, lk_axis_list order);
lk_tensor *lk_tensor_broadcast(lk_workspace *w, const lk_tensor *x, lk_shape shape);

/* Element by element. Integers wrap around. */

typedef lk_tensor *lk_unary_op(lk_workspace *w, const lk_tensor *x);
typedef lk_tensor *lk_binary_op(lk_workspace *w, const lk_tensor *a, const lk_tensor *b);

lk_unary_op lk_tensor_negate, lk_tensor_abs;
lk_binary_op lk_tensor_add, lk_tensor_subtract, lk_tensor_multiply, lk_tensor_minimum,
    lk_tensor_maximum;

/* Of floating point only. Rounding is to the nearest even whole number. */
lk_unary_op lk_tensor_round, lk_tensor_sqrt, lk_tensor_exp, lk_tensor_log, lk_tensor_sin,
    lk_tensor_cos, lk_tensor_tanh, lk_tensor_erf, lk_tensor_sigmoid;
lk_binary_op lk_tensor_divide, lk_tensor_power;

/* These give bool. */
lk_binary_op lk_tensor_equal, lk_tensor_not_equal, lk_tensor_less, lk_tensor_less_equal,
    lk_tensor_greater, lk_tensor_greater_equal;

/* Of integers only, and the first three of bool too. A right shift keeps the sign of a signed type.
 */
lk_binary_op lk_tensor_and, lk_tensor_or, lk_tensor_xor, lk_tensor_shift_left,
    lk_tensor_shift_right, lk_tensor_rotate_left, lk_tensor_rotate_right;

lk_tensor *lk_tensor_where(lk_workspace *w, const lk_tensor *condition, const lk_tensor *then,
                           const lk_tensor *otherwise);
lk_tensor *lk_tensor_clip(lk_workspace *w, const lk_tensor *x, double min, double max);

/* Over axes, which stay with size 1 if `keep` is set. Sums are pairwise. */

typedef lk_tensor *lk_reduction(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep);

/* Integers are summed in 64 bits. Argmax gives the place of the first maximum, in C order. */
lk_reduction lk_tensor_sum, lk_tensor_min, lk_tensor_max, lk_tensor_argmax;

/* From here to tensordot, of floating point only. The variance is that of a population. */
lk_reduction lk_tensor_mean, lk_tensor_variance, lk_tensor_log_sum_exp;
lk_tensor *lk_tensor_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes, bool keep,
                          double p);

/* These keep x's shape. Standardizing divides by sqrt(variance + eps). */
lk_tensor *lk_tensor_softmax(lk_workspace *w, const lk_tensor *x, lk_axis_list axes);
lk_tensor *lk_tensor_standardize(lk_workspace *w, const lk_tensor *x, lk_axis_list axes,
                                 double eps);
lk_tensor *lk_tensor_clip_by_norm(lk_workspace *w, const lk_tensor *x, lk_axis_list axes,
                                  double limit);

/* As NumPy's. */
lk_binary_op lk_tensor_matmul;
lk_tensor *lk_tensor_tensordot(lk_workspace *w, const lk_tensor *a, const lk_tensor *b,
                               lk_axis_list axes_of_a, lk_axis_list axes_of_b);

/* True at the first maximum over the axes. */
lk_tensor *lk_tensor_is_max(lk_workspace *w, const lk_tensor *x, lk_axis_list axes);

/* By indices of any integer type, of which negative ones count from the end. */

lk_tensor *lk_tensor_one_hot(lk_workspace *w, const lk_tensor *indices, int64_t classes,
                             lk_dtype dtype);

/* The indices' axes take the place of `axis`. */
lk_tensor *lk_tensor_gather(lk_workspace *w, const lk_tensor *x, int axis,
                            const lk_tensor *indices);

/* A copy of `x`, in which what gathering would pick is replaced by `values`, or has them added. Of
 * equal indices the last replaces. */
typedef lk_tensor *lk_scatter_op(lk_workspace *w, const lk_tensor *x, int axis,
                                 const lk_tensor *indices, const lk_tensor *values);
lk_scatter_op lk_tensor_scatter_update, lk_tensor_scatter_add;

lk_tensor *lk_tensor_concatenate(lk_workspace *w, const lk_tensor *const *parts, int count,
                                 int axis);

/* In and out. A path is FILE.npy, FILE.json or, for HDF5, FILE:/dataset. */

lk_status lk_tensor_print(lk_workspace *w, const lk_tensor *x, FILE *stream);
lk_status lk_tensor_save(lk_workspace *w, const lk_tensor *x, const char *path);
lk_tensor *lk_tensor_load(lk_workspace *w, const char *path);

/* Neither copies. The first calls the deleter when its scope ends, unless it fails. The result of
 * the second must be done with by then, and whoever takes it calls its deleter. */
struct DLManagedTensor;
lk_tensor *lk_tensor_from_dlpack(lk_workspace *w, struct DLManagedTensor *managed);
struct DLManagedTensor *lk_tensor_to_dlpack(lk_workspace *w, const lk_tensor *x);

LK_END_API
#endif

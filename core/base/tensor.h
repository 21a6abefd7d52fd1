/* Element types, shapes and strided views of memory. */
#ifndef LK_CORE_BASE_TENSOR_H
#define LK_CORE_BASE_TENSOR_H

#include "core/base/text.h"
#include "lockstep/shape.h"

#include <stddef.h>

/* All arithmetic is done in a compute type: f32, f64 or i64, which are the types 0 to 2. */
enum { LK_COMPUTE_TYPE_COUNT = LK_I64 + 1, LK_DTYPE_COUNT = LK_UTF8 /* of numbers */ };

typedef struct lk_dtype_info {
    const char *name;
    int64_t size;
    lk_dtype compute_type;
    bool is_signed;
} lk_dtype_info;

extern const lk_dtype_info lk_dtypes[LK_UTF8 + 1];

static inline bool lk_is_real(lk_dtype dtype)
{
    return lk_dtypes[dtype].compute_type != LK_I64;
}

static inline bool lk_is_half(lk_dtype dtype)
{
    return dtype == LK_F16 || dtype == LK_BF16;
}

/* One element on the host. Exact, except for integers beyond 2^53. */
double lk_read_element(const void *data, lk_dtype dtype, int64_t index);
/* For a real type, to which it rounds `value`. */
void lk_write_real(void *data, lk_dtype dtype, int64_t index, double value);

/* Far beyond any memory, and small enough that sums of sizes in bytes cannot overflow. */
#define LK_MAX_ELEMENTS ((int64_t)1 << 44)

/* A set of axes: bit i stands for axis i. */
typedef unsigned lk_axes;
#define LK_AXIS(axis) (1U << (axis))
#define LK_FIRST_AXES(count) (LK_AXIS(count) - 1)

/* The number of elements; above LK_MAX_ELEMENTS, some number that is above it too. */
int64_t lk_shape_size(const lk_shape *shape);
bool lk_shape_equal(const lk_shape *a, const lk_shape *b);

/* The shape of `rows` examples, and the shape of one example of a batch. */
lk_shape lk_shape_batch(int64_t rows, const lk_shape *example);
lk_shape lk_shape_example(const lk_shape *batch);

lk_shape lk_shape_reduced(lk_shape shape, lk_axes axes); /* with size 1 along those */
lk_shape lk_shape_without_ones(lk_shape shape);

/* "[28, 28, 1]" */
lk_text lk_shape_text(lk_shape shape);

void lk_contiguous_strides(const lk_shape *shape, int64_t *strides);
bool lk_strides_are_contiguous(const lk_shape *shape, const int64_t *strides);

typedef struct lk_tensor {
    void *data;
    lk_dtype dtype;
    lk_shape shape;
    int64_t strides[LK_MAX_RANK]; /* in elements; 0 broadcasts */
} lk_tensor;

static inline int64_t lk_tensor_bytes(const lk_tensor *x)
{
    return lk_shape_size(&x->shape) * lk_dtypes[x->dtype].size;
}

/* The elements from the first to the last, with the gaps between them. */
int64_t lk_span_of(const lk_tensor *x);

#endif

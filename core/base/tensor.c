#include "core/base/tensor.h"

#include "core/base/half.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const lk_dtype_info lk_dtypes[LK_UTF8 + 1] = {
    [LK_F32] = {"f32", 4, LK_F32, true},    [LK_F64] = {"f64", 8, LK_F64, true},
    [LK_I64] = {"i64", 8, LK_I64, true},    [LK_I32] = {"i32", 4, LK_I64, true},
    [LK_I16] = {"i16", 2, LK_I64, true},    [LK_I8] = {"i8", 1, LK_I64, true},
    [LK_U64] = {"u64", 8, LK_I64, false},   [LK_U32] = {"u32", 4, LK_I64, false},
    [LK_U16] = {"u16", 2, LK_I64, false},   [LK_U8] = {"u8", 1, LK_I64, false},
    [LK_BOOL] = {"bool", 1, LK_I64, false}, [LK_F16] = {"f16", 2, LK_F32, true},
    [LK_BF16] = {"bf16", 2, LK_F32, true},  [LK_UTF8] = {"utf8", sizeof(char *), LK_I64, false},
};

double lk_read_element(const void *data, lk_dtype dtype, int64_t index)
{
    switch (dtype) {
    case LK_F32: return ((const float *)data)[index];
    case LK_F64: return ((const double *)data)[index];
    case LK_I64: return (double)((const int64_t *)data)[index];
    case LK_I32: return ((const int32_t *)data)[index];
    case LK_I16: return ((const int16_t *)data)[index];
    case LK_I8: return ((const int8_t *)data)[index];
    case LK_U64: return (double)((const uint64_t *)data)[index];
    case LK_U32: return ((const uint32_t *)data)[index];
    case LK_U16: return ((const uint16_t *)data)[index];
    case LK_F16: return lk_from_f16(((const uint16_t *)data)[index]);
    case LK_BF16: return lk_from_bf16(((const uint16_t *)data)[index]);
    default: return ((const uint8_t *)data)[index];
    }
}

void lk_write_real(void *data, lk_dtype dtype, int64_t index, double value)
{
    switch (dtype) {
    case LK_F64: ((double *)data)[index] = value; break;
    case LK_F16: ((uint16_t *)data)[index] = lk_to_f16((float)value); break;
    case LK_BF16: ((uint16_t *)data)[index] = lk_to_bf16((float)value); break;
    default: ((float *)data)[index] = (float)value;
    }
}

int64_t lk_shape_size(const lk_shape *shape)
{
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (__builtin_mul_overflow(size, shape->dims[axis], &size) || size > LK_MAX_ELEMENTS)
            return LK_MAX_ELEMENTS + 1;
    return size;
}

bool lk_shape_equal(const lk_shape *a, const lk_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

lk_shape lk_shape_batch(int64_t rows, const lk_shape *example)
{
    lk_shape batch = {example->rank + 1, {rows}};
    memcpy(batch.dims + 1, example->dims, example->rank * sizeof *batch.dims);
    return batch;
}

lk_shape lk_shape_example(const lk_shape *batch)
{
    lk_shape example = {batch->rank ? batch->rank - 1 : 0, {0}};
    memcpy(example.dims, batch->dims + 1, example.rank * sizeof *example.dims);
    return example;
}

lk_shape lk_shape_reduced(lk_shape shape, lk_axes axes)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes & LK_AXIS(axis))
            shape.dims[axis] = 1;
    return shape;
}

lk_shape lk_shape_without_ones(lk_shape shape)
{
    lk_shape rest = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != 1)
            rest.dims[rest.rank++] = shape.dims[axis];
    return rest;
}

lk_text lk_shape_text(lk_shape shape)
{
    lk_text out = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis ? ", " : "",
                         shape.dims[axis]);
    out.text[used] = ']';
    return out;
}

void lk_contiguous_strides(const lk_shape *shape, int64_t *strides)
{
    uint64_t stride = 1; /* unsigned: behind an axis of size 0, the others may be of any size */
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = (int64_t)stride;
        stride *= shape->dims[axis];
    }
}

bool lk_strides_are_contiguous(const lk_shape *shape, const int64_t *strides)
{
    int64_t contiguous[LK_MAX_RANK];
    lk_contiguous_strides(shape, contiguous);
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1 && strides[axis] != contiguous[axis])
            return lk_shape_size(shape) == 0;
    return true;
}

int64_t lk_span_of(const lk_tensor *x)
{
    int64_t last = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        last += (x->shape.dims[axis] - 1) * x->strides[axis];
    return last + 1;
}

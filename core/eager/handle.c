/* Tensors as memory: making, wrapping, looking at and assigning to them. */
#include "core/eager/eager.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

lk_status lk_check_form(lk_dtype dtype, const lk_shape *shape)
{
    if ((unsigned)dtype > LK_UTF8)
        return lk_fail(LK_INVALID, "%d is not a type", (int)dtype);
    if (shape->rank < 0 || shape->rank > LK_MAX_RANK)
        return lk_fail(LK_INVALID, "a shape has from 0 to %d axes, not %d", LK_MAX_RANK,
                       shape->rank);
    lk_shape filled = *shape; /* so that no stride of an empty tensor overflows */
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0)
            return lk_fail(LK_INVALID, "the shape %s has a negative size",
                           lk_shape_text(*shape).text);
        filled.dims[axis] = lk_imax(shape->dims[axis], 1);
    }
    if (lk_shape_size(&filled) > LK_MAX_ELEMENTS)
        return lk_fail(LK_INVALID, "the shape %s is too large: the limit is 2^44 elements",
                       lk_shape_text(*shape).text);
    return LK_OK;
}

lk_status lk_check_operand(const lk_workspace *w, const lk_tensor *x)
{
    if (!w || !x)
        return lk_fail(LK_INVALID, "%s is NULL", w ? "a tensor" : "the workspace");
    if (lk_handle_of(x)->symbol ? lk_handle_of(x)->owner != w : !w->cpu)
        return lk_fail(LK_INVALID, "a tensor belongs to another workspace");
    return LK_OK;
}

lk_status lk_check_values(const lk_workspace *w, const lk_tensor *x)
{
    LK_TRY(lk_check_operand(w, x));
    if (lk_handle_of(x)->symbol)
        return lk_fail(LK_INVALID, "a symbol has no values; make a function of it, and run that");
    return lk_handle_of(x)->gpu ? lk_fail(LK_INVALID, "a tensor is on a GPU; copy it first")
                                : LK_OK;
}

lk_tensor *lk_handle_new(lk_workspace *w, lk_tensor tensor)
{
    lk_handle *handle = lk_workspace_alloc(w, sizeof *handle);
    if (!handle)
        return NULL;
    *handle = (lk_handle){tensor, .owner = w};
    return &handle->tensor;
}

lk_tensor *lk_handle_for(lk_workspace *w, lk_value symbol)
{
    lk_tensor *x = lk_handle_new(w, (lk_tensor){.dtype = symbol->dtype, .shape = symbol->shape});
    if (x)
        ((lk_handle *)x)->symbol = symbol;
    return x;
}

lk_tensor *lk_handle_allocate(lk_workspace *w, lk_dtype dtype, lk_shape shape)
{
    lk_tensor x = {.dtype = dtype, .shape = shape};
    lk_contiguous_strides(&shape, x.strides);
    x.data = lk_workspace_alloc(w, lk_tensor_bytes(&x));
    return x.data ? lk_handle_new(w, x) : NULL;
}

lk_dtype lk_tensor_dtype(const lk_tensor *x)
{
    return x ? x->dtype : LK_F32;
}

lk_shape lk_tensor_shape(const lk_tensor *x)
{
    return x ? x->shape : LK_SCALAR;
}

const int64_t *lk_tensor_strides(const lk_tensor *x)
{
    return x ? x->strides : NULL;
}

void *lk_tensor_data(const lk_tensor *x)
{
    return x ? x->data : NULL;
}

void *lk_tensor_element(const lk_tensor *x, int64_t position)
{
    int64_t offset = 0;
    for (int axis = x->shape.rank - 1; axis >= 0; position /= x->shape.dims[axis--])
        offset += position % x->shape.dims[axis] * x->strides[axis];
    return (char *)x->data + offset * lk_dtypes[x->dtype].size;
}

double lk_tensor_at(lk_workspace *w, const lk_tensor *x, int64_t position)
{
    lk_status status = lk_check_values(w, x);
    if (status == LK_OK &&
        (x->dtype == LK_UTF8 || position < 0 || position >= lk_shape_size(&x->shape)))
        status = lk_fail(LK_INVALID, "%s %s has no number at index %" PRId64,
                         lk_dtypes[x->dtype].name, lk_shape_text(x->shape).text, position);
    if (lk_workspace_note(w, __func__, status) != LK_OK)
        return NAN;
    return lk_read_element(lk_tensor_element(x, position), x->dtype, 0);
}

static lk_status check_memory(const lk_workspace *w, const void *data, lk_dtype dtype,
                              const lk_shape *shape)
{
    LK_TRY(LK_REQUIRE(w));
    LK_TRY(lk_check_form(dtype, shape));
    if (lk_shape_size(shape) > 0)
        LK_TRY(LK_REQUIRE(data));
    if ((uintptr_t)data % lk_dtypes[dtype].size != 0)
        return lk_fail(LK_INVALID, "the data is not aligned for %s", lk_dtypes[dtype].name);
    return w->cpu ? LK_OK : lk_fail(LK_INVALID, "a layer cannot use memory of its own");
}

lk_tensor *lk_tensor_wrap(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape,
                          lk_layout layout)
{
    lk_status status = check_memory(w, data, dtype, &shape);
    if (status == LK_OK && (unsigned)layout > LK_FORTRAN_ORDER)
        status = lk_fail(LK_INVALID, "%d is not a layout", (int)layout);
    if (lk_workspace_note(w, __func__, status) != LK_OK)
        return NULL;
    lk_tensor x = {data ? data : w, dtype, shape, {1}};
    if (layout == LK_C_ORDER)
        lk_contiguous_strides(&shape, x.strides);
    for (int axis = 1; layout == LK_FORTRAN_ORDER && axis < shape.rank; axis++)
        x.strides[axis] = x.strides[axis - 1] * shape.dims[axis - 1];
    return lk_handle_new(w, x);
}

lk_tensor *lk_tensor_wrap_gpu(lk_workspace *w, void *data, lk_dtype dtype, lk_shape shape, int gpu)
{
    lk_tensor *x = lk_tensor_wrap(w, data, dtype, shape, LK_C_ORDER);
    if (!x)
        return NULL;
    lk_status status =
        gpu < 0 || dtype == LK_UTF8
            ? lk_fail(LK_INVALID, "GPU %d cannot hold %s", gpu, lk_dtypes[dtype].name)
            : lk_workspace_gpu(w, gpu, &((lk_handle *)x)->gpu);
    return lk_workspace_note(w, __func__, status) == LK_OK ? x : NULL;
}

lk_tensor *lk_tensor_strings(lk_workspace *w, const char *const *strings, lk_shape shape)
{
    if (lk_workspace_note(w, __func__, check_memory(w, strings, LK_UTF8, &shape)) != LK_OK)
        return NULL;
    lk_tensor *x = lk_handle_allocate(w, LK_UTF8, shape);
    for (int64_t i = 0; x && i < lk_shape_size(&shape); i++) {
        const char *string = strings[i];
        if (lk_workspace_note(w, __func__, LK_REQUIRE(string)) != LK_OK)
            return NULL;
        char *copy = lk_workspace_alloc(w, (int64_t)strlen(string) + 1);
        if (!copy)
            return NULL;
        ((char **)x->data)[i] = memcpy(copy, string, strlen(string) + 1);
    }
    return x;
}

lk_tensor *lk_tensor_empty_like(lk_workspace *w, const lk_tensor *x)
{
    if (lk_workspace_note(w, __func__, lk_check_operand(w, x)) != LK_OK)
        return NULL;
    return w->cpu && x->dtype != LK_UTF8 ? lk_handle_allocate(w, x->dtype, x->shape)
                                         : lk_tensor_zeros(w, x->dtype, x->shape);
}

lk_tensor *lk_tensor_copy(lk_workspace *w, const lk_tensor *x)
{
    lk_device *gpu = x ? lk_handle_of(x)->gpu : NULL;
    if (!gpu) {
        lk_eager *e = LK_OP(w, x);
        return lk_eager_end(e, e->x[0]);
    }
    lk_tensor *copy = lk_tensor_empty_like(w, x);
    lk_status status =
        copy ? lk_device_download(gpu, copy->data, x->data, lk_tensor_bytes(x)) : LK_OK;
    return lk_workspace_note(w, __func__, status) == LK_OK ? copy : NULL;
}

/* The end of its memory, or with a `way` of -1 the start. */
static uintptr_t edge_of(const lk_tensor *x, int way)
{
    int64_t offset = way > 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        offset += x->strides[axis] * way > 0 ? (x->shape.dims[axis] - 1) * x->strides[axis] : 0;
    return (uintptr_t)x->data + offset * lk_dtypes[x->dtype].size;
}

static lk_tensor *assign_on_gpu(lk_workspace *w, lk_tensor *to, const lk_tensor *x)
{
    lk_device *gpu = lk_handle_of(to)->gpu;
    lk_tensor *staged = lk_tensor_assign(w, lk_tensor_empty_like(w, to), x);
    if (!staged)
        return NULL;
    lk_status status = lk_device_upload(gpu, to->data, staged->data, lk_tensor_bytes(to));
    if (status == LK_OK) /* only a download waits */
        status = lk_device_download(gpu, staged->data, to->data, lk_tensor_bytes(to) > 0);
    return lk_workspace_note(w, "lk_tensor_assign", status) == LK_OK ? to : NULL;
}

lk_tensor *lk_tensor_assign(lk_workspace *w, lk_tensor *to, const lk_tensor *x)
{
    if (to && lk_handle_of(to)->gpu)
        return assign_on_gpu(w, to, x);
    if (to && x &&
        (lk_handle_of(x)->gpu ||
         (edge_of(to, -1) < edge_of(x, 1) && edge_of(x, -1) < edge_of(to, 1))))
        x = lk_tensor_copy(w, x);
    lk_status status = lk_check_values(w, to);
    status = status == LK_OK ? lk_check_values(w, x) : status;
    for (int axis = 0; status == LK_OK && axis < to->shape.rank; axis++)
        if (to->strides[axis] == 0 && to->shape.dims[axis] > 1 && lk_shape_size(&to->shape) > 0)
            status = lk_fail(LK_INVALID, "a broadcast tensor cannot be assigned to");
    if (lk_workspace_note(w, __func__, status) != LK_OK)
        return NULL;
    lk_eager *e = LK_OP(w, to, x);
    lk_assign(e->g, e->x[0], lk_eager_cast(e->g, e->x[1], to->dtype));
    return lk_eager_finish(e) == LK_OK ? to : NULL;
}

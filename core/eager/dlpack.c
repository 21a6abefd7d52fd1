/* Tensors to and from NumPy, PyTorch and the like. */
#include "core/eager/eager.h"

#if __has_include(<dlpack/dlpack.h>)

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

enum { DL_BOOL = 6 }; /* which older headers lack */

static DLDataType type_of(lk_dtype dtype)
{
    int code = dtype == LK_BOOL             ? DL_BOOL
               : dtype == LK_BF16           ? kDLBfloat
               : lk_is_real(dtype)          ? kDLFloat
               : lk_dtypes[dtype].is_signed ? kDLInt
                                            : kDLUInt;
    return (DLDataType){(uint8_t)code, (uint8_t)(8 * lk_dtypes[dtype].size), 1};
}

static void give_back(void *argument)
{
    DLManagedTensor *managed = argument;
    if (managed->deleter)
        managed->deleter(managed);
}

static lk_status read_form(const DLManagedTensor *managed, lk_tensor *x)
{
    LK_TRY(LK_REQUIRE(managed));
    const DLTensor *given = &managed->dl_tensor;
    while (x->dtype < LK_UTF8 &&
           memcmp(&given->dtype, (DLDataType[]){type_of(x->dtype)}, sizeof given->dtype) != 0)
        x->dtype++;
    if (x->dtype == LK_UTF8)
        return lk_fail(LK_INVALID, "there is no type of code %d and %d bits", given->dtype.code,
                       given->dtype.bits);
    x->shape.rank = given->ndim;
    for (int axis = 0; axis < lk_imin(given->ndim, LK_MAX_RANK); axis++)
        x->shape.dims[axis] = given->shape[axis];
    LK_TRY(lk_check_form(x->dtype, &x->shape));
    lk_contiguous_strides(&x->shape, x->strides);
    for (int axis = 0; given->strides && axis < given->ndim; axis++)
        x->strides[axis] = given->strides[axis];
    x->data = given->data ? (char *)given->data + given->byte_offset : NULL;
    DLDeviceType kind = given->device.device_type;
    if (kind == kDLCUDA ? !lk_strides_are_contiguous(&x->shape, x->strides)
                        : kind != kDLCPU && kind != kDLCUDAHost)
        return lk_fail(LK_INVALID, "the tensor must be on the host, or dense on a CUDA GPU");
    return LK_OK;
}

lk_tensor *lk_tensor_from_dlpack(lk_workspace *w, DLManagedTensor *managed)
{
    lk_tensor form = {0};
    if (lk_workspace_note(w, __func__, read_form(managed, &form)) != LK_OK)
        return NULL;
    DLDevice device = managed->dl_tensor.device;
    lk_tensor *x = device.device_type == kDLCUDA
                       ? lk_tensor_wrap_gpu(w, form.data, form.dtype, form.shape, device.device_id)
                       : lk_tensor_wrap(w, form.data, form.dtype, form.shape, LK_C_ORDER);
    if (!x || lk_workspace_defer(w, give_back, managed) != LK_OK)
        return NULL;
    memcpy(x->strides, form.strides, sizeof x->strides);
    return x;
}

typedef struct exported {
    DLManagedTensor managed;
    lk_tensor tensor;
} exported;

static void forget(DLManagedTensor *managed)
{
    free(managed);
}

DLManagedTensor *lk_tensor_to_dlpack(lk_workspace *w, const lk_tensor *x)
{
    lk_status status = lk_check_values(w, x);
    if (status == LK_OK && x->dtype == LK_UTF8)
        status = lk_fail(LK_INVALID, "DLPack has no strings");
    exported *e = status == LK_OK ? lk_alloc(1, sizeof *e) : NULL;
    if (!e) {
        lk_workspace_note(w, __func__, status == LK_OK ? LK_NO_MEMORY : status);
        return NULL;
    }
    e->tensor = *x;
    e->managed.dl_tensor = (DLTensor){x->data,
                                      {kDLCPU, 0},
                                      x->shape.rank,
                                      type_of(x->dtype),
                                      e->tensor.shape.dims,
                                      e->tensor.strides,
                                      0};
    e->managed.deleter = forget;
    return &e->managed;
}

#else

static void *refuse(lk_workspace *w, const void *argument)
{
    (void)argument;
    lk_workspace_note(w, NULL,
                      lk_fail(LK_INVALID, "this Lockstep was built without DLPack's header"));
    return NULL;
}

lk_tensor *lk_tensor_from_dlpack(lk_workspace *w, struct DLManagedTensor *managed)
{
    return refuse(w, managed);
}

struct DLManagedTensor *lk_tensor_to_dlpack(lk_workspace *w, const lk_tensor *x)
{
    return refuse(w, x);
}

#endif

/* Sums over the ranks. They all go through one stream, in the plan's order. */
#include "core/cuda/gpu.h"

#include <stdlib.h>

static lk_status sum_on_host(lk_device *device, const lk_tensor *x, int64_t count)
{
    int64_t bytes = count * lk_dtypes[x->dtype].size;
    void *values = lk_alloc(bytes, 1);
    lk_status status = values ? lk_gpu_download(device, values, x->data, bytes) : LK_NO_MEMORY;
    if (status == LK_OK)
        status = device->collective.sum(device->collective.context, values, x->dtype, count);
    if (status == LK_OK)
        status = lk_gpu_upload(device, x->data, values, bytes);
    free(values);
    return status;
}

lk_status lk_gpu_run_collective(lk_gpu *gpu, const lk_kernel *kernel)
{
    const lk_collective *collective = &gpu->device.collective;
    const lk_tensor *x = kernel->operands;
    if (!collective->poll)
        return sum_on_host(&gpu->device, x, lk_shape_size(&x->shape));
    LK_TRY(lk_gpu_order(gpu, gpu->compute, gpu->exchange));
    LK_TRY(collective->sum(collective->context, x->data, x->dtype, lk_shape_size(&x->shape)));
    gpu->is_exchanging = true;
    return kernel->op == LK_OP_EXCHANGE ? LK_OK : lk_gpu_finish_collectives(gpu);
}

lk_status lk_gpu_finish_collectives(lk_gpu *gpu)
{
    if (!gpu->is_exchanging)
        return LK_OK;
    gpu->is_exchanging = false;
    return lk_gpu_order(gpu, gpu->exchange, gpu->compute);
}

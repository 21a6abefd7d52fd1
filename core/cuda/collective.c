/* Work with other ranks. It all goes through one stream, in the plan's order, and the time that the
 * compute stream is held up counts as communication. */
#include "core/cuda/gpu.h"

static lk_status run_on_host(lk_device *device, const lk_kernel *kernel)
{
    const lk_collective *collective = &device->collective;
    int64_t bytes = lk_tensor_bytes(kernel->operands);
    lk_scoped_region scratch = {0};
    char *copy = lk_region_alloc(&scratch, bytes, 1);
    if (!copy)
        return LK_NO_MEMORY;
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_COMMUNICATION));
    LK_TRY(lk_gpu_download(device, copy, kernel->operands->data, bytes));
    LK_TRY(lk_collective_run(collective, kernel, copy, copy));
    if (kernel->op == LK_OP_EXCHANGE)
        LK_TRY(collective->finish(collective->context));
    LK_TRY(lk_gpu_upload(device, kernel->operands->data, copy, bytes));
    return lk_stopwatch_resume(device->stopwatch);
}

lk_status lk_gpu_run_collective(lk_gpu *gpu, const lk_kernel *kernel)
{
    const lk_collective *collective = &gpu->device.collective;
    const lk_tensor *x = kernel->operands;
    if (kernel->op == LK_OP_WAIT)
        return lk_gpu_finish_collectives(gpu);
    if (!collective->poll)
        return run_on_host(&gpu->device, kernel);
    LK_TRY(lk_gpu_order(gpu, gpu->compute, gpu->exchange));
    LK_TRY(lk_collective_run(collective, kernel, x->data, x[kernel->operand_count - 1].data));
    gpu->device.is_exchanging = true;
    return kernel->op == LK_OP_EXCHANGE ? LK_OK : lk_gpu_finish_collectives(gpu);
}

lk_status lk_gpu_finish_collectives(lk_gpu *gpu)
{
    lk_device *device = &gpu->device;
    if (!device->is_exchanging)
        return LK_OK;
    device->is_exchanging = false;
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_COMMUNICATION));
    LK_TRY(lk_gpu_order(gpu, gpu->exchange, gpu->compute));
    return lk_stopwatch_resume(device->stopwatch);
}

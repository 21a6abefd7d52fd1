/* Sums over the ranks. */
#include "core/cpu/cpu.h"

lk_status lk_cpu_run_collective(lk_device *device, const lk_kernel *kernel)
{
    const lk_collective *collective = &device->collective;
    const lk_tensor *x = kernel->operands;
    return collective->sum
               ? collective->sum(collective->context, x->data, x->dtype, lk_shape_size(&x->shape))
               : LK_OK;
}

lk_status lk_cpu_finish_collectives(lk_device *device, lk_status status)
{
    (void)device;
    return status;
}

/* Work with other ranks. The time that the caller is held up counts as communication. */
#include "core/cpu/cpu.h"

lk_status lk_cpu_run_collective(lk_device *device, const lk_kernel *kernel)
{
    if (!device->collective.all_reduce)
        return LK_OK;
    if (kernel->op == LK_OP_WAIT)
        return lk_cpu_finish_collectives(device, LK_OK);
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_COMMUNICATION));
    device->is_exchanging |= kernel->op == LK_OP_EXCHANGE;
    LK_TRY(lk_collective_run(&device->collective, kernel, kernel->operands->data,
                             kernel->operands[kernel->operand_count - 1].data));
    return lk_stopwatch_resume(device->stopwatch);
}

lk_status lk_cpu_finish_collectives(lk_device *device, lk_status status)
{
    if (status != LK_OK || !device->is_exchanging)
        return status;
    device->is_exchanging = false;
    LK_TRY(lk_stopwatch_enter(device->stopwatch, LK_PHASE_COMMUNICATION));
    LK_TRY(device->collective.finish(device->collective.context));
    return lk_stopwatch_resume(device->stopwatch);
}

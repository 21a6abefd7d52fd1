/* How a device works with those of other ranks. dist/ fills it in; one rank needs none. */
#ifndef LK_CORE_DEVICE_COLLECTIVE_H
#define LK_CORE_DEVICE_COLLECTIVE_H

#include "core/device/kernel.h"

/* Arrays are changed in place unless there is a `to`. Without `poll` they are in host memory. */
typedef struct lk_collective {
    lk_status (*all_reduce)(void *context, void *data, lk_dtype dtype, int64_t count);
    void *context;

    /* Part i of `from`, of so many bytes, goes to rank i, where it becomes this rank's of `to`.
     * Only NCCL has it. */
    lk_status (*all_to_all)(void *context, void *to, const void *from, int64_t bytes);

    /* Goes on in the background, after those begun before it and until `finish` returns. */
    lk_status (*exchange)(void *context, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count);
    lk_status (*finish)(void *context);

    /* If set, work is queued on the device's collective_stream, there is no `finish`, and this says
     * whether queued work has failed. */
    lk_status (*poll)(void *context);
} lk_collective;

/* Hands the kernel to its function, with operands that may be copies of the kernel's own. */
lk_status lk_collective_run(const lk_collective *collective, const lk_kernel *kernel, void *result,
                            const void *input);

#endif

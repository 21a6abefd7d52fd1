/* The way into the CUDA back end, which needs none of NVIDIA's headers. */
#ifndef LK_CORE_CUDA_OPEN_H
#define LK_CORE_CUDA_OPEN_H

#include "core/device/device.h"

/* Whether a driver is installed and does not say that there is no GPU. It may still be unusable. */
bool lk_cuda_sees_gpu(void);

/* Opens GPU `number`, modulo the number of them. The message says what is missing. */
lk_status lk_cuda_open(int number, lk_device **device);

/* Makes the GPU's context the calling thread's until the end of the scope. Every way into the back
 * end does so, since a host program may call from any thread and may have a context of its own. */
#define LK_ENTER_CONTEXT(device) \
    __attribute__((cleanup(lk_cuda_leave), unused)) const bool entered = lk_cuda_enter(device)
bool lk_cuda_enter(const void *device);
void lk_cuda_leave(const bool *entered);

/* One line for each library and each GPU. */
void lk_cuda_describe(lk_line_sink *sink, void *context);

#endif

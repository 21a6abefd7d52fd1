/* The way into the CPU back end. */
#ifndef LK_CORE_CPU_OPEN_H
#define LK_CORE_CPU_OPEN_H

#include "core/device/device.h"

lk_status lk_cpu_open(int threads, lk_device **device);

/* If the caller may run on several NUMA nodes, binds each of the other threads to one. Memory that
 * is allocated afterwards is spread over those nodes. The caller's own binding stays. */
lk_status lk_cpu_bind_threads(lk_device *device);

/* Calls a function in the floating-point mode of kernels, so that it rounds as they do. */
lk_status lk_cpu_call_as_kernel(lk_status (*function)(void *context), void *context);

/* The instruction set and the BLAS that it would use. */
void lk_cpu_describe(lk_line_sink *sink, void *context);

#endif

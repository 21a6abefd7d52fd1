/* The way into the CUDA back end, which needs none of NVIDIA's headers. */
#ifndef LK_CORE_CUDA_OPEN_H
#define LK_CORE_CUDA_OPEN_H

#include "core/device.h"

/* Whether a driver is installed and sees a GPU. Loads nothing else. */
bool lk_cuda_sees_gpu(void);

/* Opens GPU `number`, modulo the number of them. The message says what is missing. */
lk_status lk_cuda_open(int number, lk_device **device);

/* One line for each library and each GPU. */
void lk_cuda_describe(lk_line_sink *sink, void *context);

#endif

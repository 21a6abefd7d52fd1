/* How a device sums over the ranks. dist/ fills it in; one rank needs none. */
#ifndef LK_CORE_COLLECTIVE_H
#define LK_CORE_COLLECTIVE_H

#include "core/error.h"
#include "core/tensor.h"

typedef struct lk_collective {
    lk_status (*sum)(void *context, void *data, lk_dtype dtype, int64_t count); /* in place */
    void *context;

    /* If set, `sum` takes device memory and queues its work on the device's collective_stream, and
     * this says whether queued work has failed. Otherwise `sum` takes host memory and blocks. */
    lk_status (*poll)(void *context);
} lk_collective;

#endif

/* A stopwatch's events, on the compute stream. */
#include "core/cuda/gpu.h"

static lk_status record(void *gpu, void **event)
{
    LK_ENTER_CONTEXT(gpu);
    if (!*event)
        LK_TRY(LK_DRIVER(cuEventCreate, (CUevent *)event, CU_EVENT_DEFAULT));
    return LK_DRIVER(cuEventRecord, *event, ((lk_gpu *)gpu)->compute);
}

static lk_status elapsed(void *gpu, void *earlier, void *later, double *seconds)
{
    LK_ENTER_CONTEXT(gpu);
    float milliseconds = 0;
    LK_TRY(LK_DRIVER(cuEventElapsedTime, &milliseconds, earlier, later));
    *seconds = 1e-3 * milliseconds;
    return LK_OK;
}

static void destroy(void *gpu, void *event)
{
    LK_ENTER_CONTEXT(gpu);
    lk_driver.cuEventDestroy(event);
}

lk_timer lk_gpu_timer(lk_gpu *gpu)
{
    return (lk_timer){record, elapsed, destroy, gpu};
}

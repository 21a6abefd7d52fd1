/* Times kernels for a profile, by the events between them. */
#include "core/device/profile.h"
#include "core/cuda/gpu.h"

lk_status lk_gpu_mark(lk_gpu *gpu, struct lk_timing *ended)
{
    if (gpu->mark_count == LK_MARKS) {
        LK_TRY(lk_gpu_read_marks(gpu));
        CUevent last = gpu->marks[LK_MARKS - 1].event;
        gpu->marks[LK_MARKS - 1].event = gpu->marks[0].event;
        gpu->marks[gpu->mark_count++].event = last;
    }
    lk_gpu_timestamp *mark = &gpu->marks[gpu->mark_count++];
    mark->ended = ended;
    if (!mark->event)
        LK_TRY(LK_DRIVER(cuEventCreate, &mark->event, CU_EVENT_DEFAULT));
    return LK_DRIVER(cuEventRecord, mark->event, gpu->compute);
}

lk_status lk_gpu_read_marks(lk_gpu *gpu)
{
    LK_TRY(lk_gpu_drain(gpu));
    for (const lk_gpu_timestamp *mark = gpu->marks + 1; mark < gpu->marks + gpu->mark_count;
         mark++) {
        float milliseconds = 0;
        LK_TRY(LK_DRIVER(cuEventElapsedTime, &milliseconds, mark[-1].event, mark->event));
        mark->ended->seconds += 1e-3 * milliseconds;
        mark->ended->calls++;
    }
    gpu->mark_count = 0;
    return LK_OK;
}

void lk_gpu_forget_marks(lk_gpu *gpu)
{
    for (int i = 0; i < LK_MARKS && gpu->marks[i].event; i++)
        lk_driver.cuEventDestroy(gpu->marks[i].event);
}

/* Timing by events on the compute stream: a stopwatch's laps, and a profile's kernels. */
#include "core/cuda/gpu.h"
#include "core/device/profile.h"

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

lk_status lk_gpu_mark(lk_gpu *gpu, struct lk_timing *ended)
{
    if (gpu->mark_count == LK_MARKS) {
        LK_TRY(lk_gpu_read_marks(gpu));
        void *last = gpu->marks[LK_MARKS - 1].event;
        gpu->marks[LK_MARKS - 1].event = gpu->marks[0].event;
        gpu->marks[gpu->mark_count++].event = last;
    }
    lk_gpu_timestamp *mark = &gpu->marks[gpu->mark_count++];
    mark->ended = ended;
    return record(gpu, &mark->event);
}

lk_status lk_gpu_read_marks(lk_gpu *gpu)
{
    LK_TRY(lk_gpu_drain(gpu));
    for (const lk_gpu_timestamp *mark = gpu->marks + 1; mark < gpu->marks + gpu->mark_count;
         mark++) {
        double seconds = 0;
        LK_TRY(elapsed(gpu, mark[-1].event, mark->event, &seconds));
        mark->ended->seconds += seconds;
        mark->ended->calls++;
    }
    gpu->mark_count = 0;
    return LK_OK;
}

void lk_gpu_forget_marks(lk_gpu *gpu)
{
    for (int i = 0; i < LK_MARKS && gpu->marks[i].event; i++)
        destroy(gpu, gpu->marks[i].event);
}

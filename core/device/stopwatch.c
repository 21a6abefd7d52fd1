#include "core/device/stopwatch.h"

#include "core/base/clock.h"

const char *const lk_phase_names[LK_PHASE_COUNT] = {"data", "compute", "communication", "update"};

lk_status lk_stopwatch_enter(lk_stopwatch *watch, lk_phase phase)
{
    if (!watch || (watch->count > 0 && watch->laps[watch->count - 1].phase == phase))
        return LK_OK;
    if (watch->count == watch->capacity)
        LK_TRY(LK_APPEND(&watch->region, watch->laps, watch->capacity, (lk_lap){0}));
    lk_lap *lap = &watch->laps[watch->count++];
    lap->phase = phase;
    lap->start = lk_now();
    return watch->timer.record ? watch->timer.record(watch->timer.device, &lap->event) : LK_OK;
}

lk_status lk_stopwatch_resume(lk_stopwatch *watch)
{
    return watch ? lk_stopwatch_enter(watch, watch->laps[watch->count - 2].phase) : LK_OK;
}

lk_status lk_stopwatch_read(lk_stopwatch *watch)
{
    double stop = lk_now();
    for (int i = 0; watch->timer.elapsed && i < watch->count; i++) {
        double seconds = 0;
        LK_TRY(watch->timer.elapsed(watch->timer.device, watch->laps[i].event,
                                    watch->laps[watch->count - 1].event, &seconds));
        watch->laps[i].start = stop - seconds;
    }
    return LK_OK;
}

void lk_stopwatch_free(lk_stopwatch *watch)
{
    for (int i = 0; i < watch->capacity; i++)
        if (watch->laps[i].event)
            watch->timer.destroy(watch->timer.device, watch->laps[i].event);
    lk_region_free(&watch->region);
}

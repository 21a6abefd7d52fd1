#include "dist/runtime/telemetry.h"

void lk_telemetry_free(lk_telemetry *t)
{
    LK_EACH (watch, &t->watches[0], LK_READBACK_SLOTS)
        lk_stopwatch_free(watch);
    lk_region_free(&t->profile.region);
    lk_region_free(&t->step_times.region);
}

lk_stopwatch *lk_telemetry_begin_step(lk_telemetry *t, int64_t step, lk_timer timer)
{
    lk_stopwatch *watch = &t->watches[step % LK_READBACK_SLOTS];
    watch->timer = timer;
    watch->count = 0;
    t->launched_step = step;
    lk_profile_begin_step(&t->profile);
    return watch;
}

lk_status lk_telemetry_end_step(lk_telemetry *t, int64_t step)
{
    lk_stopwatch *watch = &t->watches[step % LK_READBACK_SLOTS];
    LK_TRY(lk_stopwatch_read(watch));
    t->step_ended = watch->count > 0 ? watch->laps[watch->count - 1].start : lk_now();
    lk_step_times_add(&t->step_times, watch);
    for (int i = 0; i + 1 < watch->count; i++)
        lk_tracer_note(&t->tracer, LK_TRACK_STEPS, lk_phase_names[watch->laps[i].phase], step,
                       watch->laps[i].start, watch->laps[i + 1].start);
    return LK_OK;
}

void lk_telemetry_note_exchange(void *telemetry, lk_exchange_kind kind, double start, double end)
{
    static const char *const names[] = {
        [LK_REDUCE_SCATTER] = "reduce", [LK_ALL_GATHER] = "gather", [LK_ALL_REDUCE] = "sum"};
    lk_telemetry *t = telemetry;
    lk_tracer_note(&t->tracer, LK_TRACK_EXCHANGES, names[kind & LK_ALL_REDUCE], t->launched_step,
                   start, end);
}

/* Where the time of steps goes: the log's timings, --trace and --profile. It starts as zeros. */
#ifndef LK_DIST_RUNTIME_TELEMETRY_H
#define LK_DIST_RUNTIME_TELEMETRY_H

#include "core/device/profile.h"
#include "dist/runtime/step_times.h"
#include "dist/runtime/tracer.h"

typedef struct lk_telemetry {
    lk_profile profile;
    lk_step_times step_times;
    lk_tracer tracer;
    lk_stopwatch watches[LK_READBACK_SLOTS]; /* one for each step that may be in flight */
    int64_t launched_step;
    double step_ended; /* the one that was collected last; the CPU has since done another */
} lk_telemetry;

void lk_telemetry_free(lk_telemetry *telemetry);

/* Before a step is queued. Returns the stopwatch for its phases. */
lk_stopwatch *lk_telemetry_begin_step(lk_telemetry *telemetry, int64_t step, lk_timer timer);

/* Once the device has finished the step: adds its phases to the timings and the trace. */
lk_status lk_telemetry_end_step(lk_telemetry *telemetry, int64_t step);

/* An observer for lk_mpi_queue_options. */
void lk_telemetry_note_exchange(void *telemetry, lk_exchange_kind kind, double start, double end);

#endif

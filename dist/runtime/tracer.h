/* --trace: each rank records what it does, and now and then rank 0 writes the events of all. */
#ifndef LK_DIST_RUNTIME_TRACER_H
#define LK_DIST_RUNTIME_TRACER_H

#include "dist/comm/world.h"
#include "io/run/timeline.h"

enum { LK_TRACK_STEPS, LK_TRACK_EXCHANGES, LK_TRACK_WRITES, LK_TRACK_COUNT };

/* A zeroed tracer records nothing. */
typedef struct lk_tracer {
    lk_world *world;
    lk_timeline *file; /* on rank 0 */
    double origin;
    double busy_until[LK_TRACK_COUNT];
    lk_interval *events;
    int64_t count, capacity;
    bool has_lost_events;
} lk_tracer;

/* These three are collective. Closing returns `status` unless that is LK_OK. */
lk_status lk_tracer_open(lk_tracer *tracer, lk_world *world, const char *path);
lk_status lk_tracer_flush(lk_tracer *tracer);
lk_status lk_tracer_close(lk_tracer *tracer, lk_status status);

/* The times are by lk_now. */
void lk_tracer_note(lk_tracer *tracer, int track, const char *name, int64_t step, double start,
                    double end);

#endif

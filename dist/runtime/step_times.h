/* Where the time of steps goes, on all ranks, from one line of the log to the next. */
#ifndef LK_DIST_RUNTIME_STEP_TIMES_H
#define LK_DIST_RUNTIME_STEP_TIMES_H

#include "core/device/stopwatch.h"
#include "dist/comm/world.h"

typedef struct lk_phase_times {
    double seconds[LK_PHASE_COUNT];
} lk_phase_times;

/* Lines of the log in a row in which a rank was late. */
typedef struct lk_straggler {
    int64_t lines, steps;
    double own, usual; /* seconds of data and compute: its own, and the median rank's */
    double data;       /* of its own */
} lk_straggler;

typedef struct lk_step_times {
    lk_world *world;
    lk_region region;
    lk_phase_times sums;
    int64_t timed_steps;

    /* For each rank */
    lk_phase_times *means;
    double *work;
    lk_straggler *stragglers;
    bool has_named_one;
} lk_step_times;

/* Before a run. `times` may be zeros. */
lk_status lk_step_times_reset(lk_step_times *times, lk_world *world);

void lk_step_times_add(lk_step_times *times, const lk_stopwatch *watch);

/* Collective, after `steps` steps. Gives the means over those that were timed and over the ranks.
 * Once in a run, `warning` may name a straggler. */
lk_status lk_step_times_reduce(lk_step_times *times, int64_t steps, lk_phase_times *means,
                               lk_text *warning);

#endif

#ifndef LK_CORE_BASE_CLOCK_H
#define LK_CORE_BASE_CLOCK_H

#include <time.h>

static inline double lk_seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Seconds, on a clock that is never set. */
static inline double lk_now(void)
{
    return lk_seconds_on(CLOCK_MONOTONIC);
}

#endif

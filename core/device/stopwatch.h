/* Divides a device's time in one step among phases, without making the host wait for it. */
#ifndef LK_CORE_DEVICE_STOPWATCH_H
#define LK_CORE_DEVICE_STOPWATCH_H

#include "core/base/memory.h"

typedef enum lk_phase {
    LK_PHASE_DATA,
    LK_PHASE_COMPUTE,
    LK_PHASE_COMMUNICATION, /* that nothing hides */
    LK_PHASE_UPDATE,
    LK_PHASE_COUNT
} lk_phase;

extern const char *const lk_phase_names[LK_PHASE_COUNT];

/* It lasts until the next one starts. */
typedef struct lk_lap {
    lk_phase phase;
    double start; /* by lk_now */
    void *event;
} lk_lap;

/* For a device that works behind the host: events in its queue. `record` may create one. */
typedef struct lk_timer {
    lk_status (*record)(void *device, void **event);
    lk_status (*elapsed)(void *device, void *earlier, void *later, double *seconds);
    void (*destroy)(void *device, void *event);
    void *device;
} lk_timer;

/* With only `timer` set, it is new. A timer of zeros stands for the host's clock. */
typedef struct lk_stopwatch {
    lk_timer timer;
    lk_region region;
    lk_lap *laps;
    int count, capacity; /* a count of 0 starts it anew */
} lk_stopwatch;

/* These do nothing given NULL. Entering LK_PHASE_COUNT stops the watch. */
lk_status lk_stopwatch_enter(lk_stopwatch *watch, lk_phase phase);

/* Goes back to the phase before this one. */
lk_status lk_stopwatch_resume(lk_stopwatch *watch);

/* Just after the device has reached the stop: gives every lap its start. */
lk_status lk_stopwatch_read(lk_stopwatch *watch);
void lk_stopwatch_free(lk_stopwatch *watch);

#endif

/* The timeout. A wait fails, and its rank leaves the world, once no rank has begun an activity or
 * sent a heartbeat for so long. */
#ifndef LK_DIST_COMM_WATCHDOG_H
#define LK_DIST_COMM_WATCHDOG_H

#include "dist/comm/world.h"

enum { LK_NO_STEP = -1 };

void lk_world_set_timeout(lk_world *world, double seconds);
void lk_world_begin(lk_world *world, int64_t step, const char *activity);
void lk_world_beat(lk_world *world);

/* For a loop that waits for a device. Fails once the timeout has passed. */
lk_status lk_world_watch(lk_world *world);

/* Sets the timeout for work outside steps and starts the heartbeat, if MPI grants threads. */
void lk_world_guard(lk_world *world, double seconds, const char *activity);

/* Ends any timeout. Returns the watchdog's own failure if it has one, and otherwise `status`. */
lk_status lk_world_unguard(lk_world *world, lk_status status);

/* Until it is stopped, whatever keeps the calling thread busy counts as progress. */
void lk_world_start_heartbeat(lk_world *world);
void lk_world_stop_heartbeat(lk_world *world);

#endif

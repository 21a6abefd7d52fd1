/* The collectives of a world. With one rank each is free, and MPI is never started. */
#ifndef LK_DIST_COMM_WORLD_H
#define LK_DIST_COMM_WORLD_H

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "lockstep/trainer.h"

#include <signal.h>

int lk_world_node_count(const lk_world *world);
int lk_world_node_size(const lk_world *world);
int lk_world_node_rank(const lk_world *world);

/* "rank 3 on HOST" */
lk_text lk_world_name(const lk_world *world, int rank);

/* For a failure amid collectives, which the other ranks cannot be told of. Returns `status`. */
lk_status lk_world_leave_on_failure(lk_world *world, lk_status status);

/* Lets MPI move other ranks' messages along while this one waits for something else. */
void lk_world_make_progress(lk_world *world);

/* dist/comm/watchdog.c. With a timeout, a wait fails, and its rank leaves the world, once no rank
 * has begun an activity or sent a heartbeat for so long. A loop that waits for a device calls the
 * last. */
enum { LK_NO_STEP = -1 };

void lk_world_set_timeout(lk_world *world, double seconds);
void lk_world_begin(lk_world *world, int64_t step, const char *activity);
void lk_world_beat(lk_world *world);
lk_status lk_world_watch(lk_world *world);

/* The timeout for work outside steps, with a lookout; there is none if MPI grants no threads. The
 * second ends any timeout, and gives `status` or else the watchdog's own failure. */
void lk_world_guard(lk_world *world, double seconds, const char *activity);
lk_status lk_world_unguard(lk_world *world, lk_status status);

/* dist/comm/heartbeat.c. In between, whatever keeps the calling thread busy counts as progress. */
void lk_world_start_heartbeat(lk_world *world);
void lk_world_stop_heartbeat(lk_world *world);

/* dist/comm/cancel.c. All ranks set it together, and it rings on all soon after one has a cause.
 * Long loops check it, on any thread, and fail with LK_STOPPED; that must still be agreed on. */
typedef struct lk_stop_cause {
    const volatile sig_atomic_t *flag; /* optional */
    double deadline;                   /* by lk_now */
    double grace;                      /* seconds in which the work may yet end by itself */
} lk_stop_cause;

void lk_world_arm_cancel(lk_world *world, lk_stop_cause cause);
void lk_world_disarm_cancel(lk_world *world);
bool lk_world_is_stopping(lk_world *world);
lk_status lk_world_check_cancelled(lk_world *world);

/* In place; the type is f32 or f64. */
lk_status lk_world_all_reduce(lk_world *world, void *values, lk_dtype dtype, int64_t count);

/* As in lk_collective, for two ranks or more. */
lk_status lk_world_all_to_all(lk_world *world, void *to, const void *from, int64_t bytes);

/* From rank 0. A text is copied into `region` on the others. */
lk_status lk_world_broadcast(lk_world *world, void *bytes, int64_t size);
lk_status lk_world_broadcast_text(lk_world *world, lk_region *region, char **text);

/* Rank 0 takes what `sender` gives. Only those two call it. */
lk_status lk_world_send_to_root(lk_world *world, int sender, void *bytes, int64_t size);

/* `all` gets each rank's `size` bytes: of every rank, or of those on this node. */
lk_status lk_world_all_gather(lk_world *world, const void *own, int size, void *all);
lk_status lk_world_all_gather_on_node(lk_world *world, const void *own, int size, void *all);

lk_text lk_world_library(void);

/* dist/comm/affinity.c: how many threads this rank should run, and a notice if cores lie idle. */
lk_status lk_world_count_threads(lk_world *world, int *threads, lk_text *warning);

/* Collective. Open MPI binds each of one or two ranks to a single core. Unless that was asked for,
 * this gives the calling thread all of the job's cores on its node. */
lk_status lk_world_undo_default_binding(lk_world *world);

/* This rank's host, and the cores that it may run on. */
lk_text lk_describe_binding(void);

#endif

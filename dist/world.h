/* The collectives of a world. With one rank each is free, and MPI is never started. */
#ifndef LK_DIST_WORLD_H
#define LK_DIST_WORLD_H

#include "core/clock.h"
#include "core/memory.h"
#include "core/tensor.h"
#include "lockstep/trainer.h"

int lk_world_node_count(const lk_world *world);
int lk_world_node_size(const lk_world *world);
int lk_world_node_rank(const lk_world *world);

/* "rank 3 on HOST" */
lk_text lk_world_name(const lk_world *world, int rank);

/* For a failure amid collectives, which the other ranks cannot be told of. Returns `status`. */
lk_status lk_world_leave_on_failure(lk_world *world, lk_status status);

/* Lets MPI move other ranks' messages along while this one waits for something else. */
void lk_world_make_progress(lk_world *world);

/* dist/watchdog.c. With a timeout, a wait fails, and its rank leaves the world, once no rank has
 * begun an activity or given a pulse for so long. A loop that waits for a device calls the last. */
void lk_world_set_timeout(lk_world *world, double seconds);
void lk_world_begin(lk_world *world, int64_t step, const char *activity);
void lk_world_pulse(lk_world *world);
lk_status lk_world_watch(lk_world *world);

/* In place; the type is f32 or f64. */
lk_status lk_world_sum(lk_world *world, void *values, lk_dtype dtype, int64_t count);

/* As in lk_collective, for two ranks or more. */
lk_status lk_world_all_to_all(lk_world *world, void *to, const void *from, int64_t bytes);

/* From rank 0. A text is copied into `region` on the others. */
lk_status lk_world_broadcast(lk_world *world, void *bytes, int64_t size);
lk_status lk_world_broadcast_text(lk_world *world, lk_region *region, char **text);

/* Rank 0 takes what `sender` gives. Only those two call it. */
lk_status lk_world_collect(lk_world *world, int sender, void *bytes, int64_t size);

/* `all` gets each rank's `size` bytes: of every rank, or of those on this node. */
lk_status lk_world_share(lk_world *world, const void *own, int size, void *all);
lk_status lk_world_share_on_node(lk_world *world, const void *own, int size, void *all);

lk_text lk_world_library(void);

/* dist/cores.c: how many threads this rank should run, and a notice if cores lie idle. */
lk_status lk_world_count_threads(lk_world *world, int *threads, lk_text *notice);

/* This rank's host, and the cores that it may run on. */
lk_text lk_describe_binding(void);

#endif

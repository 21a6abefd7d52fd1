/* The collectives of a world. With one rank each is free, and MPI is never started. */
#ifndef LK_DIST_COMM_WORLD_H
#define LK_DIST_COMM_WORLD_H

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "lockstep/trainer.h"

/* Bytes of a node's shared memory: that each rank has there, and that all have in common. */
typedef struct lk_window_size {
    int64_t own, common;
} lk_window_size;

int lk_world_node_count(const lk_world *world);
int lk_world_node_size(const lk_world *world);
int lk_world_node_rank(const lk_world *world);

/* "rank 3 on HOST" */
lk_text lk_world_name(const lk_world *world, int rank);

/* For a failure amid collectives, which the other ranks cannot be told of. Returns `status`. */
lk_status lk_world_leave_on_failure(lk_world *world, lk_status status);

/* Lets MPI move other ranks' messages along while this one waits for something else. */
void lk_world_make_progress(lk_world *world);

/* In place; the type is f32 or f64. */
lk_status lk_world_all_reduce(lk_world *world, void *values, lk_dtype dtype, int64_t count);

/* From rank 0. A text is copied into `region` on the others. */
lk_status lk_world_broadcast(lk_world *world, void *bytes, int64_t size);
lk_status lk_world_broadcast_text(lk_world *world, lk_region *region, char **text);

/* Rank 0 takes what `sender` gives. Only those two call it. */
lk_status lk_world_send_to_root(lk_world *world, int sender, void *bytes, int64_t size);

/* `all` gets each rank's `size` bytes. */
lk_status lk_world_all_gather(lk_world *world, const void *own, int size, void *all);

/* The same among the ranks of a node, into `region`. If any rank has no room, it fails on all. */
lk_status lk_world_collect_on_node(lk_world *world, lk_region *region, const void *own, int size,
                                   void **all);

#endif

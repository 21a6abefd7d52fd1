/* Moves the state between the devices of all ranks and rank 0's snapshot. The other ranks never
 * hold more than a bucket of it on their hosts. */
#ifndef LK_DIST_TRAIN_SNAPSHOT_H
#define LK_DIST_TRAIN_SNAPSHOT_H

#include "dist/train/train_state.h"

/* On rank 0: gives the state a snapshot of zeros. */
lk_status lk_snapshot_reset(lk_train_state *state);

/* On rank 0: the same, with the initial parameters, or with those that the program has set. */
lk_status lk_snapshot_initialize(lk_train_state *state);

/* On rank 0: lets the snapshot's average of a parameter, if it has one, start at its value. */
void lk_snapshot_restart_average(lk_train_state *state, const lk_parameter *p);

/* Collective. Copies the snapshot and rank 0's progress to all ranks, and frees the snapshot. */
lk_status lk_snapshot_broadcast(lk_train_state *state);

/* Collective. Copies the state, with each rank's shard of the moments, into the snapshot. */
lk_status lk_snapshot_take(lk_train_state *state);

/* Collective. Unless the state has values, puts it at step 0 with the initial parameters. */
lk_status lk_state_ensure_values(lk_train_state *state);

#endif

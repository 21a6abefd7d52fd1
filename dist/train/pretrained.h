/* --init: parameters by name, from a checkpoint or from another program's file. */
#ifndef LK_DIST_TRAIN_PRETRAINED_H
#define LK_DIST_TRAIN_PRETRAINED_H

#include "dist/train/train_state.h"

/* On rank 0, into the snapshot. With `partial` the file may lack some parameters. `unused` has
 * patterns for the trained tensors that the model may do without. */
lk_status lk_state_load_pretrained(lk_train_state *state, const char *path, bool partial,
                                   lk_names unused);

/* The same from the job's `init`, if it has one, unless the caller has set parameters already. */
lk_status lk_state_load_job_init(lk_train_state *state);

#endif

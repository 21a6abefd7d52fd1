/* --init: parameters by name, from a checkpoint or from another program's file. */
#ifndef LK_DIST_TRAIN_PRETRAINED_H
#define LK_DIST_TRAIN_PRETRAINED_H

#include "dist/train/train_state.h"

/* On rank 0, while the others serve it. A file that is refused leaves the values alone, if the
 * state has any. With `partial` the file may lack some parameters. `unused` has
 * patterns for the trained tensors that the model may do without. */
lk_status lk_state_load_pretrained(lk_train_state *state, const char *path, bool partial,
                                   lk_names unused);

/* The same from the job's `init`, if it has one, unless the caller has set parameters already. */
lk_status lk_state_load_job_init(lk_train_state *state);

/* Collective. Unless the state has values, puts it at step 0 with the initial parameters. */
lk_status lk_state_ensure_values(lk_train_state *state);

#endif

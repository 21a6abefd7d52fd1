/* On rank 0, while the others serve it: loads the state from a checkpoint, and writes it as one.
 * If the state has values already, a checkpoint that cannot be read whole leaves them alone. */
#ifndef LK_DIST_TRAIN_STATE_CHECKPOINT_H
#define LK_DIST_TRAIN_STATE_CHECKPOINT_H

#include "dist/train/state_transfer.h"
#include "io/job/job.h"
#include "io/run/checkpoint_writer.h"

/* The parameters and their average, which takes their place in a state for inference. */
lk_status lk_state_load_weights(lk_train_state *state, lk_checkpoint *checkpoint);

/* After the progress: the same, and the optimizer's state. */
lk_status lk_state_load(lk_train_state *state, lk_checkpoint *checkpoint);

/* The same for the checkpoint of another job, whose text is `job`. The optimizer is reset
 * unless that job has the same one, and all of its state. */
lk_status lk_state_adopt(lk_train_state *state, lk_checkpoint *checkpoint, const char *job);

/* Leaves the file for lk_checkpoint_finish, whatever the outcome. Training may then go on. */
lk_status lk_state_save(lk_train_state *state, const lk_job *job, const char *path,
                        lk_checkpoint_writer **writer);

/* The most memory that saving or loading takes on rank 0. */
int64_t lk_saving_bytes(const lk_buffer_layout *layout);

/* For an array of f32 or f64. */
bool lk_array_is_finite(const lk_tensor *array);

#endif

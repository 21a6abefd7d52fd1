/* On rank 0: reads a checkpoint's arrays into the snapshot, and writes a snapshot as one. */
#ifndef LK_DIST_TRAIN_STATE_CHECKPOINT_H
#define LK_DIST_TRAIN_STATE_CHECKPOINT_H

#include "dist/train/train_state.h"
#include "io/job/job.h"

/* The optimizer's state is left as zeros, and the average starts at the parameters. */
lk_status lk_state_load_parameters(lk_train_state *state, lk_checkpoint *checkpoint);

/* After the parameters. In a state for inference, the average takes their place. */
lk_status lk_state_load_average(lk_train_state *state, lk_checkpoint *checkpoint);

/* After the parameters and the progress: the average, and the optimizer's state. */
lk_status lk_state_load_optimizer(lk_train_state *state, lk_checkpoint *checkpoint);

/* The same for the checkpoint of another job, whose text is `job`. The optimizer is reset
 * unless that job has the same one, and all of its state. */
lk_status lk_state_adopt_optimizer(lk_train_state *state, lk_checkpoint *checkpoint,
                                   const char *job);

/* It reads nothing that training changes, so another thread may call it. */
lk_status lk_snapshot_save(const lk_snapshot *snapshot, const lk_buffer_layout *layout,
                           const lk_job *job, const lk_progress *progress, const char *path);

/* For an array of f32 or f64. */
bool lk_array_is_finite(const lk_tensor *array);

#endif

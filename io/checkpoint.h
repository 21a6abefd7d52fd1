/* Checkpoint files. docs/checkpoints.md describes the layout. */
#ifndef LK_IO_CHECKPOINT_H
#define LK_IO_CHECKPOINT_H

#include "core/memory.h"
#include "core/tensor.h"

/* Where a run stands. */
typedef struct lk_progress {
    int64_t step;
    int64_t epoch, position; /* epochs finished, and examples taken from the current one */
    int64_t examples;        /* in the training set */
    int64_t validation_examples;
    int64_t shuffle_version;
    int64_t updates;
    double loss;                                    /* of the last step */
    int64_t logged_step, validated_step, best_step; /* 0 for never */
    int64_t stale_validations; /* since early stopping's metric last improved */
    double best_score, stopping_score;
    double loss_scale;
    int64_t steps_at_scale; /* since it last changed */
    double seconds;
} lk_progress;

typedef struct lk_checkpoint lk_checkpoint;

/* Opens any HDF5 file. Only lk_checkpoint_read_header requires it to be a checkpoint. */
lk_status lk_checkpoint_open(const char *path, lk_checkpoint **checkpoint);
void lk_checkpoint_close(lk_checkpoint *checkpoint);
lk_status lk_checkpoint_read_header(lk_checkpoint *checkpoint, lk_region *region, char **job,
                                    lk_progress *progress);
lk_status lk_checkpoint_read_shape(lk_checkpoint *checkpoint, const char *field, lk_shape *shape);

/* Whether one of those calls has failed through a fault of the file. Being newer is none. */
bool lk_checkpoint_is_damaged(const lk_checkpoint *checkpoint);

/* An array is the parameter `name` if `moment` is NULL, and otherwise what the optimizer keeps for
 * it. */
bool lk_checkpoint_has(lk_checkpoint *checkpoint, const char *moment, const char *name);

/* Converts to the array's type, and refuses another shape. */
lk_status lk_checkpoint_read(lk_checkpoint *checkpoint, const char *moment, const char *name,
                             const lk_tensor *array);
lk_status lk_checkpoint_list(lk_checkpoint *checkpoint,
                             lk_status (*visit)(void *context, const char *name), void *context);

/* A new checkpoint is built in memory, so that HDF5 never meets a full disk. */
lk_status lk_checkpoint_create(const char *job, const lk_progress *progress,
                               lk_checkpoint **checkpoint);
lk_status lk_checkpoint_write_shape(lk_checkpoint *checkpoint, const char *field,
                                    const lk_shape *shape);
lk_status lk_checkpoint_write(lk_checkpoint *checkpoint, const char *moment, const char *name,
                              const lk_tensor *array);

/* After this it can only be closed. */
lk_status lk_checkpoint_publish(lk_checkpoint *checkpoint, const char *path);

/* Whether one thread may write a checkpoint while others read data. */
bool lk_checkpoints_allow_threads(void);

#endif

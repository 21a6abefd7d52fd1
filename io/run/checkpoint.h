/* Checkpoint files. docs/checkpoints.md describes the layout. */
#ifndef LK_IO_RUN_CHECKPOINT_H
#define LK_IO_RUN_CHECKPOINT_H

#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "io/dataset/fingerprint.h"
#include "io/dataset/leak.h"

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

    int64_t applied_steps, skipped_steps; /* in this run, without any that it resumed */
    int64_t unlogged_losses;              /* the finite ones since `logged_step` */
    double loss_sum, loss_max;            /* of those */
    lk_partition partition;               /* if a fraction is held out */
    uint64_t origin, origin_path;         /* fingerprints of the file of --init or --resume, or 0 */
    int64_t job_version; /* what the keys mean that the run's job file leaves out */
} lk_progress;

enum { LK_JOB_VERSION = 2, LK_UNKNOWN_ORIGIN = 1 };

/* The data that a run has seen. All is empty if that is not known. */
typedef struct lk_provenance {
    lk_fingerprints train, validation;
    lk_trained_shards trained;
} lk_provenance;

/* All that a checkpoint holds besides its arrays. */
typedef struct lk_header {
    char *job;
    lk_progress progress;
    lk_provenance provenance;
} lk_header;

typedef struct lk_checkpoint lk_checkpoint;

/* Opens any HDF5 file. Only lk_checkpoint_read_header requires it to be a checkpoint. */
lk_status lk_checkpoint_open(const char *path, lk_checkpoint **checkpoint);
void lk_checkpoint_close(lk_checkpoint *checkpoint);

/* That of an older format is migrated to the current one. */
lk_status lk_checkpoint_read_header(lk_checkpoint *checkpoint, lk_region *region,
                                    lk_header *header);
lk_status lk_checkpoint_read_shape(lk_checkpoint *checkpoint, const char *field, lk_shape *shape,
                                   bool *is_wide);

/* Whether one of those calls has failed through a fault of the file. Being newer is none. */
bool lk_checkpoint_is_damaged(const lk_checkpoint *checkpoint);

/* An array is the parameter `name` if `moment` is NULL, and otherwise what the optimizer keeps for
 * it. */
bool lk_checkpoint_has(lk_checkpoint *checkpoint, const char *moment, const char *name);

/* False unless it has such a parameter of numbers. */
bool lk_checkpoint_find_parameter(lk_checkpoint *checkpoint, const char *name, lk_shape *shape);

/* Converts to the array's type, and refuses another shape. */
lk_status lk_checkpoint_read(lk_checkpoint *checkpoint, const char *moment, const char *name,
                             const lk_tensor *array);
lk_status lk_checkpoint_list(lk_checkpoint *checkpoint,
                             lk_status (*visit)(void *context, const char *name), void *context);

/* A new checkpoint is built in memory, so that HDF5 never meets a full disk. */
lk_status lk_checkpoint_create(const lk_header *header, lk_checkpoint **checkpoint);
lk_status lk_checkpoint_write_shape(lk_checkpoint *checkpoint, const char *field,
                                    const lk_shape *shape, bool is_wide);
lk_status lk_checkpoint_write(lk_checkpoint *checkpoint, const char *moment, const char *name,
                              const lk_tensor *array);

/* After this it can only be closed. */
lk_status lk_checkpoint_publish(lk_checkpoint *checkpoint, const char *path);

/* Whether one thread may write a checkpoint while others read data. */
bool lk_checkpoints_allow_threads(void);

#endif

/* The job that a checkpoint stores. */
#ifndef LK_IO_RUN_CHECKPOINT_JOB_H
#define LK_IO_RUN_CHECKPOINT_JOB_H

#include "io/job/job.h"
#include "io/run/checkpoint.h"
#include "lockstep/trainer.h"

/* Reads the job and the progress, and makes the model from the stored shapes. `changes` are
 * KEY=VALUE. The job must be freed even on failure. */
lk_status lk_job_from_checkpoint(lk_checkpoint *checkpoint, const char *path, lk_names changes,
                                 lk_job *job, lk_progress *progress);

#endif

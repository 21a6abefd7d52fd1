/* What a job's classes are called. */
#ifndef LK_IO_JOB_CLASSIFIER_H
#define LK_IO_JOB_CLASSIFIER_H

#include "io/job/job.h"
#include "lockstep/trainer.h"

/* None unless the output is a field with one list of them. */
lk_names lk_output_class_names(lk_region *region, const lk_job *job, lk_output_id output);

/* Those of the job's target; none if it has several sets of classes. */
lk_names lk_job_class_names(lk_region *region, const lk_job *job);

#endif

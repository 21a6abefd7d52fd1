/* Whether a job classifies, and what its classes are called. */
#ifndef LK_IO_JOB_CLASSIFIER_H
#define LK_IO_JOB_CLASSIFIER_H

#include "io/job/job.h"
#include "lockstep/trainer.h"

/* The first loss or metric that compares classes, or NULL. */
const lk_criterion *lk_find_classifier(const lk_model *model);

/* None unless the output is a field with one list of them. */
lk_names lk_output_class_names(lk_region *region, const lk_job *job, lk_output_id output);

/* Those of the job's target; none if it has several sets of classes. */
lk_names lk_job_class_names(lk_region *region, const lk_job *job);

#endif

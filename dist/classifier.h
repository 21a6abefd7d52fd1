/* Whether a job classifies, and what its classes are called. */
#ifndef LK_DIST_CLASSIFIER_H
#define LK_DIST_CLASSIFIER_H

#include "dist/trainer.h"

/* The first loss or metric that compares classes, or NULL. */
const lk_measure *lk_find_classifier(const lk_model *model);

/* Once the training data is open: writes the names of its classes into the job, and into the text
 * that checkpoints keep. */
lk_status lk_job_note_classes(lk_trainer *t);

/* Makes the fields of another split number their classes as those of the training data do. */
lk_status lk_job_impose_classes(lk_region *region, const lk_job *job, lk_tree *split);

/* None unless the signal is a field with one list of them. */
lk_names lk_signal_class_names(lk_region *region, const lk_job *job, lk_signal signal);

/* Those of the job's target; none if it has several sets of classes. */
lk_names lk_job_class_names(lk_region *region, const lk_job *job);

/* For a trainer that takes its parameters from the job of the checkpoint at `path`. */
void lk_tell_moved_classes(const lk_trainer *t, const lk_job *before, const char *path);

#endif

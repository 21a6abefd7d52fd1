/* The names of a field's classes, columns and dimensions, which its training data fixes for all its
 * other data. */
#ifndef LK_DIST_TRAIN_FIELD_NAMES_H
#define LK_DIST_TRAIN_FIELD_NAMES_H

#include "dist/api/trainer.h"

/* Once the training data is open: writes them into the job, and into the text that checkpoints
 * keep. */
lk_status lk_job_record_names(lk_trainer *t);

/* Makes the fields of another split, which may be NULL, be read as those of the training data are.
 */
lk_status lk_job_impose_names(lk_region *region, const lk_job *job, lk_tree *split);

/* Before its data is opened, for a job that takes its parameters from the job with that text. */
lk_status lk_job_adopt_names(lk_trainer *t, const char *earlier_text, bool takes_all);

/* Afterwards: refuses names that still have other numbers. Unless the job `takes_all` parameters,
 * those that depend on them may be new, so it only warns. */
lk_status lk_job_check_names(const lk_trainer *t, const lk_job *earlier, const char *path,
                             bool takes_all);

#endif

/* Notices of a job that is legal, but almost surely a mistake. */
#ifndef LK_DIST_TRAIN_LINT_H
#define LK_DIST_TRAIN_LINT_H

#include "dist/api/trainer.h"

/* Once the job's model is made and its splits are open. */
void lk_lint_job(const lk_trainer *t);

#endif

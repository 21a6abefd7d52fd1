/* Reports
 *
 * What `lockstep report` does. */
#ifndef LOCKSTEP_REPORT_H
#define LOCKSTEP_REPORT_H

#include "lockstep/trainer.h"

LK_BEGIN_API

/* The runs to draw, and the file to write. */
typedef struct lk_report_options {
    lk_names folders;   /* run directories, or directories of those; the runs need not have ended */
    const char *output; /* FILE.html */
} lk_report_options;

/* Writes one self-contained web page about the runs. Collective. If a classifier's log lacks the
 * confusion matrix or the ROC curves, the ranks evaluate its best checkpoint. For a regression or a
 * segmentation, rank 0 predicts a sample of the validation set. If either fails or would take too
 * long, the page says so instead. */
lk_status lk_write_report(lk_world *world, const lk_resources *resources,
                          const lk_report_options *options);

/* Returns the class names of the job's target, from class 0 on. The list is empty if the data has
 * no names. The trainer owns it. Not collective. */
lk_names lk_trainer_class_names(lk_trainer *trainer);

LK_END_API
#endif

/* Runs, drawn on one web page that needs no other file and no network. */
#ifndef LOCKSTEP_REPORT_H
#define LOCKSTEP_REPORT_H

#include "lockstep/trainer.h"

LK_BEGIN_API

typedef struct lk_report_options {
    lk_names folders;   /* of runs, which need not have ended */
    const char *output; /* FILE.html */
} lk_report_options;

/* Collective. If a classifier's log lacks the confusion matrix or the ROC curves, the ranks
 * evaluate its best checkpoint. Where that fails or would take long, the page says so instead. */
lk_status lk_write_report(lk_world *world, const lk_resources *resources,
                          const lk_report_options *options);

/* What `lockstep import` has called the classes of the job's target, from class 0 on; none if its
 * data does not say. They belong to the trainer. This call is not collective. */
lk_names lk_trainer_class_names(lk_trainer *trainer);

LK_END_API
#endif

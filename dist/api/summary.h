/* A summary from the inside. */
#ifndef LK_DIST_API_SUMMARY_H
#define LK_DIST_API_SUMMARY_H

#include "io/job/job.h"
#include "lockstep/summary.h"

/* The job that a summary was made from, which lives as long as it does. */
const lk_job *lk_summary_job(const lk_summary *summary);

/* Without the memory estimate, and without a look at the log. */
lk_status lk_outline_checkpoint(const char *path, lk_names changes, lk_summary **summary);

#endif

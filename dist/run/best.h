/* When the metric that picks the best checkpoint has changed, or what it was measured on is not
 * known, that checkpoint is scored again. Only a better one may replace it. */
#ifndef LK_DIST_RUN_BEST_H
#define LK_DIST_RUN_BEST_H

#include "dist/run/run.h"

/* Collective. Leaves the state as it was, but for the best score. */
lk_status lk_run_rescore_best(lk_run *run);

#endif

/* The f64 sums that a pass over a split adds up.
 *
 * A variance stays exact if an estimate of the mean is taken off first. So a pass that needs one
 * first runs over one batch, and keeps those sums as the shift estimate. */
#ifndef LK_NN_METRICS_ACCUMULATORS_H
#define LK_NN_METRICS_ACCUMULATORS_H

#include "nn/model/forward.h"

/* Below this fraction of the mean square, a variance is only rounding. */
#define LK_FLAT 1e-12

enum { LK_DATASET_STAT_ROWS = 4 }; /* accumulators for each channel of a `standardize` */

void lk_accumulate(lk_forward *f, int64_t offset, lk_value sums);

/* The sums at `offset` over the weights at `weights`, or 0. `buffer` holds the accumulators or
 * the shift estimate. */
lk_value lk_accumulated_mean(lk_graph *g, double *buffer, int64_t weights, int64_t offset,
                             int64_t width);

#endif

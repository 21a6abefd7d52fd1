/* A search along a line for a step that meets the strong Wolfe conditions: algorithms 3.5 and 3.6
 * of Nocedal and Wright, with the constants and safeguards of torch.optim.LBFGS. */
#ifndef LK_NN_OPTIM_LINE_SEARCH_H
#define LK_NN_OPTIM_LINE_SEARCH_H

#include "core/base/error.h"

#include <stdint.h>

typedef struct lk_line_point {
    double step;
    double loss; /* infinity where it or the slope is not finite */
    double slope;
} lk_line_point;

typedef struct lk_line_search {
    lk_status (*evaluate)(void *context, double step, lk_line_point *point);
    void *context;
    lk_line_point origin; /* its slope is negative */
    int64_t evaluations;  /* that are left; at least 1 */
    double resolution;    /* steps that differ by less are not told apart */
} lk_line_search;

/* Tries `step` first. If no point meets the conditions, it gives the lowest that it has kept, which
 * may be the origin. */
lk_status lk_strong_wolfe(lk_line_search *search, double step, lk_line_point *found);

#endif

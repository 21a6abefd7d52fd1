/* Checks that the ranks are copies of one another. Each is collective. */
#ifndef LK_DIST_RUNTIME_CONSISTENCY_H
#define LK_DIST_RUNTIME_CONSISTENCY_H

#include "dist/runtime/runtime.h"
#include "nn/model/model.h"

/* Fails unless all ranks format the same text, which describes the `subject`. */
lk_status lk_check_same(lk_world *world, const char *subject, const char *format, ...) LK_PRINTF(3);

/* A job's text is rank 0's, but each rank finds the shapes in the files that it sees. */
lk_status lk_check_same_fields(lk_world *world, const lk_model *model);

/* Fails unless the parameters on each device, after `step`, are bitwise identical to rank 0's. */
lk_status lk_check_same_parameters(const lk_runtime *rt, const void *parameters, int64_t bytes,
                                   int64_t step);

#endif

/* The model of the self-test: one small branch for each family of kernels. The branches share
 * nothing, so a wrong value names its family. */
#ifndef LK_CORE_CUDA_SELF_TEST_MODEL_H
#define LK_CORE_CUDA_SELF_TEST_MODEL_H

#include "core/graph/ops.h"

typedef struct lk_test_branch {
    const char *family;
    const char *bypass; /* the word in LOCKSTEP_DEBUG that changes how it is computed */
    lk_shape input, weight;
    lk_value (*build)(lk_graph *g, lk_value x, lk_value weight);
    bool needs_cudnn;
} lk_test_branch;

enum { LK_TEST_BRANCHES = 9 };
extern const lk_test_branch lk_test_branches[LK_TEST_BRANCHES];

/* Uniform in [0, 1), and the same on every device. */
lk_value lk_test_noise(lk_graph *g, lk_dtype dtype, lk_shape shape);

#endif

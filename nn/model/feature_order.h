/* PyTorch has a convolution's channels first, so flattening them there gives the features another
 * order than here. The parameters that meet those features differ by that permutation. */
#ifndef LK_NN_MODEL_FEATURE_ORDER_H
#define LK_NN_MODEL_FEATURE_ORDER_H

#include "nn/model/model.h"

/* For a parameter's first two axes: PyTorch's index of each entry, or NULL if it is the same. */
typedef struct lk_permutation {
    const int64_t *indices[2];
} lk_permutation;

typedef struct lk_feature_order {
    lk_permutation *permutations; /* for each parameter */

    /* The first `flatten` or `reshape` whose order in PyTorch the job leaves open, or NULL. The
     * permutations of later layers mean nothing. */
    const lk_layer *ambiguous;
} lk_feature_order;

lk_status lk_model_find_feature_order(const lk_model *model, lk_region *region,
                                      lk_feature_order *order);

typedef enum lk_direction { LK_FROM_PYTORCH, LK_TO_PYTORCH } lk_direction;

/* In place, on the host. */
lk_status lk_permute_parameter(const lk_permutation *permutation, lk_direction direction,
                               const lk_tensor *array);

#endif

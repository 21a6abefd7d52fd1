/* What a prediction gives, and an exported model too. */
#ifndef LK_NN_MODEL_OUTPUTS_H
#define LK_NN_MODEL_OUTPUTS_H

#include "nn/model/model.h"

typedef struct lk_outputs {
    const char **names;
    lk_output_id *ids;
    int count;
    bool *needed; /* for each output: whether one of them depends on it */
} lk_outputs;

/* The last layer as `output`, and then each of `layers` once. */
lk_status lk_model_choose_outputs(const lk_model *model, const char *const *layers, int count,
                                  lk_region *region, lk_outputs *outputs);

#endif

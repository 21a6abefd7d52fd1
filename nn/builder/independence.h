/* Checks that registered layers and losses treat each example alone. */
#ifndef LK_NN_BUILDER_INDEPENDENCE_H
#define LK_NN_BUILDER_INDEPENDENCE_H

#include "nn/model/forward.h"

/* Refuses a model in which one of them lets an example's result depend on the rest of the batch. */
lk_status lk_model_check_independence(lk_model *model);

/* Each calls this in a forward pass that has a probe. It has built the nodes from `first` on. */
void lk_probe_extension(lk_forward *f, int first, const lk_value *inputs, int count,
                        lk_value result);

#endif

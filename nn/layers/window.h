/* What the layers over a grid share. An example is [positions..., channels]. */
#ifndef LK_NN_LAYERS_WINDOW_H
#define LK_NN_LAYERS_WINDOW_H

#include "nn/model/layer.h"

/* The number of spatial axes of the layer's type. The graph fails unless `x` has that many. */
int lk_spatial_rank(lk_call *c, lk_value x);

/* Reads an option that has one value for all axes or one for each, if it is there. */
void lk_read_each(lk_call *c, const char *key, int rank, int64_t *values);

#endif

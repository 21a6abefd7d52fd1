#include "nn/metrics/accumulators.h"

#include "nn/model/values.h"

static lk_value part(lk_graph *g, double *buffer, int64_t offset, int64_t size)
{
    return lk_input(g, buffer ? buffer + offset : NULL, LK_F64, LK_SHAPE(size));
}

void lk_accumulate(lk_forward *f, int64_t offset, lk_value sums)
{
    lk_graph *g = f->g;
    lk_value old = part(g, f->bindings.accumulators, offset, lk_size(sums));
    lk_assign(g, old, lk_add(g, old, lk_reshape(g, lk_cast(g, sums, LK_F64), old->shape)));
}

lk_value lk_accumulated_mean(lk_graph *g, double *buffer, int64_t weights, int64_t offset,
                             int64_t width)
{
    lk_value weight = part(g, buffer, weights, width);
    return lk_fill(g, lk_div(g, part(g, buffer, offset, width), weight), lk_positive(g, weight), 0);
}

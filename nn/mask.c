/* Masks, which tell a sequence's real steps from its padding. */
#include "nn/trace.h"

lk_value lk_spread(lk_graph *g, lk_value mask, lk_value x)
{
    lk_shape shape = mask->shape;
    while (shape.rank < x->shape.rank)
        shape.dims[shape.rank++] = 1;
    return lk_reshape(g, mask, shape);
}

/* Select, not multiply: NaN times zero is still NaN. */
lk_value lk_fill(lk_graph *g, lk_value x, lk_value mask, double value)
{
    return mask ? lk_select(g, lk_spread(g, mask, x), x, lk_like(g, x, value)) : x;
}

lk_value lk_joint_mask(lk_graph *g, const lk_value *masks, int count)
{
    lk_value joint = NULL;
    for (int i = 0; i < count; i++)
        if (masks[i] && masks[i] != joint)
            joint = joint ? lk_mul(g, joint, masks[i]) : masks[i];
    return joint;
}

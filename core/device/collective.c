#include "core/device/collective.h"

lk_status lk_collective_run(const lk_collective *collective, const lk_kernel *kernel, void *result,
                            const void *input)
{
    const lk_tensor *x = kernel->operands;
    int64_t count = lk_shape_size(&x->shape);
    if (kernel->op == LK_OP_ALL_TO_ALL)
        return collective->all_to_all(collective->context, result, input,
                                      count / x->shape.dims[0] * lk_dtypes[x->dtype].size);
    if (kernel->op == LK_OP_EXCHANGE)
        return collective->exchange(collective->context, kernel->attributes.exchange, result,
                                    x->dtype, count);
    return collective->all_reduce(collective->context, result, x->dtype, count);
}

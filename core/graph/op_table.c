#include "core/graph/op_table.h"

#include <limits.h>
#include <stddef.h>

enum {
    KERNEL = LK_COMPUTED,
    FUSED = LK_COMPUTED | LK_FUSIBLE,
    COLLECTIVE = LK_COMPUTED | LK_COLLECTIVE,
    CONV = LK_COMPUTED | LK_CONVOLUTION,
};

/* A map takes its rule from lk_scalar_ops. A view or a variable carries its own. */
const lk_op_info lk_ops[LK_OP_COUNT] = {
    [LK_OP_INPUT] = {"input", 0, 0, LK_ANY_TYPE, 0, NULL},
    [LK_OP_TABLE] = {"table", 0, 0, LK_REAL_TYPES, 0, NULL},
    [LK_OP_CONSTANT] = {"constant", 0, 0, LK_ANY_TYPE, 0, NULL},
    [LK_OP_INDEX] = {"index", 0, 0, LK_INTEGER_TYPES, 0, NULL},
    [LK_OP_VARIABLE] = {"variable", 0, INT_MAX, LK_ANY_TYPE, 0, NULL},
    [LK_OP_VIEW] = {"view", 1, INT_MAX, LK_ANY_TYPE, 0, NULL},
    [LK_OP_MAP] = {"map", 1, 3, LK_ANY_TYPE, FUSED, NULL},
    [LK_OP_REDUCE] = {"reduce", 1, 1, LK_ANY_TYPE, FUSED, lk_reduce_gradient},
    [LK_OP_ASSIGN] = {"assign", 2, 2, LK_ANY_TYPE, FUSED, NULL},
    [LK_OP_ALL_REDUCE] = {"all-reduce", 1, 1, LK_ANY_TYPE, COLLECTIVE, lk_all_reduce_gradient},
    [LK_OP_ALL_TO_ALL] = {"all-to-all", 1, 1, LK_ANY_TYPE, COLLECTIVE, NULL},
    [LK_OP_EXCHANGE] = {"exchange", 1, 1, LK_ANY_TYPE, COLLECTIVE | LK_SIDE_EFFECT, NULL},
    [LK_OP_WAIT] = {"wait", 0, 0, LK_ANY_TYPE, COLLECTIVE | LK_SIDE_EFFECT, NULL},
    [LK_OP_BIND] = {"bind", 2, 2, LK_ANY_TYPE, KERNEL | LK_SIDE_EFFECT, NULL},
    [LK_OP_MATMUL] = {"matmul", 2, 3, LK_REAL_TYPES, KERNEL, lk_matmul_gradient},
    [LK_OP_GATHER] = {"gather", 2, 2, LK_ANY_TYPE, KERNEL, lk_gather_gradient},
    [LK_OP_SCATTER_ADD] = {"scatter", 2, 2, LK_ANY_TYPE, KERNEL, lk_scatter_gradient},
    [LK_OP_CONV] = {"conv", 2, 2, LK_REAL_TYPES, CONV, lk_conv_gradient},
    [LK_OP_CONV_INPUT_GRADIENT] = {"conv dx", 2, 2, LK_REAL_TYPES, CONV, lk_conv_dx_gradient},
    [LK_OP_CONV_WEIGHT_GRADIENT] = {"conv dw", 2, 2, LK_REAL_TYPES, CONV, lk_conv_dw_gradient},
    [LK_OP_POOL] = {"pool", 1, 1, LK_REAL_TYPES, KERNEL, lk_pool_gradient},
    [LK_OP_POOL_GRADIENT] = {"pool dx", 2, 2, LK_REAL_TYPES, KERNEL, lk_pool_dx_gradient},
    [LK_OP_ATTENTION] = {"attention", 4, 5, LK_REAL_TYPES, KERNEL, lk_attention_gradient},
    [LK_OP_ATTENTION_GRADIENT] = {"attention dx", 6, 7, LK_REAL_TYPES, KERNEL,
                                  lk_attention_dx_gradient},
};

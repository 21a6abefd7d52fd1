/* The ops of a graph. Each has a row in a table, and the order of the enums means nothing. */
#ifndef LK_CORE_GRAPH_OP_TABLE_H
#define LK_CORE_GRAPH_OP_TABLE_H

typedef struct lk_graph lk_graph;
typedef struct lk_node lk_node;
typedef const lk_node *lk_value;

typedef enum lk_op {
    LK_OP_INPUT,    /* the caller's memory */
    LK_OP_TABLE,    /* constants that the plan stores */
    LK_OP_CONSTANT, /* one number; takes no memory */
    LK_OP_INDEX,    /* 0, 1, 2, ...; takes no memory */
    LK_OP_VARIABLE, /* the plan's memory, which assignments fill */
    LK_OP_VIEW,     /* another way to look at `base` */
    LK_OP_MAP,      /* a scalar op, element by element */
    LK_OP_REDUCE,
    LK_OP_ASSIGN,
    LK_OP_ALL_REDUCE,
    LK_OP_ALL_TO_ALL,
    LK_OP_EXCHANGE,
    LK_OP_WAIT, /* for all exchanges */
    LK_OP_BIND, /* only tells the planner where a value lies from here on */
    LK_OP_MATMUL,
    LK_OP_GATHER,
    LK_OP_SCATTER_ADD,
    LK_OP_CONV,
    LK_OP_CONV_INPUT_GRADIENT,
    LK_OP_CONV_WEIGHT_GRADIENT,
    LK_OP_POOL,
    LK_OP_POOL_GRADIENT,
    LK_OP_ATTENTION, /* only where lk_graph.attention accepts it */
    LK_OP_ATTENTION_GRADIENT,
    LK_OP_COUNT
} lk_op;

/* The operands and the result of a scalar op have one type; only LK_CAST changes it. */
typedef enum lk_scalar_op {
    LK_CAST,
    LK_NEG,
    LK_ABS,
    LK_SQRT,
    LK_EXP,
    LK_EXPM1,
    LK_LOG,
    LK_LOG1P,
    LK_TANH,
    LK_ERF,
    LK_SIN,
    LK_COS,
    LK_FLOOR,
    LK_ADD,
    LK_SUB,
    LK_MUL,
    LK_DIV,
    LK_MAX, /* NaN wins, here and in LK_MIN */
    LK_MIN,
    LK_LESS, /* 1 or 0, here and in LK_EQUAL */
    LK_EQUAL,
    LK_SELECT, /* a != 0 ? b : c */
    LK_RANDOM, /* lk_philox(a, b, c) >> 11 */
    LK_POW,
    LK_ATAN2,
    LK_FMOD,     /* C's: it has the sign of a */
    LK_QUOTIENT, /* of integers, rounded towards zero; 0 if b is 0 */
    LK_AND,
    LK_XOR,
    LK_SHIFT, /* a, shifted b bits to the left; zeros come in at either end */
    LK_SCALAR_OP_COUNT
} lk_scalar_op;

typedef enum lk_op_types { LK_ANY_TYPE, LK_REAL_TYPES, LK_INTEGER_TYPES } lk_op_types;

typedef enum lk_op_flag {
    LK_COMPUTED = 1 << 0,    /* by a kernel, unlike leaves and views */
    LK_FUSIBLE = 1 << 1,     /* into element-wise programs; the others have a kernel each */
    LK_COLLECTIVE = 1 << 2,  /* with the other ranks */
    LK_CONVOLUTION = 1 << 3, /* or one of its gradients */
    LK_SIDE_EFFECT = 1 << 7, /* so it runs though nothing reads it */

    /* Of scalar ops */
    LK_CHEAP = 1 << 4,      /* and rounded alike everywhere, so a plan may compute it again */
    LK_COMPARISON = 1 << 5, /* gives 1 or 0 */
    LK_STEPWISE = 1 << 6,   /* its gradient is zero, as a comparison's is */
} lk_op_flag;

/* Given the gradient `dy` of node `y`, sets dx[i] for each input i that has one. */
typedef void lk_gradient_rule(lk_graph *g, lk_value y, lk_value dy, lk_value *dx);

typedef struct lk_op_info {
    const char *name;
    int min_inputs, max_inputs;
    lk_op_types types; /* of the result */
    unsigned flags;
    lk_gradient_rule *gradient; /* NULL for none */
} lk_op_info;

extern const lk_op_info lk_ops[LK_OP_COUNT];
extern const lk_op_info lk_scalar_ops[LK_SCALAR_OP_COUNT]; /* in map.c, beside their rules */

/* The rules of lk_ops. Each is defined beside its op's builder. */
lk_gradient_rule lk_reduce_gradient, lk_all_reduce_gradient, lk_matmul_gradient, lk_gather_gradient,
    lk_scatter_gradient, lk_conv_gradient, lk_conv_dx_gradient, lk_conv_dw_gradient,
    lk_pool_gradient, lk_pool_dx_gradient, lk_attention_gradient, lk_attention_dx_gradient;

#endif

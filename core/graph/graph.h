/* The op graph. Builders (core/graph/ops.h) append nodes, so a node's inputs always come before it.
 * After a failure every builder returns LK_NONE, and the graph keeps the first error. */
#ifndef LK_CORE_GRAPH_GRAPH_H
#define LK_CORE_GRAPH_GRAPH_H

#include "core/base/memory.h"
#include "core/graph/collective.h"

typedef struct lk_graph lk_graph;
typedef struct lk_node lk_node;

/* NULL is an optional value left out. LK_NONE is a failed one, and safe to look into. */
typedef const lk_node *lk_value;
extern const lk_node lk_none;
#define LK_NONE (&lk_none)

typedef enum lk_op {
    /* Leaves */
    LK_OP_INPUT,    /* the caller's memory */
    LK_OP_TABLE,    /* constants that the plan stores */
    LK_OP_CONSTANT, /* one number; takes no memory */
    LK_OP_INDEX,    /* 0, 1, 2, ...; takes no memory */
    LK_OP_VARIABLE, /* the plan's memory, which assignments fill */
    /* Another way to look at `base` */
    LK_OP_VIEW,
    /* What becomes element-wise programs */
    LK_OP_MAP,
    LK_OP_REDUCE,
    LK_OP_ASSIGN,
    /* What has a kernel of its own */
    LK_OP_ALL_REDUCE,
    LK_OP_ALL_TO_ALL,
    LK_OP_EXCHANGE,
    LK_OP_MATMUL,
    LK_OP_GATHER,
    LK_OP_SCATTER_ADD,
    LK_OP_CONV,
    LK_OP_CONV_INPUT_GRADIENT,
    LK_OP_CONV_WEIGHT_GRADIENT,
    LK_OP_POOL,
    LK_OP_POOL_GRADIENT,
    LK_OP_ATTENTION, /* these two only where lk_graph.attention accepts them */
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
    LK_AND,
    LK_XOR,
    LK_SHIFT, /* the bits of a, b places to the left; zeros come in at either end */
    LK_SCALAR_OP_COUNT
} lk_scalar_op;

enum { LK_WINDOW_RANK = 3 };

/* A sliding window. Builders take the first `rank` entries; nodes and kernels have all three. */
typedef struct lk_window {
    int rank;
    int64_t kernel[LK_WINDOW_RANK], stride[LK_WINDOW_RANK], dilation[LK_WINDOW_RANK];
    int64_t before[LK_WINDOW_RANK], after[LK_WINDOW_RANK]; /* padding */
    int64_t groups;                                        /* of a convolution */
    bool average;                                          /* of a pool, which else takes maxima */
} lk_window;

typedef union lk_number {
    double real;
    int64_t integer;
} lk_number;

/* Nodes that run once for each step, after all others that were built before the last of them. */
typedef struct lk_loop {
    int64_t steps;
    bool reverse;    /* from the last step to step 0 */
    int first, last; /* the ids that its nodes lie within */
} lk_loop;

/* Given the gradient `dy` of node `y`, sets dx[i] for each input i that has one. */
typedef void lk_gradient_rule(lk_graph *g, lk_value y, lk_value dy, lk_value *dx);

/* What a view stands for, beyond its elements. */
typedef enum lk_mark {
    LK_UNMARKED,
    LK_DERIVATIVE,    /* of the sum of input 2, by input 1 */
    LK_CHECKED_INDEX, /* into an axis of cut.start; input 1, in f64, is -inf where they fit */
} lk_mark;

struct lk_node {
    int id;
    lk_op op;
    lk_dtype dtype;
    lk_shape shape;
    int input_count;
    const lk_value *inputs;
    lk_gradient_rule *gradient; /* without one, differentiating through it is an error */
    bool detached;              /* unless its gradient is zero by definition, as of integers */
    lk_mark mark;

    /* Where the elements are. Only a view has a base other than itself, or is not dense. A view of
     * a 16-bit base may be f32: whatever reads it widens on the way. */
    lk_value base;
    int64_t offset, strides[LK_MAX_RANK];

    /* A value that differs from step to step has a loop, and lies `advance` elements further on at
     * each step. The plan keeps all the steps only of those that are read outside their loop. */
    const lk_loop *loop;
    int64_t advance;

    lk_scalar_op scalar; /* of a map; how a reduction combines */
    lk_axes axes;        /* that are reduced or normalised */
    union {
        void *address; /* of an input, on the device; of a table, doubles on the host */
        lk_number number;
        const lk_window *window;
        lk_exchange_kind exchange;
        int order[LK_MAX_RANK]; /* of a permutation */
        struct {
            int axis;
            int64_t start;
        } cut;             /* of a slice or a concatenation; of thinning, `start` is the step */
        bool across_ranks; /* of a normalisation */
        bool causal;       /* of attention */
        void *record;      /* that a scan or a split leaves for its gradient rule */
    };
};

typedef struct lk_attention_form {
    lk_dtype dtype;
    int64_t batch, queries, keys, heads, key_width, value_width; /* the widths of one head */
    bool masked, causal;
    bool packed; /* q, k and v lie side by side for each step; otherwise each is dense */
} lk_attention_form;

/* Says which forms of attention a device has kernels for. Without `accepts`, all. */
typedef struct lk_attention_kernels {
    bool (*accepts)(void *device, const lk_attention_form *form);
    void *device;
} lk_attention_kernels;

/* A zeroed graph is empty. */
struct lk_graph {
    lk_region region;
    lk_value *nodes;
    int count;
    lk_status status;
    lk_loop *loop; /* being built. A node joins it if one of its inputs has a loop. */
    bool alone;    /* there are no other ranks to sum over */

    /* Mixed precision: while this is f16 or bf16, products of f32 values are taken in that type. */
    lk_dtype autocast;

    const lk_attention_kernels *attention; /* if it is NULL or declines, other ops do the work */
};

void lk_graph_free(lk_graph *g);

/* Appends a copy of `node` and of its inputs. */
lk_value lk_graph_add(lk_graph *g, lk_node node);
#define LK_INPUTS(...)                   \
    .inputs = (lk_value[]){__VA_ARGS__}, \
    .input_count = sizeof((lk_value[]){__VA_ARGS__}) / sizeof(lk_value)

/* Both return what a builder returns on failure. */
lk_value lk_graph_fail(lk_graph *g, const char *format, ...) LK_PRINTF(2);
void *lk_graph_alloc(lk_graph *g, size_t count, size_t size);

/* A negative axis counts from the end; one that does not exist has size 1. */
int64_t lk_dim(lk_value x, int axis);
int64_t lk_size(lk_value x);
bool lk_is_contiguous(lk_value x);

/* Whether a kernel can find `x` in memory, in x's own type. */
bool lk_is_stored(lk_value x);

/* Whether `x` shows all that its base is, in the same order, and at the same step of a loop. */
bool lk_is_reshaped_base(lk_value x);

static inline lk_axes lk_last_axis(lk_value x)
{
    return LK_AXIS(x->shape.rank) >> 1;
}

static inline lk_axes lk_all_axes(lk_value x)
{
    return LK_FIRST_AXES(x->shape.rank);
}

#endif

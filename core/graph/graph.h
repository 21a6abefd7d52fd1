/* The op graph. Builders (core/graph/ops.h) append nodes, so a node's inputs always come before it.
 * After a failure every builder returns LK_NONE, and the graph keeps the first error. */
#ifndef LK_CORE_GRAPH_GRAPH_H
#define LK_CORE_GRAPH_GRAPH_H

#include "core/base/memory.h"
#include "core/base/tensor.h"
#include "core/graph/op_table.h"

/* A NULL value is an optional one left out. LK_NONE is a failed one, and safe to look into. */
extern const lk_node lk_none;
#define LK_NONE (&lk_none)

enum { LK_WINDOW_RANK = 3 };

/* A sliding window. Builders take the first `rank` entries; nodes and kernels have all three. */
typedef struct lk_window {
    int rank;
    int64_t kernel[LK_WINDOW_RANK], stride[LK_WINDOW_RANK], dilation[LK_WINDOW_RANK];
    int64_t before[LK_WINDOW_RANK], after[LK_WINDOW_RANK]; /* padding */
    int64_t groups;                                        /* of a convolution */
    bool average;                                          /* of a pool, which else takes maxima */
} lk_window;

/* An all-reduce in two halves, over an array that is cut into one equal slice for each rank. */
typedef enum lk_exchange_kind {
    LK_REDUCE_SCATTER = 1, /* each rank gets the sum of its slice; its others become garbage */
    LK_ALL_GATHER = 2,     /* each rank's slice goes to all */
    LK_ALL_REDUCE = LK_REDUCE_SCATTER | LK_ALL_GATHER,
    LK_LOSSY = 4, /* beside those: the values may be rounded in transit */
} lk_exchange_kind;

/* What a kernel needs to know beyond its op and its operands. */
typedef union lk_op_attributes {
    lk_window window; /* of a convolution, a pool or one of their gradients */
    lk_exchange_kind exchange;
    bool causal; /* of attention or its gradient */
    bool maxima; /* a scatter takes those, from -infinity on, in place of sums */
} lk_op_attributes;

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

/* How a view or a variable arranges its inputs. One that shows its first input as it is, or that is
 * part of a scan, is LK_UNARRANGED. */
typedef enum lk_arrangement {
    LK_UNARRANGED,
    LK_RESHAPED,
    LK_PERMUTED,
    LK_EXPANDED,
    LK_SLICED,
    LK_STRIDED,
    LK_JOINED
} lk_arrangement;

/* What a view stands for, beyond its elements. */
typedef enum lk_mark {
    LK_UNMARKED,
    LK_DERIVATIVE,    /* of the sum of input 2, by input 1 */
    LK_CHECKED_INDEX, /* into an axis of cut.start; input 1, in f64, is -inf where they fit */
    LK_BATCH_NORM,    /* normalised over the first axis too, so the examples affect each other */
    LK_REWRITTEN,     /* a faster form of input 1 */
    LK_GATHERED_LAST, /* the same, which bypasses gathers and the concatenation of those */
    LK_RELU,          /* of input 1 */
    LK_SCAN,          /* the outputs of all steps; `record` is the lk_scan_body */
    LK_PLACEHOLDER,   /* an input that has no memory until lk_bind gives it some */
    LK_THIS_STEP,     /* the current entry of a sequence, within a scan */
} lk_mark;

struct lk_node {
    int id;
    lk_op op;
    lk_dtype dtype;
    lk_shape shape;
    int input_count;
    const lk_value *inputs;
    lk_gradient_rule *gradient; /* of a view or a variable; see lk_gradient_rule_of */
    bool detached;              /* its gradient is zero by definition, so it needs no rule */
    lk_arrangement arrangement;
    lk_mark mark;

    /* Where the elements are. Only a view has a base other than itself, or is not contiguous. A
     * view of a 16-bit base may be f32: whatever reads it widens on the way. */
    lk_value base;
    int64_t offset, strides[LK_MAX_RANK];

    /* A value that differs from step to step has a loop, and lies `advance` elements further on at
     * each step. The plan keeps all the steps only of those that are read outside their loop. */
    const lk_loop *loop;
    int64_t advance;

    lk_scalar_op scalar;                /* of a map; how a reduction combines */
    lk_axes axes;                       /* that are reduced or normalised */
    const lk_op_attributes *attributes; /* optional; its kernel gets a copy */
    union {
        void *address; /* of an input, on the device; of a table, doubles on the host */
        lk_number number;
        int order[LK_MAX_RANK]; /* of a permutation */
        struct {
            int axis;
            int64_t start;
        } cut;             /* of a slice or a concatenation; if LK_STRIDED, `start` is the step */
        bool across_ranks; /* of a normalisation */
        void *record;      /* that a scan or a split leaves for its gradient rule */
    };
};

typedef struct lk_attention_form {
    lk_dtype dtype;
    int64_t batch, queries, keys, heads, key_width, value_width; /* the widths of one head */
    bool masked, causal;
    bool packed; /* q, k and v lie side by side for each step; otherwise each is contiguous */
} lk_attention_form;

/* Says which forms of attention a device has kernels for. Without `accepts`, all. */
typedef struct lk_attention_kernels {
    bool (*accepts)(void *device, const lk_attention_form *form);
    void *device;
} lk_attention_kernels;

/* The nodes from `first` up to `end`, whose inner values the plan computes again for their gradient
 * instead of keeping them: see core/plan/rematerialize.c. */
typedef struct lk_segment {
    int first, end;
    int backward; /* the id at which lk_backward reached them; 0 if it has not */
} lk_segment;

/* A zeroed graph is empty. */
struct lk_graph {
    lk_region region;
    lk_value *nodes;
    int count;
    lk_status status;
    lk_loop *loop; /* being built. A node joins it if one of its inputs has a loop. */
    const int64_t *unrolled_step; /* of a scan within that loop, or NULL */
    bool alone;                   /* there are no other ranks to sum over */
    bool only_exchanges;          /* assignments to inputs do not run, as on a rank that is idle */
    bool rewrites; /* it is only to run, so builders may take a faster form than the written one */
    bool for_export; /* a pool's gradient is made of ops that other runtimes have */

    lk_segment *segments; /* in order, and disjoint */
    int segment_count;

    /* Mixed precision: while this is f16 or bf16, matmuls of f32 values are taken in that type. */
    lk_dtype autocast;

    /* Optional: lk_backward calls it with the id of each node, before it goes through that node. */
    void (*backward_hook)(void *context, int id);
    void *hook_context;

    const lk_attention_kernels *attention; /* if it is NULL or declines, other ops do the work */
};

void lk_graph_free(lk_graph *g);

/* Appends a copy of `node`, of its inputs and of its attributes, if it fits its op's row. */
lk_value lk_graph_add(lk_graph *g, lk_node node);
#define LK_INPUTS(...)                   \
    .inputs = (lk_value[]){__VA_ARGS__}, \
    .input_count = sizeof((lk_value[]){__VA_ARGS__}) / sizeof(lk_value)

/* Returns LK_NONE. */
lk_value lk_graph_fail(lk_graph *g, const char *format, ...) LK_PRINTF(2);

/* NULL once the graph has failed. */
void *lk_graph_alloc(lk_graph *g, size_t count, size_t size);

static inline bool lk_op_is(lk_op op, lk_op_flag flag)
{
    return lk_ops[op].flags & flag;
}

/* The row of x's op or, for a map, of its scalar op. */
static inline const lk_op_info *lk_op_info_of(lk_value x)
{
    return x->op == LK_OP_MAP ? &lk_scalar_ops[x->scalar] : &lk_ops[x->op];
}

/* NULL if there is none, and then differentiating through `x` is an error. */
static inline lk_gradient_rule *lk_gradient_rule_of(lk_value x)
{
    return x->gradient ? x->gradient : lk_op_info_of(x)->gradient;
}

/* A negative axis counts from the end; one that does not exist has size 1. */
int64_t lk_dim(lk_value x, int axis);
int64_t lk_size(lk_value x);
bool lk_is_contiguous(lk_value x);

/* The product of the sizes of the axes from `first` up to `end`. */
int64_t lk_size_of_axes(lk_value x, int first, int end);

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

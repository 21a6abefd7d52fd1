/* The public tensors from the inside. Every op is written once, as graph code: on symbols its nodes
 * join the workspace's graph, and otherwise they form a graph of their own, which runs at once. */
#ifndef LK_CORE_EAGER_EAGER_H
#define LK_CORE_EAGER_EAGER_H

#include "core/device/device.h"
#include "core/graph/ops.h"
#include "lockstep/graph.h"

/* What a public lk_tensor is the start of. */
typedef struct lk_handle {
    lk_tensor tensor;
    lk_value symbol;
    const lk_workspace *owner;
    lk_device *gpu; /* that its memory is on */
} lk_handle;

struct lk_workspace {
    lk_device *cpu;  /* NULL while it traces a layer, when everything is a symbol */
    lk_graph *graph; /* of the symbols */
    void *layer;     /* that it traces */

    /* That layer's inputs, and the values from which they and all other readers take theirs. */
    const lk_value *inputs, *sources;
    int input_count;

    lk_graph own_graph;
    struct lk_chunk *spare_chunks; /* for the graphs and plans of single ops */
    struct lk_block *blocks, *block;
    struct lk_scope *scope;
    struct lk_deferred_call *deferred;
    struct lk_opened_gpu *gpus;

    lk_saved_error error; /* the first since the caller last asked */
};

static inline const lk_handle *lk_handle_of(const lk_tensor *x)
{
    return (const lk_handle *)x;
}

/* workspace.c. All that can fail notes the failure in the workspace, which may be NULL. */
void lk_workspace_fail(lk_workspace *w, const char *call, lk_status status);
void *lk_workspace_alloc(lk_workspace *w, int64_t bytes);
lk_status lk_workspace_defer(lk_workspace *w, void (*run)(void *argument), void *argument);
lk_status lk_workspace_gpu(lk_workspace *w, int number, lk_device **device);
void lk_workspace_clear(lk_workspace *w); /* all that freeing does, but to the structure itself */

static inline lk_status lk_workspace_note(lk_workspace *w, const char *call, lk_status status)
{
    if (status != LK_OK)
        lk_workspace_fail(w, call, status);
    return status;
}

/* handle.c */
lk_tensor *lk_handle_new(lk_workspace *w, lk_tensor tensor);
lk_tensor *lk_handle_for(lk_workspace *w, lk_value symbol);
lk_tensor *lk_handle_allocate(lk_workspace *w, lk_dtype dtype, lk_shape shape); /* not zeroed */

/* Checks that set a message, and note nothing in the workspace. */
lk_status lk_check_form(lk_dtype dtype, const lk_shape *shape);
lk_status lk_check_operand(const lk_workspace *w, const lk_tensor *x);
lk_status lk_check_values(const lk_workspace *w, const lk_tensor *x); /* are on the host */

/* The address of the element at this position in C order. */
void *lk_tensor_element(const lk_tensor *x, int64_t position);

/* call.c: one op under way. */
typedef struct lk_eager {
    lk_workspace *w;
    const char *call;
    lk_graph *g;
    lk_value x[3]; /* the first operands */
    bool is_view;  /* its result may share an operand's memory */

    lk_graph own_graph;
    int first_node;
} lk_eager;

/* Returns `e`. After a failure its graph has failed, and the op goes on with LK_NONE. */
lk_eager *lk_eager_begin(lk_eager *e, const lk_tensor *const *operands, int count);
lk_value lk_eager_operand(lk_eager *e, const lk_tensor *x);
lk_tensor *lk_eager_end(lk_eager *e, lk_value result);
lk_status lk_eager_finish(lk_eager *e); /* instead, for one that has made its own assignments */

#define LK_EAGER(workspace, views, ...)                                                 \
    lk_eager_begin(&(lk_eager){.w = (workspace), .call = __func__, .is_view = (views)}, \
                   (const lk_tensor *[]){__VA_ARGS__},                                  \
                   LK_COUNT(((const lk_tensor *[]){__VA_ARGS__})))
#define LK_OP(workspace, ...) LK_EAGER(workspace, false, __VA_ARGS__)
#define LK_VIEW(workspace, x) LK_EAGER(workspace, true, x)

/* Checks of arguments, which fail the graph. */
int lk_eager_axis(lk_graph *g, lk_value x, int axis);
lk_axes lk_eager_axes(lk_graph *g, lk_value x, lk_axis_list *list); /* also spells the list out */
lk_value lk_eager_real(lk_graph *g, lk_value x);                    /* in its compute type */
void lk_eager_alike(lk_graph *g, lk_value a, lk_value b);

/* A cast that knows of u64, which is computed as i64. */
lk_value lk_eager_cast(lk_graph *g, lk_value x, lk_dtype dtype);

/* A value whose order in its compute type is x's order in `dtype`. Doing it again undoes it. */
lk_value lk_eager_ordered(lk_graph *g, lk_value x, lk_dtype dtype);

#endif

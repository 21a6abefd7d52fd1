#include "core/graph/graph.h"

const lk_node lk_none = {.op = LK_OP_CONSTANT, .base = &lk_none};

void lk_graph_free(lk_graph *g)
{
    lk_region_free(&g->region);
    *g = (lk_graph){0};
}

lk_value lk_graph_fail(lk_graph *g, const char *format, ...)
{
    if (g->status == LK_OK) {
        va_list arguments;
        va_start(arguments, format);
        lk_set_message_list(format, arguments);
        va_end(arguments);
        g->status = LK_INVALID;
    }
    return LK_NONE;
}

void *lk_graph_alloc(lk_graph *g, size_t count, size_t size)
{
    if (g->status != LK_OK)
        return NULL;
    void *memory = lk_region_alloc(&g->region, count, size);
    if (!memory)
        g->status = LK_NO_MEMORY;
    return memory;
}

static void check_node(lk_graph *g, lk_value x)
{
    const lk_op_info *op = lk_op_info_of(x);
    if (x->input_count < op->min_inputs || x->input_count > op->max_inputs)
        lk_graph_fail(g, "%s cannot take %d inputs", op->name, x->input_count);
    if (op->types == (lk_is_real(x->dtype) ? LK_INTEGER_TYPES : LK_REAL_TYPES))
        lk_graph_fail(g, "%s needs %s, not %s", op->name,
                      op->types == LK_REAL_TYPES ? "floating point" : "integers",
                      lk_dtypes[x->dtype].name);
    if (lk_size(x) > LK_MAX_ELEMENTS)
        lk_graph_fail(g, "a tensor of shape %s is too large: the limit is 2^44 elements",
                      lk_shape_text(x->shape).text);
}

lk_value lk_graph_add(lk_graph *g, lk_node node)
{
    check_node(g, &node);
    lk_node *added = lk_graph_alloc(g, 1, sizeof node);
    if (!added)
        return LK_NONE;
    lk_value *nodes = lk_region_grow(&g->region, g->nodes, g->count, sizeof(lk_value));
    node.inputs = lk_region_copy(&g->region, node.inputs, node.input_count, sizeof(lk_value));
    const lk_op_attributes *given = node.attributes;
    node.attributes = given ? lk_region_copy(&g->region, given, 1, sizeof *given) : NULL;
    if (!nodes || !node.inputs || (given && !node.attributes)) {
        g->status = LK_NO_MEMORY;
        return LK_NONE;
    }
    for (int i = 0; i < node.input_count; i++)
        node.loop = node.inputs[i]->loop ? g->loop : node.loop;
    if (node.loop)
        g->loop->last = g->count;
    if (node.op != LK_OP_VIEW) {
        node.base = added;
        node.advance = node.loop ? lk_size(&node) : 0;
        lk_contiguous_strides(&node.shape, node.strides);
    }
    node.id = g->count;
    *added = node;
    g->nodes = nodes;
    g->nodes[g->count++] = added;
    return added;
}

int64_t lk_dim(lk_value x, int axis)
{
    if (axis < 0)
        axis += x->shape.rank;
    return axis >= 0 && axis < x->shape.rank ? x->shape.dims[axis] : 1;
}

int64_t lk_size(lk_value x)
{
    return lk_shape_size(&x->shape);
}

int64_t lk_size_of_axes(lk_value x, int first, int end)
{
    int64_t size = 1;
    for (int axis = first; axis < end; axis++)
        size *= lk_dim(x, axis);
    return size;
}

bool lk_is_contiguous(lk_value x)
{
    return lk_strides_are_contiguous(&x->shape, x->strides);
}

bool lk_is_stored(lk_value x)
{
    return x->base->op != LK_OP_CONSTANT && x->base->op != LK_OP_INDEX &&
           x->dtype == x->base->dtype;
}

bool lk_is_reshaped_base(lk_value x)
{
    return lk_is_contiguous(x) && lk_size(x) == lk_size(x->base) && x->advance == x->base->advance;
}

/* Shapes, and the ops that only rearrange elements. */
#include "io/onnx/translation.h"

#include <string.h>

lk_onnx_value lk_extents(lk_translation *t, const lk_extent *extents, int count)
{
    int64_t fixed[LK_MAX_RANK] = {0}, per_row[LK_MAX_RANK] = {0};
    bool grows = false;
    for (int i = 0; i < count; i++) {
        fixed[i] = extents[i].fixed;
        per_row[i] = extents[i].per_row;
        grows |= per_row[i] != 0;
    }
    lk_onnx *o = t->o;
    lk_onnx_value list = lk_onnx_list(o, fixed, count);
    return grows ? LK_ONNX(o, "Add", list,
                           LK_ONNX(o, "Mul", lk_onnx_list(o, per_row, count), t->batch))
                 : list;
}

lk_onnx_value lk_extent_scalar(lk_translation *t, lk_extent extent)
{
    return extent.per_row ? LK_ONNX(t->o, "Squeeze", lk_extents(t, &extent, 1))
                          : lk_onnx_constant(t->o, LK_I64, LK_SCALAR, &extent.fixed);
}

/* A single size that grows is left for Reshape to find, so that runtimes know the others early. */
lk_onnx_value lk_reshaped(lk_translation *t, lk_onnx_value x, lk_symbolic_shape shape)
{
    lk_extent *growing = NULL;
    int unknown = 0;
    LK_EACH (dim, shape.dims, shape.rank) {
        growing = dim->per_row ? dim : growing;
        unknown += dim->per_row || dim->fixed == 0;
    }
    if (growing && unknown == 1)
        *growing = (lk_extent){.fixed = -1};
    return lk_onnx_op(t->o, "Reshape", LK_ONNX_VALUES(x, lk_extents(t, shape.dims, shape.rank)),
                      LK_ATTRIBUTES({"allowzero", .number = unknown > 1 || (unknown && !growing)}));
}

static lk_onnx_value constant(lk_translation *t, lk_value x)
{
    lk_extent count = lk_symbolic_count_of(t->graph, x);
    if (count.per_row)
        return lk_onnx_cast(t->o, lk_extent_scalar(t, count), lk_compute_type(x));
    return lk_is_real(x->dtype) ? lk_onnx_number(t->o, lk_compute_type(x), x->number.real)
                                : lk_onnx_constant(t->o, LK_I64, LK_SCALAR, &x->number.integer);
}

static lk_onnx_value expand(lk_translation *t, lk_value x)
{
    lk_symbolic_shape shape = lk_symbolic_shape_of(t->graph, x);
    lk_onnx_value sizes = lk_extents(t, shape.dims, shape.rank);
    return LK_ONNX(t->o, "Expand", lk_fetch(t, x->inputs[0]), sizes);
}

/* Constants and expansions wait for a reader: element-wise ops broadcast by themselves, and a
 * runtime warns of a constant that nothing reads. */
lk_held lk_held_of(lk_translation *t, lk_value x)
{
    lk_held *held = &t->held[x->id];
    if (!held->value) {
        bool in_body = t->o->in_body;
        t->o->in_body = x->loop;
        held->value = x->op == LK_OP_CONSTANT ? constant(t, x) : expand(t, x);
        t->o->in_body = in_body;
    }
    return *held;
}

static bool is_same_shape(const lk_symbolic_shape *a, const lk_symbolic_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

lk_onnx_value lk_fetch_as(lk_translation *t, lk_value x, lk_dtype dtype, lk_symbolic_shape shape)
{
    lk_symbolic_shape own = lk_symbolic_shape_of(t->graph, x);
    bool is_plain = dtype == lk_compute_type(x) && is_same_shape(&shape, &own);
    if (is_plain && t->plain[x->id])
        return t->plain[x->id];
    lk_held held = lk_held_of(t, x);
    bool in_body = t->o->in_body;
    t->o->in_body = x->loop; /* what is the same at each step is converted before the loop */
    lk_onnx_value value = held.dtype == dtype ? held.value : lk_onnx_cast(t->o, held.value, dtype);
    value = is_same_shape(&held.shape, &shape) ? value : lk_reshaped(t, value, shape);
    t->o->in_body = in_body;
    t->plain[x->id] = is_plain ? value : t->plain[x->id];
    return value;
}

lk_onnx_value lk_fetch(lk_translation *t, lk_value x)
{
    return lk_fetch_as(t, x, lk_compute_type(x), lk_symbolic_shape_of(t->graph, x));
}

lk_held lk_result_for(lk_translation *t, lk_value x, lk_onnx_value value)
{
    return (lk_held){x->dtype == lk_compute_type(x) ? value : lk_onnx_cast(t->o, value, x->dtype),
                     x->dtype, lk_symbolic_shape_of(t->graph, x)};
}

static lk_onnx_value permute(lk_translation *t, lk_value x)
{
    int64_t order[LK_MAX_RANK];
    for (int axis = 0; axis < LK_MAX_RANK; axis++)
        order[axis] = x->order[axis];
    return lk_onnx_op(t->o, "Transpose", LK_ONNX_VALUES(lk_fetch(t, x->inputs[0])),
                      LK_ATTRIBUTES({"perm", .list = order, .count = x->shape.rank}));
}

static lk_onnx_value slice(lk_translation *t, lk_value x)
{
    lk_extent start = lk_symbolic_start_of(t->graph, x);
    lk_extent length = lk_symbolic_shape_of(t->graph, x).dims[x->cut.axis];
    lk_extent stop = {start.fixed + length.fixed, start.per_row + length.per_row};
    return LK_ONNX(t->o, "Slice", lk_fetch(t, x->inputs[0]), lk_extents(t, &start, 1),
                   lk_extents(t, &stop, 1), LK_ONNX_LIST(t->o, x->cut.axis));
}

static lk_onnx_value thin(lk_translation *t, lk_value x)
{
    lk_extent step = lk_symbolic_start_of(t->graph, x);
    return LK_ONNX(t->o, "Slice", lk_fetch(t, x->inputs[0]), LK_ONNX_LIST(t->o, 0),
                   LK_ONNX_LIST(t->o, INT64_MAX), LK_ONNX_LIST(t->o, x->cut.axis),
                   lk_extents(t, &step, 1));
}

static lk_onnx_value join(lk_translation *t, lk_value x)
{
    lk_onnx_value *parts = lk_onnx_alloc(t->o, x->input_count + 1, sizeof *parts);
    if (!parts)
        return "";
    for (int i = 0; i < x->input_count; i++)
        parts[i] = lk_fetch(t, x->inputs[i]);
    return lk_onnx_op(t->o, "Concat", parts, LK_ATTRIBUTES({"axis", .number = x->cut.axis}));
}

static bool shows_its_input(lk_value x)
{
    lk_value input = x->op == LK_OP_VIEW ? x->inputs[0] : NULL;
    return input && lk_shape_equal(&x->shape, &input->shape) && x->offset == input->offset &&
           memcmp(x->strides, input->strides, x->shape.rank * sizeof *x->strides) == 0;
}

static lk_onnx_value rearrange(lk_translation *t, lk_value x)
{
    switch (x->arrangement) {
    case LK_EXPANDED: return NULL; /* left to lk_held_of */
    case LK_PERMUTED: return permute(t, x);
    case LK_SLICED: return slice(t, x);
    case LK_STRIDED: return thin(t, x);
    case LK_JOINED: return join(t, x);
    default: return lk_onnx_fail(t->o, "a layer lays out memory of its own");
    }
}

lk_held lk_translate_view(lk_translation *t, lk_value x)
{
    if (x->arrangement == LK_RESHAPED || (x->arrangement == LK_UNARRANGED && shows_its_input(x)))
        return lk_held_of(t, x->inputs[0]);
    return (lk_held){rearrange(t, x), lk_compute_type(x), lk_symbolic_shape_of(t->graph, x)};
}

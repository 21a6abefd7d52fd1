/* Views, and concatenation, which is the gradient of a slice as a slice is the gradient of it. */
#include "core/graph/ops.h"

#include <inttypes.h>
#include <string.h>

lk_node lk_view_of(const lk_value *x, lk_gradient_rule *gradient)
{
    lk_node view = {.op = LK_OP_VIEW,
                    .dtype = (*x)->dtype,
                    .shape = (*x)->shape,
                    .inputs = x,
                    .input_count = 1,
                    .gradient = gradient,
                    .base = (*x)->base,
                    .offset = (*x)->offset,
                    .advance = (*x)->advance};
    memcpy(view.strides, (*x)->strides, sizeof view.strides);
    return view;
}

static lk_node arranged(const lk_value *x, lk_arrangement arrangement, lk_gradient_rule *gradient)
{
    lk_node view = lk_view_of(x, gradient);
    view.arrangement = arrangement;
    return view;
}

lk_value lk_detach(lk_graph *g, lk_value x)
{
    lk_node view = lk_view_of(&x, NULL);
    view.detached = true;
    return lk_graph_add(g, view);
}

void lk_pass_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)g, (void)y;
    dx[0] = dy;
}

lk_value lk_alias(lk_graph *g, lk_value x)
{
    return lk_graph_add(g, lk_view_of(&x, lk_pass_gradient));
}

lk_value lk_with_gradient(lk_graph *g, lk_node rule)
{
    lk_node view = lk_view_of(rule.inputs, rule.gradient);
    view.input_count = rule.input_count;
    view.axes = rule.axes;
    view.across_ranks = rule.across_ranks;
    view.mark = rule.mark;
    return lk_graph_add(g, view);
}

lk_value lk_contiguous(lk_graph *g, lk_value x)
{
    return lk_is_stored(x) && lk_is_contiguous(x) ? x : lk_copy(g, x);
}

static void reshape_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_reshape(g, dy, y->inputs[0]->shape);
}

/* Finds strides for view->shape over x's elements, if no new axis straddles a gap between them. */
static bool restride(lk_value x, lk_node *view)
{
    int axis = x->shape.rank;
    int64_t run = 1, stride = 1; /* the evenly spaced elements that no new axis covers yet */
    for (int i = view->shape.rank - 1; i >= 0; i--) {
        while (run % view->shape.dims[i] != 0) {
            axis--;
            if (run == 1)
                stride = x->strides[axis];
            else if (x->shape.dims[axis] != 1 && x->strides[axis] != run * stride)
                return false;
            run *= x->shape.dims[axis];
        }
        view->strides[i] = stride;
        stride *= view->shape.dims[i];
        run /= view->shape.dims[i];
    }
    return true;
}

lk_value lk_reshape(lk_graph *g, lk_value x, lk_shape shape)
{
    if (lk_shape_equal(&x->shape, &shape))
        return x;
    if (lk_shape_size(&shape) != lk_size(x))
        return lk_graph_fail(g, "cannot reshape %s to %s", lk_shape_text(x->shape).text,
                             lk_shape_text(shape).text);
    lk_node view = arranged(&x, LK_RESHAPED, reshape_gradient);
    view.shape = shape;
    if (lk_is_contiguous(x))
        lk_contiguous_strides(&shape, view.strides);
    else if (!restride(x, &view))
        return lk_reshape(g, lk_copy(g, x), shape);
    return lk_graph_add(g, view);
}

static void permute_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    int inverse[LK_MAX_RANK] = {0};
    for (int axis = 0; axis < y->shape.rank; axis++)
        inverse[y->order[axis]] = axis;
    dx[0] = lk_permute(g, dy, inverse);
}

lk_value lk_permute(lk_graph *g, lk_value x, const int *order)
{
    lk_node view = arranged(&x, LK_PERMUTED, permute_gradient);
    lk_axes unused = lk_all_axes(x);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int from = order[axis];
        if (from < 0 || from >= x->shape.rank || !(unused & LK_AXIS(from)))
            return lk_graph_fail(g, "a permutation must name each axis once");
        unused &= ~LK_AXIS(from);
        view.order[axis] = from;
        view.shape.dims[axis] = x->shape.dims[from];
        view.strides[axis] = x->strides[from];
    }
    return lk_graph_add(g, view);
}

lk_value lk_transpose(lk_graph *g, lk_value matrix)
{
    int order[LK_MAX_RANK] = {0}, rank = matrix->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return lk_permute(g, matrix, order);
}

static void cast_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_cast(g, dy, y->inputs[0]->dtype);
}

static lk_value join_cast(lk_graph *g, lk_value x, lk_dtype dtype)
{
    lk_value *parts = lk_graph_alloc(g, x->input_count, sizeof(lk_value));
    if (!parts)
        return LK_NONE;
    for (int i = 0; i < x->input_count; i++)
        parts[i] = lk_cast(g, x->inputs[i], dtype);
    return lk_concat(g, parts, x->input_count, x->cut.axis);
}

lk_value lk_cast_view(lk_graph *g, lk_value x, lk_dtype dtype)
{
    lk_dtype stored = x->base->dtype;
    if (lk_is_half(stored) && (dtype == stored || dtype == LK_F32)) {
        lk_node view = lk_view_of(&x, cast_gradient);
        view.dtype = dtype;
        return lk_graph_add(g, view);
    }
    if (lk_is_half(dtype) && x->arrangement == LK_RESHAPED)
        return lk_reshape(g, lk_cast(g, x->inputs[0], dtype), x->shape);
    if (lk_is_half(dtype) && x->arrangement == LK_PERMUTED)
        return lk_permute(g, lk_cast(g, x->inputs[0], dtype), x->order);
    if (lk_is_half(dtype) && x->arrangement == LK_JOINED)
        return join_cast(g, x, dtype);
    return NULL;
}

lk_dtype lk_gradient_type(lk_value x)
{
    if (x->op == LK_OP_MAP && x->scalar == LK_CAST && lk_is_half(x->dtype))
        return x->inputs[0]->base->op == LK_OP_INPUT ? LK_F32 : x->dtype;
    if (x->arrangement != LK_RESHAPED && x->arrangement != LK_PERMUTED &&
        x->arrangement != LK_JOINED)
        return x->dtype;
    for (int i = 0; i < x->input_count; i++)
        if (lk_gradient_type(x->inputs[i]) == x->dtype)
            return x->dtype;
    return LK_F32;
}

static void expand_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    dx[0] = lk_cast(g, lk_sum_to(g, dy, y->inputs[0]->shape), y->dtype);
}

lk_value lk_expand(lk_graph *g, lk_value x, lk_shape shape)
{
    if (lk_shape_equal(&x->shape, &shape))
        return x;
    lk_node view = arranged(&x, LK_EXPANDED, expand_gradient);
    view.shape = shape;
    int added = shape.rank - x->shape.rank;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < shape.rank; axis++) {
        bool repeats = axis < added || x->shape.dims[axis - added] == 1;
        fits = repeats || x->shape.dims[axis - added] == shape.dims[axis];
        view.strides[axis] = repeats ? 0 : x->strides[axis - added];
    }
    if (!fits)
        return lk_graph_fail(g, "cannot broadcast %s to %s", lk_shape_text(x->shape).text,
                             lk_shape_text(shape).text);
    return lk_graph_add(g, view);
}

lk_value lk_unexpanded(lk_value x)
{
    return x->arrangement == LK_EXPANDED ? x->inputs[0] : x;
}

static lk_value zeros_along(lk_graph *g, lk_value x, int axis, int64_t length)
{
    lk_shape shape = x->shape;
    shape.dims[axis] = length;
    return lk_expand(g, lk_like(g, x, 0), shape);
}

static void slice_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    int axis = y->cut.axis;
    int64_t rest = lk_dim(y->inputs[0], axis) - y->cut.start - lk_dim(y, axis);
    lk_value parts[] = {zeros_along(g, y, axis, y->cut.start), dy, zeros_along(g, y, axis, rest)};
    dx[0] = lk_concat(g, parts, LK_COUNT(parts), axis);
}

lk_value lk_slice(lk_graph *g, lk_value x, int axis, int64_t start, int64_t length)
{
    if (axis < 0 || axis >= x->shape.rank || start < 0 || length < 0 ||
        start + length > x->shape.dims[axis])
        return lk_graph_fail(g, "cannot take %" PRId64 ":%" PRId64 " of axis %d of %s", start,
                             start + length, axis, lk_shape_text(x->shape).text);
    lk_node view = arranged(&x, LK_SLICED, slice_gradient);
    view.shape.dims[axis] = length;
    view.offset += start * x->strides[axis];
    view.cut.axis = axis;
    view.cut.start = start;
    return lk_graph_add(g, view);
}

static void strided_slice_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value x = y->inputs[0];
    int axis = y->cut.axis;
    int64_t before = lk_size_of_axes(x, 0, axis), after = lk_size_of_axes(x, axis + 1, LK_MAX_RANK);
    int64_t count = lk_dim(y, axis), step = y->cut.start;
    dy = lk_reshape(g, dy, LK_SHAPE(before, count, 1, after));
    lk_value padded = lk_concat(g, (lk_value[]){dy, zeros_along(g, dy, 2, step - 1)}, 2, 2);
    padded = lk_reshape(g, padded, LK_SHAPE(before, count * step, after));
    dx[0] = lk_reshape(g, lk_slice(g, padded, 1, 0, lk_dim(x, axis)), x->shape);
}

lk_value lk_strided_slice(lk_graph *g, lk_value x, int axis, int64_t step)
{
    if (axis < 0 || axis >= x->shape.rank || step < 1)
        return lk_graph_fail(g, "cannot step by %" PRId64 " along axis %d of %s", step, axis,
                             lk_shape_text(x->shape).text);
    step = lk_imin(step, lk_dim(x, axis));
    if (step <= 1)
        return x;
    lk_node view = arranged(&x, LK_STRIDED, strided_slice_gradient);
    view.shape.dims[axis] = lk_ceil_div(lk_dim(x, axis), step);
    view.strides[axis] *= step;
    view.cut.axis = axis;
    view.cut.start = step;
    return lk_graph_add(g, view);
}

static void concat_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    int64_t start = 0;
    for (int i = 0; i < y->input_count; i++) {
        int64_t length = lk_dim(y->inputs[i], y->cut.axis);
        dx[i] = lk_slice(g, dy, y->cut.axis, start, length);
        start += length;
    }
}

/* Whether the parts already follow one another along the axis, in memory that stays as it is. */
static bool lie_joined(const lk_value *parts, int count, int axis)
{
    lk_value first = parts[0];
    int64_t next = first->offset;
    for (int i = 0; i < count; next += lk_dim(parts[i++], axis) * first->strides[axis])
        if (parts[i]->base != first->base || parts[i]->offset != next ||
            parts[i]->advance != first->advance ||
            memcmp(parts[i]->strides, first->strides, first->shape.rank * sizeof next) != 0)
            return false;
    return lk_op_is(first->base->op, LK_COMPUTED);
}

/* Assignments fill the result, so that each part is written there by the program that makes it. */
lk_value lk_concat(lk_graph *g, const lk_value *parts, int count, int axis)
{
    if (count < 1 || axis < 0 || axis >= parts[0]->shape.rank)
        return lk_graph_fail(g, "there is no axis %d to join along", axis);
    if (count == 1)
        return *parts;
    lk_node node = {.op = LK_OP_VARIABLE,
                    .dtype = parts[0]->dtype,
                    .shape = parts[0]->shape,
                    .inputs = parts,
                    .input_count = count,
                    .gradient = concat_gradient,
                    .arrangement = LK_JOINED,
                    .cut.axis = axis};
    for (int i = 1; i < count; i++) {
        lk_shape shape = parts[i]->shape;
        shape.dims[axis] = node.shape.dims[axis];
        if (!lk_shape_equal(&shape, &node.shape) || parts[i]->dtype != node.dtype)
            return lk_graph_fail(g, "cannot join %s and %s along axis %d",
                                 lk_shape_text(parts[0]->shape).text,
                                 lk_shape_text(parts[i]->shape).text, axis);
        node.shape.dims[axis] += parts[i]->shape.dims[axis];
    }
    if (lie_joined(parts, count, axis)) {
        lk_node view = arranged(parts, LK_JOINED, concat_gradient);
        view.shape = node.shape;
        view.input_count = count;
        view.cut.axis = axis;
        return lk_graph_add(g, view);
    }
    lk_value whole = lk_graph_add(g, node);
    for (int64_t i = 0, start = 0; i < count; start += lk_dim(parts[i++], axis))
        lk_assign(g, lk_slice(g, whole, axis, start, lk_dim(parts[i], axis)), parts[i]);
    return whole;
}

/* The parts of a split are views of one node. Their rules run first, and leave their gradients here
 * for that node's rule. */
typedef struct split {
    int axis, count;
    lk_value gradients[];
} split;

static void part_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    lk_value whole = y->inputs[0];
    ((split *)whole->record)->gradients[y->id - whole->id - 1] = dy;
    dx[0] = lk_expand(g, lk_like(g, y, 0), whole->shape); /* only so that the next rule runs */
}

static void split_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    split *s = y->record;
    for (int i = 0; i < s->count; i++)
        if (!s->gradients[i])
            s->gradients[i] = zeros_along(g, dy, s->axis, lk_dim(y, s->axis) / s->count);
    dx[0] = lk_concat(g, s->gradients, s->count, s->axis);
    memset(s->gradients, 0, s->count * sizeof(lk_value));
}

static void second_gradient(lk_graph *g, lk_value y, lk_value dy, lk_value *dx)
{
    (void)g, (void)y;
    dx[1] = dy;
}

void lk_split(lk_graph *g, lk_value x, int axis, int count, lk_value *parts)
{
    if (count < 1 || axis < 0 || axis >= x->shape.rank || lk_dim(x, axis) % count != 0)
        lk_graph_fail(g, "cannot cut axis %d of %s into %d equal parts", axis,
                      lk_shape_text(x->shape).text, count);
    split *s = lk_graph_alloc(g, 1, sizeof *s + count * sizeof(lk_value));
    lk_node view = lk_view_of(&x, split_gradient);
    view.record = s;
    lk_value whole = lk_graph_add(g, view);
    for (int i = 0; i < count; i++)
        parts[i] = LK_NONE;
    if (!s)
        return;
    *s = (split){axis, count};
    view = arranged(&whole, LK_SLICED, part_gradient);
    view.shape.dims[axis] /= count;
    view.cut.axis = axis;
    for (int i = 0; i < count; i++, view.cut.start += view.shape.dims[axis]) {
        view.offset = x->offset + view.cut.start * x->strides[axis];
        parts[i] = lk_graph_add(g, view);
    }
    /* A sum is taken in the programs that read its parts. Its gradient stays whole. */
    for (int i = 0; x->op == LK_OP_MAP && x->scalar == LK_ADD && i < count; i++) {
        int64_t length = view.shape.dims[axis];
        lk_value sum = lk_add(g, lk_slice(g, x->inputs[0], axis, i * length, length),
                              lk_slice(g, x->inputs[1], axis, i * length, length));
        parts[i] =
            lk_with_gradient(g, (lk_node){.gradient = second_gradient, LK_INPUTS(sum, parts[i])});
    }
}

/* The functions that move an array's elements, whatever their values. */
#include "nn/formula/builtin.h"

static LK_BUILTIN(shape_of)
{
    lk_term x = lk_as_array(e, a[0]);
    lk_term *sizes = lk_graph_alloc(e->g, lk_rank_of(x), sizeof *sizes);
    for (int i = 0; sizes && i < lk_rank_of(x); i++)
        sizes[i] = lk_whole_number(lk_dim(x.node, 1 + i));
    return (lk_term){LK_TERM_TUPLE, .count = lk_rank_of(x), .items = sizes};
}

/* Leading axes that keep their sizes keep their positions too. */
static void touch_changed_axes(lk_evaluation *e, lk_term x, const lk_shape *example)
{
    int same = 0;
    while (same < lk_imin(lk_rank_of(x), example->rank) &&
           lk_dim(x.node, 1 + same) == example->dims[same])
        same++;
    lk_touch_axis(e, x, 1 + same);
}

lk_term lk_flattened(lk_evaluation *e, lk_term array)
{
    lk_touch_axis(e, array, 1);
    return lk_with_shape(e, array, LK_SHAPE(lk_example_size(array.node)));
}

static LK_BUILTIN(reshape)
{
    lk_term x = lk_as_array(e, a[0]), sizes = lk_as_list(&a[1]);
    lk_shape shape = {0};
    int open = -1;
    for (int i = 0; i < sizes.count && !lk_has_failed(e); i++) {
        bool is_open = open < 0 && lk_as_whole_number(e, sizes.items[i], "shape") == -1;
        open = is_open ? shape.rank : open;
        lk_append_axis(e, &shape, is_open ? 1 : lk_as_size(e, sizes.items[i], "shape"));
    }
    if (open >= 0)
        shape.dims[open] = lk_example_size(x.node) / lk_imax(lk_shape_size(&shape), 1);
    if (lk_shape_size(&shape) != lk_example_size(x.node))
        return lk_term_fail(e, "the number of elements must stay the same");
    touch_changed_axes(e, x, &shape);
    return lk_with_shape(e, x, shape);
}

static LK_BUILTIN(transpose)
{
    lk_term x = lk_as_array(e, a[0]), listed = lk_as_list(&a[1]);
    int rank = lk_rank_of(x), order[LK_MAX_RANK] = {0};
    bool reverses = a[1].type == LK_TERM_NONE;
    if (!reverses && listed.count != rank)
        return lk_term_fail(e, "'axes' must name each axis once");
    for (int axis = 1; axis <= rank; axis++)
        order[axis] = reverses ? 1 + rank - axis : lk_as_axis(e, listed.items[axis - 1], x);
    lk_touch_axis(e, x, 1);
    e->permutes |= x.per_example && rank > 1;
    return lk_array_like(x, lk_permute(e->g, x.node, order));
}

static LK_BUILTIN(broadcast_to)
{
    lk_shape example = lk_as_example_shape(e, a[1]), shared = lk_shape_batch(1, &example);
    lk_term x = lk_as_array(e, a[0]);
    lk_term form = lk_array(x.kind, false, lk_expand(e->g, lk_integer(e->g, 0), shared));
    lk_value nodes[2];
    lk_broadcast(e, (lk_term[]){x, form}, 2, x.kind, nodes);
    bool fits = lk_rank_of(x) <= example.rank;
    for (int back = 1; fits && back <= lk_rank_of(x); back++)
        fits = lk_dim(x.node, -back) == 1 || lk_dim(x.node, -back) == lk_dim(form.node, -back);
    if (!fits)
        return lk_term_fail(e, "the array does not broadcast to that shape");
    lk_touch_axis(e, x, lk_rank_of(x) == example.rank ? LK_MAX_RANK : 1);
    return lk_array_like(x, lk_expand(e->g, nodes[0], lk_shape_batch(lk_dim(x.node, 0), &example)));
}

/* NULL on failure. */
static lk_term *as_arrays(lk_evaluation *e, lk_term list)
{
    if (!lk_is_sequence(list) || list.count == 0)
        lk_graph_fail(e->g, "it needs a list of arrays, as in [a, b]");
    lk_term *arrays = lk_graph_alloc(e->g, list.count, sizeof *arrays);
    for (int i = 0; i < list.count && !lk_has_failed(e); i++)
        arrays[i] = lk_as_array(e, list.items[i]);
    return lk_has_failed(e) ? NULL : arrays;
}

static LK_BUILTIN(concatenate)
{
    lk_term *arrays = as_arrays(e, a[0]);
    int axis = 0;
    LK_EACH (x, arrays, a[0].count)
        axis = lk_as_axis(e, a[1], *x);
    return lk_joined(e, arrays, a[0].count, axis);
}

static LK_BUILTIN(stack)
{
    lk_term *arrays = as_arrays(e, a[0]);
    int axis = 0;
    LK_EACH (x, arrays, a[0].count) {
        lk_shape shape = lk_shape_example(&x->node->shape), longer = shape;
        lk_append_axis(e, &longer, 1);
        axis = lk_as_axis(e, a[1], lk_with_shape(e, *x, longer));
        if (lk_has_failed(e))
            break;
        for (int i = axis - 1; i < longer.rank; i++)
            longer.dims[i] = i < axis ? 1 : shape.dims[i - 1];
        *x = lk_with_shape(e, *x, longer);
    }
    return lk_joined(e, arrays, a[0].count, axis);
}

static lk_term rolled(lk_evaluation *e, lk_term x, lk_term shift, int axis)
{
    int64_t length = lk_dim(x.node, axis);
    int64_t moved = lk_as_whole_number(e, shift, "shift") % lk_imax(length, 1);
    moved += moved < 0 ? length : 0;
    lk_value parts[] = {lk_slice(e->g, x.node, axis, length - moved, moved),
                        lk_slice(e->g, x.node, axis, 0, length - moved)};
    return lk_array_like(x, moved ? lk_concat(e->g, parts, 2, axis) : x.node);
}

static LK_BUILTIN(roll)
{
    lk_term x = lk_promoted(e, a[0], LK_KIND_BOOL), shifts = lk_as_list(&a[1]),
            axes = lk_as_list(&a[2]);
    if (a[2].type == LK_TERM_NONE)
        return lk_with_shape(e, rolled(e, lk_flattened(e, x), a[1], 1),
                             lk_shape_example(&x.node->shape));
    if ((shifts.count != 1 && shifts.count != axes.count) || axes.count > LK_EXAMPLE_RANK)
        return lk_term_fail(e, "it needs one shift, or one for each axis");
    for (int i = 0; i < axes.count; i++)
        x = rolled(e, x, shifts.items[shifts.count > 1 ? i : 0], lk_as_axis(e, axes.items[i], x));
    return x;
}

/* `first`, `first + 1`, ... as the node of a vector. */
static lk_value positions(lk_graph *g, int64_t first, int64_t count)
{
    return lk_add(g, lk_index(g, LK_SHAPE(1, count)), lk_integer(g, first));
}

lk_term lk_flipped(lk_evaluation *e, lk_term array, int axis)
{
    int64_t length = lk_dim(array.node, axis);
    lk_value backwards = lk_neg(e->g, positions(e->g, 1 - length, length));
    return lk_take(e, array, lk_array(LK_KIND_INTEGER, false, backwards), axis);
}

static LK_BUILTIN(flip)
{
    lk_term x = lk_as_array(e, a[0]);
    lk_axes axes = lk_as_axes(e, a[1], x);
    for (int axis = 1; axis < LK_MAX_RANK; axis++)
        x = axes & LK_AXIS(axis) ? lk_flipped(e, x, axis) : x;
    return x;
}

typedef enum pad_mode { CONSTANT, WRAP, EDGE, REFLECT } pad_mode;

/* Where the values come from at positions `at`, of which some lie outside an axis of this length.
 */
static lk_value padded_from(lk_graph *g, pad_mode mode, lk_value at, int64_t length)
{
    lk_value last = lk_integer(g, length - 1);
    if (mode == WRAP)
        return lk_remainder(g, at, lk_integer(g, length));
    if (mode == EDGE)
        return lk_min(g, lk_max(g, at, lk_integer(g, 0)), last);
    lk_value phase = lk_remainder(g, at, lk_integer(g, 2 * (length - 1)));
    return lk_sub(g, last, lk_abs(g, lk_sub(g, last, phase)));
}

static lk_term padded(lk_evaluation *e, lk_term x, int axis, lk_term pair, pad_mode mode,
                      lk_term value)
{
    lk_graph *g = e->g;
    lk_term widths = lk_as_list(&pair);
    if (widths.count != 1 && widths.count != 2)
        return lk_term_fail(e, "'pad_width' needs a pair (before, after) for each axis");
    int64_t before = lk_as_size(e, widths.items[0], "pad_width"), length = lk_dim(x.node, axis);
    int64_t after = lk_as_size(e, widths.items[widths.count - 1], "pad_width");
    if (before + after == 0)
        return x;
    lk_touch_axis(e, x, axis);
    if (mode != CONSTANT && length == 0)
        return lk_term_fail(e, "an empty axis has no values to pad with");
    if (mode != CONSTANT) {
        lk_value from =
            padded_from(g, mode, positions(g, -before, before + length + after), length);
        return lk_take(e, x, lk_array(LK_KIND_INTEGER, false, from), axis);
    }
    lk_value filler = lk_node_as(e, value, lk_computed_as(x.kind, &x, 1)),
             parts[] = {NULL, x.node, NULL};
    for (int side = 0; side < 3; side += 2) {
        lk_shape shape = x.node->shape;
        shape.dims[axis] = side ? after : before;
        parts[side] = lk_expand(g, filler, shape);
    }
    return lk_array_like(x, lk_concat(g, parts, 3, axis));
}

static LK_BUILTIN(pad)
{
    pad_mode mode =
        lk_as_choice(e, a[2], "mode", LK_CHOICES("constant", "wrap", "edge", "reflect"));
    if (lk_as_number(e, a[3], "constant_values") != 0 && mode != CONSTANT)
        return lk_term_fail(e, "'constant_values' has no effect in this mode");
    lk_term x = lk_promoted(e, a[0], a[3].kind), pairs = a[1];
    bool is_nested = lk_is_sequence(pairs) && pairs.count > 0 && lk_is_sequence(*pairs.items);
    if (is_nested && pairs.count != 1 && pairs.count != lk_rank_of(x))
        return lk_term_fail(e, "'pad_width' needs a pair (before, after) for each axis");
    for (int axis = 1; axis <= lk_rank_of(x); axis++)
        x = padded(e, x, axis, is_nested ? pairs.items[(axis - 1) % pairs.count] : pairs, mode,
                   a[3]);
    return x;
}

const lk_builtin lk_shape_builtins[] = {
    {"shape", "x", "`x.shape`", .build = shape_of},
    {"reshape", "x, shape", "the same elements in another shape, in which one size may be -1",
     .build = reshape},
    {"transpose", "x, axes=None", "the axes in this order; by default reversed, as `x.T`",
     .build = transpose},
    {"broadcast_to", "x, shape", "`x`, repeated to fill the shape", .build = broadcast_to},
    {"concatenate", "arrays, axis=0", "joins along an axis", .build = concatenate},
    {"stack", "arrays, axis=0", "joins along a new axis", .build = stack},
    {"roll", "x, shift, axis=None", "shifts, and brings what leaves one end in at the other",
     .build = roll},
    {"flip", "x, axis=None", "reverses", .build = flip},
    {"pad", "x, pad_width, mode='constant', constant_values=0",
     "lengthens each axis by a pair (before, after). The other modes are `wrap`, `edge` and "
     "`reflect`",
     .build = pad},
    {0},
};

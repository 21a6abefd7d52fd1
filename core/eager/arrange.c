/* The ops that only move elements: views, joining, and picking by indices. */
#include "core/eager/eager.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* As Python's slices: a negative bound counts from the end, and one beyond either end stops there.
 */
static int64_t bound_within(int64_t bound, int64_t size)
{
    return bound < 0 ? lk_imax(bound + size, 0) : lk_imin(bound, size);
}

lk_tensor *lk_tensor_slice(lk_workspace *w, const lk_tensor *x, int axis, int64_t start,
                           int64_t stop, int64_t step)
{
    lk_eager *e = LK_VIEW(w, x);
    axis = lk_eager_axis(e->g, e->x[0], axis);
    start = bound_within(start, lk_dim(e->x[0], axis));
    int64_t length = lk_imax(bound_within(stop, lk_dim(e->x[0], axis)) - start, 0);
    return lk_eager_end(
        e, lk_strided_slice(e->g, lk_slice(e->g, e->x[0], axis, start, length), axis, step));
}

/* `shape` with `inner` in the place of one axis. */
static lk_shape spliced(lk_graph *g, lk_shape shape, int axis, lk_shape inner)
{
    if (shape.rank - 1 + inner.rank > LK_MAX_RANK)
        lk_graph_fail(g, "the result would have more than %d axes", LK_MAX_RANK);
    if (g->status != LK_OK)
        return LK_SCALAR;
    memmove(shape.dims + axis + inner.rank, shape.dims + axis + 1,
            (shape.rank - axis - 1) * sizeof *shape.dims);
    memcpy(shape.dims + axis, inner.dims, inner.rank * sizeof *shape.dims);
    shape.rank += inner.rank - 1;
    return shape;
}

#define OUTSIDE " lies outside an axis of size %" PRId64

static void check_index(lk_graph *g, int64_t index, int64_t size)
{
    if (index < -size || index >= size)
        lk_graph_fail(g, "the index %" PRId64 OUTSIDE, index, size);
}

lk_tensor *lk_tensor_index(lk_workspace *w, const lk_tensor *x, int axis, int64_t position)
{
    lk_eager *e = LK_VIEW(w, x);
    axis = lk_eager_axis(e->g, e->x[0], axis);
    check_index(e->g, position, lk_dim(e->x[0], axis));
    lk_value one = lk_slice(e->g, e->x[0], axis, bound_within(position, lk_dim(e->x[0], axis)), 1);
    return lk_eager_end(e, lk_reshape(e->g, one, spliced(e->g, one->shape, axis, LK_SCALAR)));
}

static lk_shape checked(lk_graph *g, lk_shape shape)
{
    if (g->status == LK_OK)
        g->status = lk_check_form(LK_F32, &shape);
    return g->status == LK_OK ? shape : LK_SCALAR;
}

lk_tensor *lk_tensor_reshape(lk_workspace *w, const lk_tensor *x, lk_shape shape)
{
    lk_eager *e = LK_VIEW(w, x);
    int open = -1;
    for (int axis = 0; axis < lk_imin(shape.rank, LK_MAX_RANK) && open < 0; axis++)
        if (shape.dims[axis] == -1)
            shape.dims[open = axis] = 1;
    shape = checked(e->g, shape);
    if (open >= 0)
        shape.dims[open] = lk_size(e->x[0]) / lk_imax(lk_shape_size(&shape), 1);
    return lk_eager_end(e, lk_reshape(e->g, e->x[0], shape));
}

lk_tensor *lk_tensor_permute(lk_workspace *w, const lk_tensor *x, lk_axis_list order)
{
    lk_eager *e = LK_VIEW(w, x);
    if (lk_eager_axes(e->g, e->x[0], &order) != lk_all_axes(e->x[0]))
        return lk_eager_end(e, lk_graph_fail(e->g, "the order must name each axis of %s",
                                             lk_shape_text(e->x[0]->shape).text));
    return lk_eager_end(e, lk_permute(e->g, e->x[0], order.axes));
}

lk_tensor *lk_tensor_broadcast(lk_workspace *w, const lk_tensor *x, lk_shape shape)
{
    lk_eager *e = LK_VIEW(w, x);
    return lk_eager_end(e, lk_expand(e->g, e->x[0], checked(e->g, shape)));
}

lk_tensor *lk_tensor_concatenate(lk_workspace *w, const lk_tensor *const *parts, int count,
                                 int axis)
{
    bool given = parts && count > 0;
    lk_eager *e = lk_eager_begin(&(lk_eager){.w = w, .call = __func__}, parts, given ? count : 0);
    if (!given)
        return lk_eager_end(e, lk_graph_fail(e->g, "there are no parts"));
    lk_value *values = lk_graph_alloc(e->g, count, sizeof(lk_value));
    for (int i = 0; values && i < count; i++)
        lk_eager_alike(e->g, e->x[0], values[i] = lk_eager_operand(e, parts[i]));
    return lk_eager_end(
        e, values ? lk_concat(e->g, values, count, lk_eager_axis(e->g, e->x[0], axis)) : LK_NONE);
}

static int64_t read_index(const lk_tensor *indices, int64_t position)
{
    const void *index = lk_tensor_element(indices, position);
    return lk_dtypes[indices->dtype].size == sizeof(int64_t)
               ? *(const int64_t *)index
               : (int64_t)lk_read_element(index, indices->dtype, 0);
}

static void check_given_index(lk_graph *g, const lk_tensor *indices, int64_t position, int64_t size)
{
    int64_t index = read_index(indices, position);
    if (indices->dtype == LK_U64 && index < 0)
        lk_graph_fail(g, "the index %" PRIu64 OUTSIDE, (uint64_t)index, size);
    else
        check_index(g, index, size);
}

/* Whoever plans a graph with such a view checks the indices when it runs. */
static lk_value checked_later(lk_graph *g, lk_value indices, lk_value given, int64_t size)
{
    lk_value value = lk_eager_cast(g, given, LK_F64), end = lk_like(g, value, (double)size);
    lk_value outside =
        lk_max(g, lk_less(g, value, lk_neg(g, end)), lk_less(g, lk_add_scalar(g, end, -1), value));
    lk_value inputs[] = {indices, lk_select(g, outside, value, lk_like(g, value, -INFINITY))};
    lk_node view = lk_view_of(inputs, NULL);
    view.input_count = LK_COUNT(inputs);
    view.mark = LK_CHECKED_INDEX;
    view.cut.start = size;
    return lk_graph_add(g, view);
}

/* As i64 from 0 up. */
static lk_value take_indices(lk_graph *g, const lk_tensor *given, lk_value indices, int64_t size)
{
    if (lk_is_real(indices->dtype) || indices->dtype == LK_BOOL)
        return lk_graph_fail(g, "indices must be integers, not %s", lk_dtypes[indices->dtype].name);
    for (int64_t i = 0; g->status == LK_OK && !lk_handle_of(given)->symbol && i < lk_size(indices);
         i++)
        check_given_index(g, given, i, size);
    lk_value x = lk_cast(g, indices, LK_I64);
    x = lk_select(g, lk_less(g, x, lk_integer(g, 0)), lk_add(g, x, lk_integer(g, size)), x);
    return lk_size(x) > 0 ? checked_later(g, x, indices, size) : x;
}

lk_tensor *lk_tensor_one_hot(lk_workspace *w, const lk_tensor *indices, int64_t classes,
                             lk_dtype dtype)
{
    lk_eager *e = LK_OP(w, indices);
    lk_graph *g = e->g;
    lk_shape all = checked(g, LK_SHAPE(classes));
    if ((unsigned)dtype >= LK_UTF8 || g->status != LK_OK)
        return lk_eager_end(e, lk_graph_fail(g, "%d is not a type of numbers", (int)dtype));
    lk_value x = take_indices(g, indices, e->x[0], classes);
    x = lk_reshape(g, x, spliced(g, LK_SHAPE(1, 1), 0, x->shape));
    return lk_eager_end(e, lk_cast(g, lk_equal(g, x, lk_index(g, all)), dtype));
}

/* An array [before, positions, after] as the matrix [positions, before x after] that kernels take.
 */
typedef struct outer_sizes {
    int64_t before, after;
} outer_sizes;

static outer_sizes sizes_around(lk_value x, int axis)
{
    return (outer_sizes){lk_size_of_axes(x, 0, axis), lk_size_of_axes(x, axis + 1, LK_MAX_RANK)};
}

static lk_value to_rows(lk_graph *g, outer_sizes t, lk_value x, int64_t positions)
{
    x = lk_reshape(g, lk_widen(g, x), LK_SHAPE(t.before, positions, t.after));
    return lk_reshape(g, lk_permute(g, x, (int[]){1, 0, 2}),
                      LK_SHAPE(positions, t.before * t.after));
}

static lk_tensor *end_with_rows(lk_eager *e, outer_sizes t, lk_value rows, lk_shape shape)
{
    rows = lk_reshape(e->g, rows, LK_SHAPE(lk_dim(rows, 0), t.before, t.after));
    lk_value y = lk_reshape(e->g, lk_permute(e->g, rows, (int[]){1, 0, 2}), shape);
    return lk_eager_end(e, lk_cast(e->g, y, e->x[0]->dtype));
}

lk_tensor *lk_tensor_gather(lk_workspace *w, const lk_tensor *x, int axis, const lk_tensor *indices)
{
    lk_eager *e = LK_OP(w, x, indices);
    lk_graph *g = e->g;
    axis = lk_eager_axis(g, e->x[0], axis);
    outer_sizes t = sizes_around(e->x[0], axis);
    lk_value picks = take_indices(g, indices, e->x[1], lk_dim(e->x[0], axis));
    lk_value rows = lk_gather(g, to_rows(g, t, e->x[0], lk_dim(e->x[0], axis)),
                              lk_reshape(g, picks, LK_SHAPE(lk_size(picks))));
    return end_with_rows(e, t, rows, spliced(g, e->x[0]->shape, axis, picks->shape));
}

/* A list in which all but the last of equal indices are out of range. */
static lk_value last_of_each(lk_eager *e, const lk_tensor *given, int64_t size)
{
    int64_t count = lk_shape_size(&given->shape);
    lk_tensor *list = lk_handle_allocate(e->w, LK_I64, LK_SHAPE(count));
    bool *seen = lk_workspace_alloc(e->w, size);
    if (!list || !seen) {
        e->g->status = LK_NO_MEMORY;
        return LK_NONE;
    }
    memset(seen, 0, size);
    while (count-- > 0) {
        int64_t index = bound_within(read_index(given, count), size);
        ((int64_t *)list->data)[count] = seen[index] ? -1 : index;
        seen[index] = true;
    }
    return lk_eager_operand(e, list);
}

/* The same as graph nodes, which have no scatter of maxima: from the highest bit of their position
 * down, entries without the bit drop out if an equal one has it. */
static lk_value planned_last_of_each(lk_graph *g, lk_value list, int64_t size)
{
    lk_value position = lk_index(g, list->shape), none = lk_integer(g, -1);
    for (int bit = 62; bit >= 0; bit--) {
        if ((int64_t)1 << bit >= lk_size(list))
            continue;
        lk_value has = lk_and(g, position, lk_integer(g, (int64_t)1 << bit));
        lk_value votes = lk_reshape(g, lk_cast(g, has, LK_F32), LK_SHAPE(lk_size(list), 1));
        lk_value rivals = lk_gather(g, lk_scatter(g, votes, list, size), list);
        lk_value beaten = lk_reshape(g, lk_positive(g, rivals), list->shape);
        list = lk_select(g, has, list, lk_select(g, beaten, none, list));
    }
    return list;
}

static lk_tensor *scatter(lk_eager *e, int axis, const lk_tensor *indices, bool replaces)
{
    lk_graph *g = e->g;
    lk_value x = e->x[0];
    axis = lk_eager_axis(g, x, axis);
    lk_eager_alike(g, x, e->x[2]);
    outer_sizes t = sizes_around(x, axis);
    int64_t size = lk_dim(x, axis), count = lk_size(e->x[1]);
    lk_value values = lk_expand(g, e->x[2], spliced(g, x->shape, axis, e->x[1]->shape));
    lk_value list = lk_reshape(g, take_indices(g, indices, e->x[1], size), LK_SHAPE(count));
    if (replaces && g->status == LK_OK)
        list = g == &e->own_graph ? last_of_each(e, indices, size)
                                  : planned_last_of_each(g, list, size);
    lk_value old = to_rows(g, t, x, size),
             new = lk_scatter(g, to_rows(g, t, values, count), list, size);
    lk_value hit = lk_count_indices(g, old->dtype, list, size);
    return end_with_rows(e, t, replaces ? lk_select(g, hit, new, old) : lk_add(g, old, new),
                         x->shape);
}

lk_tensor *lk_tensor_scatter_update(lk_workspace *w, const lk_tensor *x, int axis,
                                    const lk_tensor *indices, const lk_tensor *values)
{
    return scatter(LK_OP(w, x, indices, values), axis, indices, true);
}

lk_tensor *lk_tensor_scatter_add(lk_workspace *w, const lk_tensor *x, int axis,
                                 const lk_tensor *indices, const lk_tensor *values)
{
    return scatter(LK_OP(w, x, indices, values), axis, indices, false);
}

/* `x[...]`: NumPy's basic indexing, and Python's for lists. */
#include "nn/formula/builtin.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct index_range {
    int64_t first, count, step;
} index_range;

static int64_t read_bound(lk_evaluation *e, lk_term given, int64_t length, int64_t step,
                          int64_t otherwise)
{
    if (given.type == LK_TERM_NONE)
        return otherwise;
    int64_t at = lk_as_whole_number(e, given, "slice"), lowest = step < 0 ? -1 : 0;
    return lk_imin(lk_imax(at < 0 ? at + length : at, lowest), length + lowest);
}

static index_range read_slice(lk_evaluation *e, const lk_term *parts, int64_t length)
{
    int64_t step = parts[2].type == LK_TERM_NONE ? 1 : lk_as_whole_number(e, parts[2], "slice");
    if (step == 0) {
        lk_graph_fail(e->g, "a slice's step cannot be 0");
        return (index_range){.step = 1};
    }
    step = lk_imax(lk_imin(step, length + 1), -length - 1);
    int64_t start = read_bound(e, parts[0], length, step, step > 0 ? 0 : length - 1);
    int64_t stop = read_bound(e, parts[1], length, step, step > 0 ? length : -1);
    int64_t distance = lk_imax(step > 0 ? stop - start : start - stop, 0);
    int64_t count = lk_ceil_div(distance, llabs(step));
    return count ? (index_range){start, count, step} : (index_range){.step = 1};
}

static index_range read_range(lk_evaluation *e, lk_term index, int64_t length)
{
    if (index.type == LK_TERM_SLICE)
        return read_slice(e, index.items, length);
    if (index.type != LK_TERM_NUMBER || index.kind != LK_KIND_INTEGER)
        lk_graph_fail(e->g, "an index is a whole number, a slice, None or '...'; for an array of "
                            "indices, use take(x, index, axis)");
    else if (index.number.integer < -length || index.number.integer >= length)
        lk_graph_fail(e->g, "the index %" PRId64 " lies outside an axis of size %" PRId64,
                      index.number.integer, length);
    if (lk_has_failed(e))
        return (index_range){.step = 1};
    return (index_range){(index.number.integer + length) % length, 1, 1};
}

static lk_term of_list(lk_evaluation *e, lk_term list, lk_term index)
{
    index_range r = read_range(e, index, list.count);
    if (index.type != LK_TERM_SLICE)
        return r.count ? list.items[r.first] : list;
    lk_term *items =
        lk_count_values(e, (int)r.count) ? lk_graph_alloc(e->g, r.count, sizeof *items) : NULL;
    for (int64_t i = 0; items && i < r.count; i++)
        items[i] = list.items[r.first + i * r.step];
    return (lk_term){list.type, .count = (int)r.count, .items = items};
}

static lk_term cut(lk_evaluation *e, lk_term x, int axis, index_range r)
{
    if (r.step == 1 && r.count == lk_dim(x.node, axis))
        return x;
    lk_touch_axis(e, x, axis);
    int64_t stride = r.step > 0 ? r.step : -r.step, span = r.count ? (r.count - 1) * stride + 1 : 0;
    lk_value part = lk_slice(e->g, x.node, axis, r.step > 0 ? r.first : r.first - span + 1, span);
    x = lk_array_like(x, lk_strided_slice(e->g, part, axis, stride));
    return r.step > 0 ? x : lk_flipped(e, x, axis);
}

/* How many axes the `...` stands for. Without one, those are the last. */
static int count_unnamed_axes(lk_evaluation *e, lk_term x, lk_term indices)
{
    int unnamed = lk_rank_of(x), ellipses = 0;
    LK_EACH (index, indices.items, indices.count) {
        ellipses += index->type == LK_TERM_ELLIPSIS;
        unnamed -= index->type != LK_TERM_ELLIPSIS && index->type != LK_TERM_NONE;
    }
    if (unnamed < 0)
        lk_graph_fail(e->g, "there are more indices than axes; a formula sees one example, without "
                            "the batch's axis");
    if (ellipses > 1)
        lk_graph_fail(e->g, "there can be only one '...'");
    return unnamed;
}

static lk_term of_array(lk_evaluation *e, lk_term x, lk_term indices)
{
    int unnamed = count_unnamed_axes(e, x, indices), axis = 1;
    lk_shape shape = {0};
    index_range ranges[LK_MAX_RANK] = {0};
    for (int i = 0; i <= indices.count && !lk_has_failed(e); i++) {
        if (i == indices.count || indices.items[i].type == LK_TERM_ELLIPSIS) {
            for (; unnamed > 0; unnamed--)
                lk_append_axis(e, &shape, lk_dim(x.node, axis++));
        } else if (indices.items[i].type == LK_TERM_NONE) {
            lk_touch_axis(e, x, axis);
            lk_append_axis(e, &shape, 1);
        } else {
            ranges[axis] = read_range(e, indices.items[i], lk_dim(x.node, axis));
            if (indices.items[i].type == LK_TERM_SLICE)
                lk_append_axis(e, &shape, ranges[axis].count);
            axis++;
        }
    }
    /* The last axis first, so that the lints see which columns of an input are read. */
    for (axis = lk_rank_of(x); axis > 0; axis--)
        x = ranges[axis].step ? cut(e, x, axis, ranges[axis]) : x;
    return lk_with_shape(e, x, shape);
}

static LK_BUILTIN(subscript)
{
    if (lk_is_sequence(a[0]))
        return of_list(e, a[0], a[1]);
    lk_term one = {LK_TERM_TUPLE, .count = 1, .items = &a[1]};
    return of_array(e, lk_as_array(e, a[0]), a[1].type == LK_TERM_TUPLE ? a[1] : one);
}

const lk_builtin lk_subscript = {"indexing", "x, index", .build = subscript};

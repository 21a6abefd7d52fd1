#include "nn/formula/term.h"

#include "core/eager/eager.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_VALUES = 250000, MAX_SIZE_BITS = 36 };

static lk_text scalar_text(lk_term x)
{
    static const char *const words[] = {[LK_TERM_NONE] = "None",
                                        [LK_TERM_LIST] = "a list",
                                        [LK_TERM_TUPLE] = "a tuple",
                                        [LK_TERM_SLICE] = "a slice",
                                        [LK_TERM_ELLIPSIS] = "..."};
    if (x.type == LK_TERM_ARRAY)
        return lk_text_format("an array %.200s", lk_example_text(x.node).text);
    if (x.type == LK_TERM_STRING)
        return lk_text_format("'%.40s'", x.text);
    if (x.type != LK_TERM_NUMBER)
        return lk_text_format("%s", words[x.type]);
    if (x.kind == LK_KIND_BOOL)
        return lk_text_format("%s", x.number.integer ? "True" : "False");
    if (x.kind == LK_KIND_INTEGER)
        return lk_text_format("%" PRId64, x.number.integer);
    return lk_text_format(x.number.real == floor(x.number.real) ? "%#.3g" : "%g", x.number.real);
}

lk_text lk_term_text(lk_term x)
{
    enum { SHOWN = 6 };
    if (!lk_is_sequence(x))
        return scalar_text(x);
    lk_text out = {"("};
    int used = 1;
    for (int i = 0; i < x.count && i <= SHOWN; i++)
        used += snprintf(out.text + used, sizeof out.text - used, "%s%.60s", i ? ", " : "",
                         i == SHOWN ? "..." : scalar_text(x.items[i]).text);
    out.text[used] = ')';
    return out;
}

static lk_dtype type_for(const lk_evaluation *e, lk_number_kind kind)
{
    if (kind == LK_KIND_REAL)
        return e->call->forward->model->dtype;
    return kind == LK_KIND_POWER ? LK_F64 : LK_I64;
}

lk_value lk_node_as(lk_evaluation *e, lk_term x, lk_number_kind kind)
{
    lk_dtype dtype = type_for(e, kind);
    if (x.type == LK_TERM_ARRAY)
        return lk_eager_cast(e->g, x.node, dtype);
    if (dtype == LK_I64 && lk_is_whole_number(x))
        return lk_integer(e->g, x.number.integer);
    return lk_constant(e->g, dtype, lk_as_number(e, x, "x"));
}

static bool has_more_digits(const lk_term *operands, int count)
{
    bool is_wide = false;
    LK_EACH (x, operands, count) {
        if (x->type != LK_TERM_ARRAY || x->kind == LK_KIND_BOOL || !x->per_example)
            continue;
        if (x->kind == LK_KIND_REAL && x->node->dtype != LK_F64)
            return false;
        is_wide |= lk_dtypes[x->node->dtype].size == sizeof(double);
    }
    return is_wide;
}

lk_number_kind lk_computed_as(lk_number_kind kind, const lk_term *operands, int count)
{
    return kind == LK_KIND_REAL && has_more_digits(operands, count) ? LK_KIND_POWER : kind;
}

/* Whether f64 holds all the items. */
static bool are_plain_numbers(lk_term list)
{
    LK_EACH (item, list.items, list.count)
        if (item->type != LK_TERM_NUMBER ||
            (lk_is_whole_number(*item) && fabs((double)item->number.integer) >= 0x1p53))
            return false;
    return true;
}

static lk_term table_of(lk_evaluation *e, lk_term list)
{
    lk_number_kind kind = list.count ? LK_KIND_BOOL : LK_KIND_REAL;
    double *values = lk_graph_alloc(e->g, list.count, sizeof *values);
    if (!values)
        return lk_array(kind, false, LK_NONE);
    for (int i = 0; i < list.count; i++) {
        kind = (lk_number_kind)lk_imax(kind, list.items[i].kind);
        values[i] = lk_as_number(e, list.items[i], "x");
    }
    e->touches_axes = true;
    lk_value table = lk_table(e->g, kind > LK_KIND_INTEGER ? LK_F64 : LK_I64, values, list.count);
    return lk_array(kind, false, lk_reshape(e->g, table, LK_SHAPE(1, list.count)));
}

bool lk_count_values(lk_evaluation *e, int count)
{
    if (!lk_has_failed(e) && (e->values += count) > MAX_VALUES)
        lk_graph_fail(e->g, "too large: the limit is %d values, with lists written out",
                      MAX_VALUES);
    return !lk_has_failed(e);
}

static lk_term from_list(lk_evaluation *e, lk_term list, int depth);

static lk_term converted(lk_evaluation *e, lk_term x, int depth)
{
    if (!lk_count_values(e, 1 + x.count))
        return lk_array(LK_KIND_REAL, false, LK_NONE);
    if (x.type == LK_TERM_ARRAY)
        return x;
    if (x.type == LK_TERM_NUMBER)
        return lk_array(x.kind, false, lk_reshape(e->g, lk_node_as(e, x, x.kind), LK_SHAPE(1)));
    if (!lk_is_sequence(x))
        return lk_term_fail(e, "it needs an array or a number, not %s", lk_term_text(x).text);
    if (depth == LK_EXAMPLE_RANK)
        return lk_term_fail(e, "an array has at most %d axes", LK_EXAMPLE_RANK);
    return are_plain_numbers(x) ? table_of(e, x) : from_list(e, x, depth);
}

static lk_term from_list(lk_evaluation *e, lk_term list, int depth)
{
    lk_term *rows = lk_graph_alloc(e->g, list.count, sizeof *rows);
    for (int i = 0; i < list.count && !lk_has_failed(e); i++) {
        lk_term row = converted(e, list.items[i], depth + 1);
        lk_shape shape = LK_SHAPE(1);
        for (int axis = 1; axis <= lk_rank_of(row); axis++)
            lk_append_axis(e, &shape, lk_dim(row.node, axis));
        lk_touch_axis(e, row, 1);
        rows[i] = lk_with_shape(e, row, shape);
    }
    return lk_joined(e, rows, list.count, 1);
}

lk_term lk_as_array(lk_evaluation *e, lk_term x)
{
    return converted(e, x, 0);
}

lk_term lk_joined(lk_evaluation *e, const lk_term *arrays, int count, int axis)
{
    lk_term whole = lk_array(LK_KIND_BOOL, false, LK_NONE);
    lk_value *parts = lk_graph_alloc(e->g, count, sizeof(lk_value));
    if (!parts)
        return whole;
    LK_EACH (x, arrays, count) {
        whole.kind = (lk_number_kind)lk_imax(whole.kind, x->kind);
        whole.per_example |= x->per_example;
        lk_shape shape = x->node->shape;
        shape.dims[0] = lk_dim(arrays->node, 0);
        shape.dims[axis] = lk_dim(arrays->node, axis);
        if (!lk_shape_equal(&shape, &arrays->node->shape))
            return lk_term_fail(e, "the shapes %s and %s must agree, but for axis %d",
                                lk_example_text(arrays->node).text, lk_example_text(x->node).text,
                                axis - 1);
    }
    lk_number_kind computed_as = lk_computed_as(whole.kind, arrays, count);
    for (int i = 0; i < count; i++) {
        lk_term part = lk_array_like(arrays[i], lk_node_as(e, arrays[i], computed_as));
        parts[i] = (whole.per_example ? lk_for_each_example(e, part) : part).node;
    }
    whole.node = lk_concat(e->g, parts, count, axis);
    return whole;
}

lk_term lk_promoted(lk_evaluation *e, lk_term x, lk_number_kind at_least)
{
    x = lk_as_array(e, x);
    lk_number_kind kind = (lk_number_kind)lk_imax(x.kind, at_least);
    return lk_array(kind, x.per_example, lk_node_as(e, x, lk_computed_as(kind, &x, 1)));
}

lk_term lk_rounded(lk_evaluation *e, lk_term x, lk_number_kind at_least)
{
    x = lk_as_array(e, x);
    x.kind = (lk_number_kind)lk_imax(x.kind, at_least);
    return lk_array_like(x, lk_node_as(e, x, x.kind));
}

lk_term lk_for_each_example(lk_evaluation *e, lk_term array)
{
    lk_shape shape = array.node->shape;
    shape.dims[0] = e->rows;
    return lk_array(array.kind, true, lk_expand(e->g, array.node, shape));
}

lk_term lk_with_shape(lk_evaluation *e, lk_term array, lk_shape example)
{
    lk_shape shape = lk_shape_batch(lk_dim(array.node, 0), &example);
    return lk_array_like(array, lk_reshape(e->g, array.node, shape));
}

/* Empty axes count as 1, so that no product of sizes overflows. */
void lk_append_axis(lk_evaluation *e, lk_shape *example, int64_t size)
{
    double elements = fmax((double)size, 1);
    for (int axis = 0; axis < example->rank; axis++)
        elements *= fmax((double)example->dims[axis], 1);
    if (example->rank == LK_EXAMPLE_RANK)
        lk_graph_fail(e->g, "an array has at most %d axes", LK_EXAMPLE_RANK);
    else if (elements > ldexp(1, MAX_SIZE_BITS))
        lk_graph_fail(e->g, "too large: an array has at most 2^%d elements", MAX_SIZE_BITS);
    else
        example->dims[example->rank++] = size;
}

int64_t lk_as_whole_number(lk_evaluation *e, lk_term x, const char *name)
{
    if (lk_is_whole_number(x))
        return x.number.integer;
    lk_graph_fail(e->g, "'%s' needs a whole number, not %s", name, lk_term_text(x).text);
    return 0;
}

int64_t lk_as_size(lk_evaluation *e, lk_term x, const char *name)
{
    int64_t size = lk_as_whole_number(e, x, name);
    if (size < 0)
        lk_graph_fail(e->g, "'%s' cannot be negative", name);
    lk_append_axis(e, &(lk_shape){0}, size);
    return lk_has_failed(e) ? 0 : size;
}

double lk_as_number(lk_evaluation *e, lk_term x, const char *name)
{
    if (x.type == LK_TERM_NUMBER)
        return lk_is_whole_number(x) ? (double)x.number.integer : x.number.real;
    lk_graph_fail(e->g, "'%s' needs a number, not %s", name, lk_term_text(x).text);
    return 0;
}

lk_term lk_as_list(const lk_term *x)
{
    return lk_is_sequence(*x) ? *x : (lk_term){LK_TERM_LIST, .items = x, .count = 1};
}

lk_shape lk_as_example_shape(lk_evaluation *e, lk_term x)
{
    lk_term sizes = lk_as_list(&x);
    lk_shape shape = {0};
    for (int i = 0; i < sizes.count && !lk_has_failed(e); i++)
        lk_append_axis(e, &shape, lk_as_size(e, sizes.items[i], "shape"));
    return shape;
}

int lk_as_choice(lk_evaluation *e, lk_term x, const char *name, const char *const *choices)
{
    lk_suggestion suggestion = {.word = x.type == LK_TERM_STRING ? x.text : ""};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], suggestion.word) == 0)
            return i;
        lk_suggestion_offer(&suggestion, choices[i]);
    }
    lk_graph_fail(e->g, "'%s' cannot be %s; %s", name, lk_term_text(x).text,
                  lk_suggestion_hint(&suggestion).text);
    return 0;
}

void lk_touch_axis(lk_evaluation *e, lk_term array, int axis)
{
    e->touches_axes = true;
    if (array.per_example)
        e->first_axis_touched = (int)lk_imin(e->first_axis_touched, axis);
}

int lk_as_axis(lk_evaluation *e, lk_term axis, lk_term array)
{
    int64_t given = lk_as_whole_number(e, axis, "axis"), rank = lk_rank_of(array);
    if (given < -rank || given >= rank) {
        lk_graph_fail(e->g, "there is no axis %" PRId64, given);
        return 0;
    }
    int found = 1 + (int)(given < 0 ? given + rank : given);
    lk_touch_axis(e, array, found);
    return found;
}

lk_axes lk_as_axes(lk_evaluation *e, lk_term axes, lk_term array)
{
    if (axes.type == LK_TERM_NONE) {
        lk_touch_axis(e, array, 1);
        return lk_all_axes(array.node) & ~LK_AXIS(0);
    }
    lk_term list = lk_as_list(&axes);
    lk_axes all = 0;
    for (int i = 0; i < list.count && !lk_has_failed(e); i++) {
        int axis = lk_as_axis(e, list.items[i], array);
        if (all & LK_AXIS(axis))
            lk_graph_fail(e->g, "axis %d is listed twice", axis - 1);
        all |= LK_AXIS(axis);
    }
    return all;
}

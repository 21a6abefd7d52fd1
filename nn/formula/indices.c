/* The functions that take arrays of indices. Each example's indices are offset to its own rows of
 * one large table, so that one kernel serves the batch. */
#include "nn/formula/builtin.h"
#include "nn/model/label_check.h"

#include <inttypes.h>

typedef struct checked_index {
    lk_term index;   /* i64, and -1 wherever it was out of range */
    lk_value poison; /* optional; [rows, 1], NaN for an example that has such an index, else 0 */
} checked_index;

static void check_written_index(lk_evaluation *e, lk_term index, const lk_class_rule *rule)
{
    lk_term list = lk_as_list(&index);
    LK_EACH (item, list.items, list.count)
        if (item->type == LK_TERM_NUMBER && !lk_is_class(rule, lk_as_number(e, *item, "index")))
            lk_graph_fail(e->g, "the index %s is out of range: it takes %s",
                          lk_term_text(*item).text, lk_class_rule_text(rule).text);
}

/* The data is checked before it is used. But an index that is computed from parameters or draws can
 * go wrong at any later step, and must then not pass for padding. */
static checked_index read_index(lk_evaluation *e, lk_term given, int64_t size)
{
    lk_graph *g = e->g;
    const lk_call *c = e->call;
    const lk_model *model = c->forward->model;
    lk_class_rule rule = {c->layer->name, lk_model_output_of(model, c->layer), size, .ignored = -1,
                          .of_indices = true};
    check_written_index(e, given, &rule);
    lk_term index = lk_as_array(e, given);
    if (lk_has_failed(e) || lk_example_size(index.node) == 0)
        return (checked_index){.index = lk_array_like(index, lk_cast(g, index.node, LK_I64))};
    bool is_field = given.input && c->layer->inputs[given.input - 1] < model->field_count;
    if (is_field)
        rule.output = c->layer->inputs[given.input - 1];
    lk_value all = lk_for_each_example(e, index).node;
    /* The data has no say in an index that a parameter holds, so it needs no pass over the data. */
    if (index.per_example || index.node->base->op != LK_OP_INPUT)
        lk_as_classes(c->forward, rule, all,
                      is_field ? NULL : lk_expand(g, lk_integer(g, 1), all->shape));

    lk_value x = lk_cast(g, index.node, LK_I64), none = lk_integer(g, -1);
    lk_value inside = lk_mul(g, lk_less(g, none, x), lk_less(g, x, lk_integer(g, size)));
    checked_index result = {.index = lk_array_like(index, lk_select(g, inside, x, none))};
    if (is_field)
        return result;
    lk_value real = lk_cast(g, index.node, LK_F64);
    lk_value fits = lk_equal(g, real, lk_cast(g, result.index.node, LK_F64));
    lk_value marks =
        lk_select(g, fits, lk_constant(g, model->dtype, 0), lk_constant(g, model->dtype, NAN));
    marks = lk_reshape(g, marks, LK_SHAPE(lk_dim(x, 0), lk_example_size(x)));
    result.poison = lk_sum(g, marks, LK_AXIS(1));
    return result;
}

static lk_term poisoned(lk_evaluation *e, lk_term y, checked_index index)
{
    if (!index.poison || y.kind != LK_KIND_REAL)
        return y;
    lk_value each = lk_reshape(e->g, index.poison, LK_SHAPE(lk_dim(index.poison, 0)));
    each = lk_spread(e->g, lk_cast(e->g, each, y.node->dtype), y.node);
    return lk_array_like(y, lk_add(e->g, y.node, each));
}

static void append_axes(lk_evaluation *e, lk_shape *example, lk_value x, int first, int end)
{
    for (int axis = first; axis < lk_imin(end, x->shape.rank); axis++)
        lk_append_axis(e, example, lk_dim(x, axis));
}

lk_term lk_take(lk_evaluation *e, lk_term array, lk_term index, int axis)
{
    lk_graph *g = e->g;
    lk_term y = lk_promoted(e, array, LK_KIND_BOOL);
    lk_value x = y.node;
    lk_shape example = {0};
    append_axes(e, &example, x, 1, axis);
    append_axes(e, &example, index.node, 1, LK_MAX_RANK);
    append_axes(e, &example, x, axis + 1, LK_MAX_RANK);
    lk_value rows =
        lk_take_along(g, x, axis, index.node, lk_less(g, lk_integer(g, -1), index.node));
    y.per_example |= index.per_example;
    return lk_array_like(
        y, lk_reshape(g, rows, lk_shape_batch(y.per_example ? e->rows : 1, &example)));
}

static LK_BUILTIN(take)
{
    lk_term x = lk_as_array(e, a[0]);
    int axis = lk_as_axis(e, a[2], x);
    checked_index index = read_index(e, a[1], lk_dim(x.node, axis));
    return poisoned(e, lk_take(e, x, index.index, axis), index);
}

typedef enum scatter_mode { SUM, MEAN, MAX } scatter_mode;

/* The kernel takes reals, which hold half of an integer: first the upper half, then the lower. */
static lk_value scatter_max_of_integers(lk_graph *g, lk_value rows, lk_value list, int64_t count)
{
    lk_value unit = lk_integer(g, INT64_C(1) << 32), upper = lk_quotient(g, rows, unit);
    lk_value lower = lk_cast(g, lk_sub(g, rows, lk_mul(g, upper, unit)), LK_F64);
    upper = lk_cast(g, upper, LK_F64);
    lk_value top = lk_scatter_max(g, upper, list, count);
    lk_value is_top = lk_equal(g, upper, lk_gather(g, top, list));
    lk_value rest =
        lk_scatter_max(g, lk_select(g, is_top, lower, lk_like(g, lower, -0x1p32)), list, count);
    return lk_add(g, lk_mul(g, lk_cast(g, top, LK_I64), unit), lk_cast(g, rest, LK_I64));
}

static lk_value scatter_rows(lk_graph *g, scatter_mode mode, lk_value rows, lk_value list,
                             int64_t count)
{
    if (mode == MAX && !lk_is_real(rows->dtype))
        return scatter_max_of_integers(g, rows, list, count);
    if (mode == MAX)
        return lk_scatter_max(g, rows, list, count);
    lk_value sums = lk_scatter(g, rows, list, count);
    if (mode == SUM)
        return sums;
    return lk_div(g, sums,
                  lk_max(g, lk_count_indices(g, rows->dtype, list, count), lk_like(g, rows, 1)));
}

static LK_BUILTIN(scatter)
{
    lk_graph *g = e->g;
    scatter_mode mode = lk_as_choice(e, a[3], "mode", LK_CHOICES("sum", "mean", "max"));
    lk_term x = lk_promoted(e, a[0], mode == MEAN ? LK_KIND_REAL : LK_KIND_INTEGER);
    int64_t size = lk_as_size(e, a[2], "size");
    checked_index index = read_index(e, a[1], size);
    lk_value list = index.index.node;
    int named = list->shape.rank;
    for (int axis = 1; axis < named; axis++)
        if (axis > lk_rank_of(x) || lk_dim(x.node, axis) != lk_dim(list, axis))
            return lk_term_fail(e, "it needs one index for each row of the values");
    lk_touch_axis(e, x, 1);
    x = index.index.per_example ? lk_for_each_example(e, x) : x;
    int64_t rows = lk_dim(x.node, 0), width = lk_size_of_axes(x.node, named, LK_MAX_RANK);
    lk_shape example = LK_SHAPE(size);
    append_axes(e, &example, x.node, named, LK_MAX_RANK);
    list = lk_reshape(g, list, LK_SHAPE(lk_dim(list, 0), lk_example_size(list)));
    lk_value own = lk_add(g, lk_mul(g, lk_index(g, LK_SHAPE(rows, 1)), lk_integer(g, size)), list);
    list = lk_select(g, lk_less(g, list, lk_integer(g, 0)), list, own);
    list = lk_reshape(g, list, LK_SHAPE(lk_size(list)));
    lk_value y = scatter_rows(g, mode, lk_reshape(g, x.node, LK_SHAPE(lk_size(list), width)), list,
                              rows * size);
    return poisoned(e, lk_array_like(x, lk_reshape(g, y, lk_shape_batch(rows, &example))), index);
}

static LK_BUILTIN(one_hot)
{
    int64_t classes = lk_as_size(e, a[1], "classes");
    checked_index index = read_index(e, a[0], classes);
    lk_shape column = lk_shape_example(&index.index.node->shape), whole = column;
    lk_append_axis(e, &column, 1);
    lk_append_axis(e, &whole, classes);
    lk_term x = lk_with_shape(e, index.index, column);
    lk_touch_axis(e, x, column.rank);
    lk_value y = lk_equal(e->g, x.node, lk_index(e->g, LK_SHAPE(classes)));
    return poisoned(e, lk_array(LK_KIND_REAL, x.per_example, lk_real(e->call->forward, y)), index);
}

const lk_builtin lk_index_builtins[] = {
    {"take", "x, index, axis=0", "the entries at the indices, and zeros for -1", .build = take},
    {"scatter", "values, index, size, mode='sum'",
     "`size` rows, each the `sum`, `mean` or `max` of the rows that have its index, or 0 if none "
     "has",
     .build = scatter},
    {"one_hot", "x, classes", "a new last axis that is 1 at the index, and all 0 for -1",
     .build = one_hot},
    {0},
};

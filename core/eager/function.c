/* Symbols, their gradients, and the plans that compute them. */
#include "core/eager/eager.h"
#include "core/plan/plan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

lk_tensor *lk_tensor_symbol(lk_workspace *w, const lk_tensor *values)
{
    lk_eager *e = LK_OP(w, values);
    if (e->g->status == LK_OK)
        e->g->status = lk_check_values(w, values);
    if (e->g->status == LK_OK) {
        e->g = w->graph;
        e->first_node = e->g->count;
    }
    lk_tensor *x = lk_eager_end(e, lk_eager_operand(e, values));
    if (x) /* for lk_check_gradients */
        *x = *values;
    return x;
}

/* Begins a call on symbols alone, whose values it lists. NULL after a failure. */
static lk_value *begin_with(lk_eager *e, const lk_tensor *const *symbols, int count,
                            const void *results)
{
    bool given = symbols && results && count > 0;
    lk_graph *g = lk_eager_begin(e, symbols, given ? count : 0)->g;
    if (!given)
        lk_graph_fail(g, "it needs at least one symbol, and room for its results");
    lk_value *values = lk_graph_alloc(g, count, sizeof(lk_value));
    for (int i = 0; values && i < count; i++)
        if (!(values[i] = lk_handle_of(symbols[i])->symbol))
            lk_graph_fail(g, "tensor %d is not a symbol", i);
    return g->status == LK_OK ? values : NULL;
}

/* A layer's input is differentiated by where it comes from, as other layers read that too. */
static lk_value source_of(const lk_workspace *w, lk_value x)
{
    for (int i = 0; i < w->input_count; i++)
        if (w->inputs[i] == x)
            return w->sources[i];
    return x;
}

lk_status lk_tensor_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                              int count, lk_tensor **gradients)
{
    lk_eager e = {.w = w, .call = __func__};
    const lk_value *wrt = begin_with(&e, symbols, count, (void *)gradients);
    lk_graph *g = e.g;
    if (wrt &&
        (lk_check_operand(w, y) != LK_OK || !lk_handle_of(y)->symbol || !lk_is_real(y->dtype)))
        lk_graph_fail(g, "y must be a symbol of floating point");
    for (int i = 0; i < count && g->status == LK_OK; i++)
        lk_eager_real(g, wrt[i]);
    lk_value *found = lk_graph_alloc(g, count, 2 * sizeof(lk_value));
    if (!found)
        return lk_eager_finish(&e);

    lk_value *sources = found + count, output = lk_handle_of(y)->symbol;
    for (int i = 0; i < count; i++)
        sources[i] = source_of(w, wrt[i]);
    lk_pull_back(g, output, lk_expand(g, lk_like(g, output, 1), output->shape), sources, count,
                 found);
    for (int i = 0; i < count && g->status == LK_OK; i++) {
        lk_value gradient = lk_expand(g, lk_like(g, wrt[i], 0), wrt[i]->shape);
        for (int same = 0; same < count; same++) /* a symbol may be listed twice */
            if (sources[same] == sources[i] && found[same])
                gradient = lk_cast(g, found[same], wrt[i]->dtype);
        gradient = lk_with_gradient(g, (lk_node){.gradient = lk_pass_gradient,
                                                 .mark = LK_DERIVATIVE,
                                                 LK_INPUTS(gradient, wrt[i], output)});
        if (!(gradients[i] = lk_handle_for(w, gradient)))
            g->status = LK_NO_MEMORY;
    }
    return lk_eager_finish(&e);
}

typedef struct index_check {
    double offender; /* the largest index out of range in the last run, or -infinity */
    int64_t size;
    struct index_check *next;
} index_check;

struct lk_function {
    lk_plan *plan;
    index_check *checks;
};

static void add_check(lk_workspace *w, lk_value indices, lk_function *f)
{
    lk_graph *g = w->graph;
    index_check *check = lk_workspace_alloc(w, sizeof *check);
    if (!check) {
        g->status = LK_NO_MEMORY;
        return;
    }
    *check = (index_check){-INFINITY, indices->cut.start, f->checks};
    f->checks = check;
    lk_value largest = lk_reduce_max(g, indices->inputs[1], lk_all_axes(indices));
    lk_assign(g, lk_input(g, &check->offender, LK_F64, largest->shape), largest);
}

/* Of the indices that the values depend on. */
static void add_checks(lk_workspace *w, const lk_value *values, int count, lk_function *f)
{
    lk_graph *g = w->graph;
    bool *reached = lk_alloc(g->count, sizeof *reached);
    if (!reached) {
        g->status = LK_NO_MEMORY;
        return;
    }
    for (int i = 0; i < count; i++)
        reached[values[i]->id] = true;
    for (int id = g->count - 1; id >= 0; id--) {
        lk_value node = g->nodes[id];
        for (int i = 0; reached[id] && i < node->input_count; i++)
            reached[node->inputs[i]->id] = true;
        if (reached[id] && node->mark == LK_CHECKED_INDEX)
            add_check(w, node, f);
    }
    free(reached);
}

static void free_plan(void *plan)
{
    lk_plan_free(plan);
}

lk_function *lk_function_create(lk_workspace *w, const lk_tensor *const *symbols, int count,
                                lk_tensor **results)
{
    lk_eager e = {.w = w, .call = __func__};
    const lk_value *values = begin_with(&e, symbols, count, (void *)results);
    lk_graph *g = e.g;
    lk_plan *plan = NULL;
    if (values && !w->cpu)
        lk_graph_fail(g, "a layer cannot run a function");
    for (int i = 0; values && i < count && g->status == LK_OK; i++) {
        if ((results[i] = lk_handle_allocate(w, values[i]->dtype, values[i]->shape)))
            lk_assign(g, lk_input(g, results[i]->data, values[i]->dtype, values[i]->shape),
                      values[i]);
        else
            g->status = LK_NO_MEMORY;
    }
    lk_function *f = g->status == LK_OK ? lk_workspace_alloc(w, sizeof *f) : NULL;
    if (f && values) {
        *f = (lk_function){0};
        add_checks(w, values, count, f);
    }
    if (g->status == LK_OK)
        g->status = f ? lk_plan_create(w->cpu, g, &plan) : LK_NO_MEMORY;
    if (f)
        f->plan = plan;
    if (g->status == LK_OK && (g->status = lk_workspace_defer(w, free_plan, plan)) != LK_OK)
        lk_plan_free(plan);
    g->count = e.first_node; /* the next function has other results */
    return lk_eager_finish(&e) == LK_OK ? f : NULL;
}

lk_status lk_function_run(lk_function *function)
{
    LK_TRY(LK_REQUIRE(function));
    LK_TRY(lk_plan_run(function->plan));
    for (const index_check *check = function->checks; check; check = check->next)
        if (check->offender != -INFINITY)
            return lk_fail(LK_INVALID, "the index %.0f lies outside an axis of size %" PRId64,
                           check->offender, check->size);
    return LK_OK;
}

static lk_status differentiate(lk_function *total, const lk_tensor *result, double *x,
                               double *slope)
{
    double original = *x, step = 1e-6 * fmax(1, fabs(original));
    lk_status status = LK_OK;
    *slope = 0;
    for (int way = -1; way <= 1 && status == LK_OK; way += 2) {
        *x = original + way * step;
        status = lk_function_run(total);
        *slope += way * *(const double *)result->data / (2 * step);
    }
    *x = original;
    return status;
}

static lk_status check_symbol(lk_workspace *w, const lk_tensor *y, const lk_tensor *x,
                              double *error)
{
    lk_tensor *gradient = NULL, *values = NULL, *result = NULL;
    LK_TRY(lk_tensor_gradients(w, y, &x, 1, &gradient));
    if (x->dtype != LK_F64 || y->dtype != LK_F64 || !x->data)
        return lk_fail(LK_INVALID,
                       "it needs f64 symbols, of which the inputs come from lk_tensor_symbol");
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->strides[axis] == 0 && x->shape.dims[axis] > 1)
            return lk_fail(LK_INVALID, "the elements of a broadcast tensor cannot be varied alone");
    const lk_tensor *wanted[] = {gradient, lk_tensor_sum(w, y, LK_ALL_AXES, false)};
    lk_function *exact = lk_function_create(w, wanted, 1, &values),
                *total = lk_function_create(w, wanted + 1, 1, &result);
    if (!exact || !total || !values || !result)
        return lk_restore_error(&w->error);
    LK_TRY(lk_function_run(exact));
    for (int64_t i = 0; i < lk_shape_size(&x->shape); i++) {
        double slope = 0, claimed = ((const double *)values->data)[i];
        LK_TRY(differentiate(total, result, lk_tensor_element(x, i), &slope));
        double gap = fabs(slope - claimed) / (1 + fabs(claimed));
        *error = gap > *error || isnan(gap) ? gap : *error;
    }
    return LK_OK;
}

lk_status lk_check_gradients(lk_workspace *w, const lk_tensor *y, const lk_tensor *const *symbols,
                             int count, double *error)
{
    LK_TRY(lk_workspace_note(w, __func__, LK_REQUIRE(symbols)));
    LK_TRY(lk_workspace_note(w, __func__, LK_REQUIRE(error)));
    *error = 0;
    for (int i = 0; i < count; i++) {
        LK_TRY(lk_workspace_enter(w));
        lk_status status = check_symbol(w, y, symbols[i], error);
        lk_workspace_leave(w);
        LK_TRY(lk_workspace_note(w, __func__, status));
    }
    return LK_OK;
}

/* What every op begins and ends with. */
#include "core/eager/eager.h"
#include "core/plan/plan.h"

#include <string.h>

lk_value lk_eager_operand(lk_eager *e, const lk_tensor *x)
{
    if (e->g->status != LK_OK)
        return LK_NONE;
    if (lk_handle_of(x)->symbol)
        return lk_handle_of(x)->symbol;
    if (lk_strides_are_contiguous(&x->shape, x->strides))
        return lk_input(e->g, x->data, x->dtype, x->shape);
    lk_value memory = lk_input(e->g, x->data, x->dtype, LK_SHAPE(LK_MAX_ELEMENTS));
    lk_node view = lk_view_of(&memory, NULL);
    view.shape = x->shape;
    memcpy(view.strides, x->strides, sizeof view.strides);
    return lk_graph_add(e->g, view);
}

static lk_status check_operands(const lk_eager *e, const lk_tensor *const *operands, int count,
                                bool *symbolic)
{
    const lk_workspace *workspace = e->w;
    LK_TRY(LK_REQUIRE(workspace));
    *symbolic = !workspace->cpu;
    for (int i = 0; i < count; i++) {
        LK_TRY(lk_check_operand(workspace, operands[i]));
        bool is_symbol = lk_handle_of(operands[i])->symbol;
        if (!is_symbol)
            LK_TRY(lk_check_values(workspace, operands[i]));
        if (operands[i]->dtype == LK_UTF8 && !e->is_view)
            return lk_fail(LK_INVALID, "strings cannot be computed with");
        *symbolic |= is_symbol;
    }
    return LK_OK;
}

lk_eager *lk_eager_begin(lk_eager *e, const lk_tensor *const *operands, int count)
{
    bool symbolic = false;
    e->own_graph.status = check_operands(e, operands, count, &symbolic);
    e->own_graph.region.spares = e->w ? &e->w->spare_chunks : NULL;
    e->g = symbolic && e->own_graph.status == LK_OK ? e->w->graph : &e->own_graph;
    e->first_node = e->g->count;
    for (int i = 0; i < LK_COUNT(e->x); i++)
        e->x[i] = i < count ? lk_eager_operand(e, operands[i]) : LK_NONE;
    return e;
}

lk_status lk_eager_finish(lk_eager *e)
{
    lk_status status = e->g->status;
    if (e->g != &e->own_graph) { /* which one failed op does not spoil */
        e->g->count = status == LK_OK ? e->g->count : e->first_node;
        e->g->status = LK_OK;
    } else if (status == LK_OK && e->g->count > 0) {
        status = lk_graph_run_once(e->w->cpu, e->g);
    }
    lk_graph_free(&e->own_graph);
    return lk_workspace_note(e->w, e->call, status);
}

lk_tensor *lk_eager_end(lk_eager *e, lk_value result)
{
    lk_tensor *x = NULL;
    if (e->g->status == LK_OK)
        e->g->status = lk_check_form(result->dtype, &result->shape);
    if (e->g->status != LK_OK) {
        x = NULL;
    } else if (e->g != &e->own_graph) {
        x = lk_handle_for(e->w, lk_is_real(result->dtype) ? lk_alias(e->g, result) : result);
    } else if (e->is_view && result->base->op == LK_OP_INPUT) {
        lk_tensor view = {result->base->address, result->dtype, result->shape, {0}};
        view.data =
            (char *)view.data + (lk_size(result) ? result->offset : 0) * lk_dtypes[view.dtype].size;
        memcpy(view.strides, result->strides, sizeof view.strides);
        x = lk_handle_new(e->w, view);
        e->g->count = 0;
    } else if (result->dtype == LK_UTF8) {
        lk_graph_fail(e->g, "strings cannot be computed with");
    } else if ((x = lk_handle_allocate(e->w, result->dtype, result->shape))) {
        lk_assign(e->g, lk_input(e->g, x->data, x->dtype, x->shape), result);
    }
    return lk_eager_finish(e) == LK_OK ? x : NULL;
}

int lk_eager_axis(lk_graph *g, lk_value x, int axis)
{
    if (axis >= -x->shape.rank && axis < x->shape.rank)
        return axis < 0 ? axis + x->shape.rank : axis;
    lk_graph_fail(g, "%s has no axis %d", lk_shape_text(x->shape).text, axis);
    return 0;
}

lk_axes lk_eager_axes(lk_graph *g, lk_value x, lk_axis_list *list)
{
    lk_axes axes = 0;
    if (list->count == -1)
        *list = (lk_axis_list){x->shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    if (list->count < 0 || list->count > x->shape.rank) {
        lk_graph_fail(g, "%s does not have %d axes", lk_shape_text(x->shape).text, list->count);
        list->count = 0;
    }
    for (int *axis = list->axes; axis < list->axes + list->count; axes |= LK_AXIS(*axis++)) {
        *axis = lk_eager_axis(g, x, *axis);
        if (axes & LK_AXIS(*axis))
            lk_graph_fail(g, "axis %d is named twice", *axis);
    }
    return axes;
}

lk_value lk_eager_real(lk_graph *g, lk_value x)
{
    if (!lk_is_real(x->dtype))
        return lk_graph_fail(g, "it needs floating point, not %s; cast first",
                             lk_dtypes[x->dtype].name);
    return lk_widen(g, x);
}

void lk_eager_alike(lk_graph *g, lk_value a, lk_value b)
{
    if (a->dtype != b->dtype)
        lk_graph_fail(g, "cannot combine %s with %s; cast first", lk_dtypes[a->dtype].name,
                      lk_dtypes[b->dtype].name);
}

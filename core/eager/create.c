/* Tensors that follow from a formula. */
#include "core/eager/eager.h"

#include <math.h>

/* After a failure the type and the shape are harmless. */
static lk_eager *begin(lk_eager *e, lk_dtype *dtype, lk_shape *shape)
{
    lk_graph *g = lk_eager_begin(e, NULL, 0)->g;
    if (g->status == LK_OK)
        g->status = lk_check_form(*dtype, shape);
    if (*dtype == LK_UTF8)
        lk_graph_fail(g, "it makes numbers, not strings");
    if (g->status != LK_OK) {
        *dtype = LK_F32;
        *shape = LK_SCALAR;
    }
    return e;
}

#define BEGIN(dtype, shape) begin(&(lk_eager){.w = w, .call = __func__}, &(dtype), &(shape))

lk_tensor *lk_tensor_full(lk_workspace *w, lk_dtype dtype, lk_shape shape, double value)
{
    lk_eager *e = BEGIN(dtype, shape);
    lk_value number = lk_eager_cast(e->g, lk_constant(e->g, LK_F64, value), dtype);
    return lk_eager_end(e, lk_expand(e->g, number, shape));
}

lk_tensor *lk_tensor_zeros(lk_workspace *w, lk_dtype dtype, lk_shape shape)
{
    lk_eager *e = BEGIN(dtype, shape);
    return lk_eager_end(e, lk_expand(e->g, lk_constant(e->g, dtype, 0), shape));
}

lk_tensor *lk_tensor_number(lk_workspace *w, const lk_tensor *type_of, double value)
{
    if (lk_workspace_note(w, __func__, lk_check_operand(w, type_of)) != LK_OK)
        return NULL;
    return lk_tensor_full(w, type_of->dtype, LK_SCALAR, value);
}

lk_tensor *lk_tensor_linspace(lk_workspace *w, lk_dtype dtype, double first, double last,
                              int64_t count)
{
    lk_shape shape = LK_SHAPE(count);
    lk_eager *e = BEGIN(dtype, shape);
    lk_graph *g = e->g;
    double steps = fmax((double)count - 1, 1);
    lk_value position = lk_cast(g, lk_index(g, shape), LK_F64);
    lk_value x = lk_add_scalar(g, lk_scale(g, position, (last - first) / steps), first);
    x = lk_select(g, lk_equal(g, position, lk_like(g, x, steps)), lk_like(g, x, last), x);
    return lk_eager_end(e, lk_eager_cast(g, x, dtype));
}

static lk_value draw(lk_graph *g, __typeof__(lk_uniform) *distribution, lk_dtype dtype,
                     lk_shape shape, int64_t seed)
{
    lk_dtype compute_type = lk_eager_real(g, lk_constant(g, dtype, 0))->dtype;
    return distribution(g, compute_type, lk_integer(g, seed), lk_integer(g, 0), lk_index(g, shape));
}

lk_tensor *lk_tensor_uniform(lk_workspace *w, lk_dtype dtype, lk_shape shape, int64_t seed)
{
    lk_eager *e = BEGIN(dtype, shape);
    lk_value x = draw(e->g, lk_uniform, dtype, shape, seed);
    double below_one = dtype == LK_BF16 ? 1 - 0x1p-8 : dtype == LK_F16 ? 1 - 0x1p-11 : 1;
    return lk_eager_end(e, lk_cast(e->g, lk_min(e->g, x, lk_like(e->g, x, below_one)), dtype));
}

lk_tensor *lk_tensor_normal(lk_workspace *w, lk_dtype dtype, lk_shape shape, int64_t seed)
{
    lk_eager *e = BEGIN(dtype, shape);
    return lk_eager_end(e, lk_cast(e->g, draw(e->g, lk_normal, dtype, shape, seed), dtype));
}

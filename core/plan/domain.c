/* Which element-wise nodes and reductions can share one program. */
#include "core/plan/schedule.h"

static lk_axes long_axes(const lk_shape *shape)
{
    lk_axes axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        axes |= shape->dims[axis] != 1 ? LK_AXIS(axis) : 0;
    return axes;
}

static bool can_go_by_rows(const lk_schedule *s, const lk_domain *domain)
{
    lk_axes all = long_axes(&domain->shape), along = domain->row_axes & all, across = all & ~along;
    lk_shape rows = lk_shape_reduced(domain->shape, domain->row_axes);
    int64_t size = lk_shape_size(&domain->shape);
    bool come_last = across < (along & -along);
    return s->backend->takes_rows && !s->unfused && size > 0 && come_last &&
           (!domain->axes || (domain->axes & all) == across) &&
           s->backend->takes_rows(&domain->shape, size / lk_shape_size(&rows), domain->axes != 0);
}

lk_domain lk_domain_of(const lk_schedule *s, lk_value node)
{
    lk_axes axes = node->op == LK_OP_REDUCE ? node->axes : 0;
    lk_domain by_rows = {node->inputs[0]->shape, .row_axes = axes};
    return axes && can_go_by_rows(s, &by_rows) ? by_rows : (lk_domain){by_rows.shape, axes, 0};
}

static bool runs_once_a_row(const lk_domain *plain, const lk_domain *by_rows)
{
    lk_shape rows = lk_shape_reduced(by_rows->shape, by_rows->row_axes);
    return !plain->axes && !plain->row_axes && lk_shape_equal(&plain->shape, &rows);
}

bool lk_domain_join(const lk_schedule *s, lk_domain *domain, const lk_domain *other)
{
    if (!lk_shape_equal(&domain->shape, &other->shape)) {
        bool is_within = runs_once_a_row(domain, other);
        *domain = is_within ? *other : *domain;
        return is_within || runs_once_a_row(other, domain);
    }
    lk_domain both = {domain->shape, domain->axes | other->axes,
                      domain->row_axes | other->row_axes};
    if ((domain->axes && other->axes && domain->axes != other->axes) ||
        (domain->row_axes && other->row_axes && domain->row_axes != other->row_axes) ||
        (both.row_axes && !can_go_by_rows(s, &both)))
        return false;
    *domain = both;
    return true;
}

bool lk_domain_shows(const lk_domain *domain, lk_value x)
{
    lk_value base = x->base;
    if (!lk_is_at_hand(domain, base))
        return false;
    if (lk_is_whole(x))
        return true;
    bool spreads = domain->row_axes && lk_shape_equal(&x->shape, &domain->shape) && x->offset == 0;
    for (int axis = 0; spreads && axis < x->shape.rank; axis++)
        spreads = x->shape.dims[axis] == 1 ||
                  x->strides[axis] == (domain->row_axes & LK_AXIS(axis) ? 0 : base->strides[axis]);
    return spreads && !lk_shape_equal(&base->shape, &domain->shape);
}

/* Where values come from and where they go. */
#include "core/graph/ops.h"

#include <string.h>

lk_value lk_input(lk_graph *g, void *address, lk_dtype dtype, lk_shape shape)
{
    return lk_graph_add(
        g, (lk_node){.op = LK_OP_INPUT, .dtype = dtype, .shape = shape, .address = address});
}

lk_value lk_constant(lk_graph *g, lk_dtype dtype, double value)
{
    lk_number number = {.real = value};
    if (!lk_is_real(dtype))
        number.integer = (int64_t)value;
    return lk_graph_add(g, (lk_node){.op = LK_OP_CONSTANT, .dtype = dtype, .number = number});
}

lk_value lk_integer(lk_graph *g, int64_t value)
{
    return lk_graph_add(g,
                        (lk_node){.op = LK_OP_CONSTANT, .dtype = LK_I64, .number.integer = value});
}

lk_value lk_like(lk_graph *g, lk_value x, double value)
{
    return lk_constant(g, x->dtype, value);
}

lk_value lk_table(lk_graph *g, lk_dtype dtype, const double *values, int64_t count)
{
    double *copy = lk_graph_alloc(g, count, sizeof *copy);
    if (!copy)
        return LK_NONE;
    lk_node table = {.op = LK_OP_TABLE, .dtype = LK_F64, .shape = LK_SHAPE(count)};
    table.address = memcpy(copy, values, count * sizeof *copy);
    return lk_cast(g, lk_graph_add(g, table), dtype);
}

lk_value lk_index(lk_graph *g, lk_shape shape)
{
    return lk_graph_add(g, (lk_node){.op = LK_OP_INDEX, .dtype = LK_I64, .shape = shape});
}

lk_value lk_variable(lk_graph *g, lk_dtype dtype, lk_shape shape)
{
    return lk_graph_add(g, (lk_node){.op = LK_OP_VARIABLE, .dtype = dtype, .shape = shape});
}

void lk_assign(lk_graph *g, lk_value destination, lk_value x)
{
    lk_op storage = destination->base->op;
    if ((storage != LK_OP_INPUT && storage != LK_OP_VARIABLE) || !lk_is_stored(destination))
        lk_graph_fail(g, "only an input can be assigned to");
    if (x->base == destination->base) /* a node of its own, so that the read can run first */
        x = lk_copy(g, x);
    x = lk_expand(g, lk_cast(g, x, destination->dtype), destination->shape);
    lk_graph_add(g, (lk_node){.op = LK_OP_ASSIGN,
                              .dtype = x->dtype,
                              .shape = x->shape,
                              LK_INPUTS(x, destination)});
}

void lk_exchange(lk_graph *g, lk_value x, lk_exchange_kind kind)
{
    if (x->op != LK_OP_INPUT && x->op != LK_OP_VARIABLE)
        lk_graph_fail(g, "only an input or a variable can be exchanged");
    lk_graph_add(g, (lk_node){.op = LK_OP_EXCHANGE,
                              .dtype = x->dtype,
                              LK_INPUTS(x),
                              .attributes = &(lk_op_attributes){.exchange = kind}});
}

void lk_wait_for_exchanges(lk_graph *g)
{
    lk_graph_add(g, (lk_node){.op = LK_OP_WAIT});
}

lk_value lk_placeholder(lk_graph *g, lk_dtype dtype, lk_shape shape)
{
    return lk_graph_add(g, (lk_node){.op = LK_OP_INPUT,
                                     .dtype = dtype,
                                     .shape = shape,
                                     .mark = LK_PLACEHOLDER,
                                     .address = lk_graph_alloc(g, 1, 1) /* unlike any other */});
}

void lk_bind(lk_graph *g, lk_value x, lk_value copy)
{
    if (x != x->base || x->loop || x->dtype != copy->dtype || lk_size(x) != lk_size(copy) ||
        !lk_is_stored(copy) || !lk_is_contiguous(copy))
        lk_graph_fail(g, "%s cannot be bound to that memory", lk_op_info_of(x)->name);
    lk_graph_add(g, (lk_node){.op = LK_OP_BIND, .dtype = x->dtype, LK_INPUTS(x, copy)});
}

lk_value lk_all_to_all(lk_graph *g, lk_value x)
{
    x = lk_contiguous(g, x);
    return lk_graph_add(
        g, (lk_node){.op = LK_OP_ALL_TO_ALL, .dtype = x->dtype, .shape = x->shape, LK_INPUTS(x)});
}

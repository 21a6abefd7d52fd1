#include "nn/train/lbfgs_graphs.h"

typedef struct operands {
    lk_graph *g;
    lk_lbfgs_numbers *numbers;
    int64_t rows;
    lk_value parameters, gradient, loss, history;
    lk_value start, s, y; /* during a line search, s is the direction and y the start's gradient */
} operands;

#define NUMBER(o, member) lk_input((o)->g, &(o)->numbers->member, LK_F64, LK_SCALAR)

static lk_value wide(const operands *o, lk_value x)
{
    return lk_cast(o->g, x, LK_F64);
}

static lk_value largest(const operands *o, lk_value x)
{
    return lk_reshape(o->g, lk_reduce_max(o->g, lk_abs(o->g, x), LK_AXIS(0)), LK_SCALAR);
}

static lk_value by_row(const operands *o, int part)
{
    return lk_input(o->g, o->numbers->by_row + part * o->rows, LK_F64, LK_SHAPE(o->rows, 1));
}

static void multiply(const operands *o)
{
    const lk_value factors[] = {o->gradient, o->y};
    lk_value history = wide(o, o->history);
    for (int i = 0; i < LK_COUNT(factors); i++)
        lk_assign(o->g, by_row(o, i),
                  lk_sum(o->g, lk_mul(o->g, history, wide(o, factors[i])), LK_AXIS(1)));
}

static void measure(const operands *o)
{
    lk_graph *g = o->g;
    lk_value gradient = wide(o, o->gradient);
    lk_assign(g, NUMBER(o, loss), o->loss);
    lk_assign(g, NUMBER(o, slope), lk_sum_all(g, lk_mul(g, gradient, wide(o, o->s))));
    lk_assign(g, NUMBER(o, gradient_max), largest(o, gradient));
}

static void combine(const operands *o)
{
    lk_graph *g = o->g;
    lk_value rows = lk_sum(g, lk_mul(g, wide(o, o->history), by_row(o, 2)), LK_AXIS(0));
    lk_value gradient = wide(o, o->gradient);
    lk_value last = lk_mul(g, gradient, NUMBER(o, by_row[3 * o->rows]));
    lk_assign(g, o->s, lk_add(g, lk_reshape(g, rows, last->shape), last));
    lk_assign(g, o->start, o->parameters);
    lk_assign(g, o->y, o->gradient);
    lk_assign(g, NUMBER(o, gradient_sum), lk_sum_all(g, lk_abs(g, gradient)));
    lk_assign(g, NUMBER(o, direction_max), largest(o, o->s));
    measure(o);
}

static lk_value scaled_direction(const operands *o)
{
    return lk_mul(o->g, o->s, lk_cast(o->g, NUMBER(o, step), o->s->dtype));
}

static void move(const operands *o)
{
    lk_assign(o->g, o->parameters, lk_add(o->g, o->start, scaled_direction(o)));
}

static void pair(const operands *o)
{
    lk_assign(o->g, o->s, scaled_direction(o));
    lk_assign(o->g, o->y, lk_sub(o->g, o->gradient, o->y));
}

void lk_build_lbfgs_pass(lk_graph *g, const lk_buffer_layout *layout,
                         const lk_train_buffers *buffers, lk_lbfgs_pass pass)
{
    static void (*const builders[LK_LBFGS_PASSES])(const operands *) = {multiply, combine, move,
                                                                        measure, pair};
    int64_t rows = 2 * layout->model->history_size, size = layout->trained_size;
    lk_shape vector = LK_SHAPE(size);
    builders[pass](&(operands){
        g, buffers->lbfgs_numbers, rows,
        .parameters = lk_span(g, layout, buffers->parameters, 0, vector),
        .gradient = lk_span(g, layout, buffers->gradients, 0, vector),
        .loss = lk_span(g, layout, buffers->gradients, lk_layout_loss_offset(layout), LK_SCALAR),
        .history = lk_span(g, layout, buffers->history, 0, LK_SHAPE(rows, size)),
        .start = lk_span(g, layout, buffers->history, (rows + LK_LBFGS_START) * size, vector),
        .s = lk_span(g, layout, buffers->history, (rows + LK_LBFGS_S) * size, vector),
        .y = lk_span(g, layout, buffers->history, (rows + LK_LBFGS_Y) * size, vector)});
}

/* Random draws read the step's number. Running statistics may be read by a frozen layer that shares
 * them. */
lk_status lk_loss_is_repeatable(const lk_buffer_layout *layout, const lk_train_buffers *buffers,
                                bool *is_repeatable)
{
    lk_scoped_graph g = {0};
    lk_forward f = lk_forward_over(&g, layout, buffers, true);
    *is_repeatable = lk_forward_run(&f, &(lk_batch){.rows = 1});
    for (int i = 0; *is_repeatable && i < g.count; i++)
        *is_repeatable = g.nodes[i]->op != LK_OP_INPUT || g.nodes[i]->address != f.bindings.step;
    for (int i = 0; *is_repeatable && i < f.model->parameter_count; i++)
        *is_repeatable = !f.observations[i];
    return g.status;
}

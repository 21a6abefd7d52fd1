#include "dist/train/lbfgs_step.h"

#include "nn/optim/line_search.h"
#include "nn/train/lbfgs_graphs.h"

#include <stdlib.h>

typedef struct lk_lbfgs {
    lk_train_state *state;
    lk_device *device;
    const lk_tree *options;
    lk_region region;
    lk_plan *plans[LK_LBFGS_PASSES];
    lk_lbfgs_products products;
    lk_lbfgs_numbers *numbers; /* the host's copy */
    bool is_repeatable;
    lk_step_context *step; /* that is under way */
} lk_lbfgs;

static lk_status prepare(lk_lbfgs *l)
{
    const lk_train_state *s = l->state;
    int64_t size = s->model->history_size;
    l->products =
        (lk_lbfgs_products){size, lk_region_alloc(&l->region, size * size, sizeof(double)),
                            lk_region_alloc(&l->region, size * size, sizeof(double))};
    l->numbers = lk_region_alloc(&l->region, lk_lbfgs_number_bytes(s->model), 1);
    if (!l->products.sy || !l->products.yy || !l->numbers)
        return LK_NO_MEMORY;
    for (lk_lbfgs_pass pass = 0; pass < LK_LBFGS_PASSES; pass++) {
        lk_scoped_graph g = {0};
        lk_build_lbfgs_pass(&g, &s->layout, &s->buffers, pass);
        LK_TRY(lk_plan_create(l->device, &g, &l->plans[pass]));
    }
    return lk_loss_is_repeatable(&s->layout, &s->buffers, &l->is_repeatable);
}

lk_status lk_lbfgs_create(lk_stepper *stepper)
{
    lk_train_state *state = stepper->state;
    if (stepper->lbfgs)
        return LK_OK;
    lk_lbfgs *l = lk_alloc(1, sizeof *l);
    if (!l)
        return LK_NO_MEMORY;
    *l = (lk_lbfgs){state, state->runtime->device,
                    .options = lk_tree_get(state->model->train, "optimizer")};
    lk_status status = prepare(l);
    if (status == LK_OK)
        stepper->lbfgs = l;
    else
        lk_lbfgs_free(l);
    return status;
}

void lk_lbfgs_free(lk_lbfgs *l)
{
    if (!l)
        return;
    for (int i = 0; i < LK_LBFGS_PASSES; i++)
        lk_plan_free(l->plans[i]);
    lk_region_free(&l->region);
    free(l);
}

/* Runs a pass, and reads its numbers with so many of those by row. */
static lk_status run_and_read(lk_lbfgs *l, lk_lbfgs_pass pass, int64_t by_row)
{
    LK_TRY(lk_plan_run(l->plans[pass]));
    return lk_device_download(l->device, l->numbers, l->state->buffers.lbfgs_numbers,
                              (int64_t)(sizeof *l->numbers + by_row * sizeof(double)));
}

static lk_status copy_rows(const lk_lbfgs *l, int64_t to, int64_t from, int64_t count)
{
    const lk_buffer_layout *layout = &l->state->layout;
    void *history = l->state->buffers.history;
    return l->device->backend->copy(l->device, lk_lbfgs_row(layout, history, to),
                                    lk_lbfgs_row(layout, history, from),
                                    lk_layout_bytes(layout, count * layout->trained_size));
}

/* Usually one pair is new. After a checkpoint was loaded all are, and the same pass gives their
 * products the bits that they had. */
static lk_status multiply_history(lk_lbfgs *l)
{
    lk_train_state *s = l->state;
    int64_t size = l->products.size, pairs = s->progress.lbfgs.pairs;
    int64_t first = lk_imax(s->multiplied_pairs, pairs - size);
    for (int64_t pair = first; pair < pairs; pair++) {
        LK_TRY(copy_rows(l, 2 * size + LK_LBFGS_Y, 2 * (pair % size) + 1, 1));
        LK_TRY(run_and_read(l, LK_LBFGS_MULTIPLY, 4 * size));
        lk_lbfgs_note_products(&l->products, pair % size, l->numbers->by_row + 2 * size);
    }
    s->multiplied_pairs = pairs;
    return first < pairs ? LK_OK : run_and_read(l, LK_LBFGS_MULTIPLY, 2 * size);
}

static lk_status find_direction(lk_lbfgs *l)
{
    int64_t rows = 2 * l->products.size;
    double *coefficients = l->numbers->by_row + 2 * rows;
    LK_TRY(multiply_history(l));
    lk_lbfgs_coefficients(&l->products, l->state->progress.lbfgs.pairs, l->numbers->by_row,
                          coefficients);
    LK_TRY(lk_device_upload(l->device, l->state->buffers.lbfgs_numbers->by_row + 2 * rows,
                            coefficients, (rows + 1) * (int64_t)sizeof(double)));
    return run_and_read(l, LK_LBFGS_COMBINE, 0);
}

static lk_status evaluate(void *lbfgs, double step, lk_line_point *point)
{
    lk_lbfgs *l = lbfgs;
    const lk_lbfgs_numbers *n = l->numbers;
    LK_TRY(lk_device_upload(l->device, &l->state->buffers.lbfgs_numbers->step, &step, sizeof step));
    LK_TRY(lk_plan_run(l->plans[LK_LBFGS_MOVE]));
    LK_TRY(lk_step_compute_gradients(l->step));
    LK_TRY(lk_stopwatch_enter(l->device->stopwatch, LK_PHASE_UPDATE));
    LK_TRY(run_and_read(l, LK_LBFGS_MEASURE, 0));
    bool is_finite = isfinite(n->loss) && isfinite(n->slope);
    *point = (lk_line_point){step, is_finite ? n->loss : INFINITY, n->slope};
    return LK_OK;
}

/* Leaves the parameters and the gradient at the point that it has found. */
static lk_status search(lk_lbfgs *l, lk_line_point origin, lk_line_point *found)
{
    const lk_lbfgs_numbers *n = l->numbers;
    double step = l->step->inputs.rate;
    if (l->state->progress.lbfgs.iterations++ == 0) /* nothing is known of the scale yet */
        step *= fmin(1, 1 / n->gradient_sum);
    if (lk_get_is(l->options, "line_search_fn", "none"))
        return evaluate(l, step, found);
    double resolution = fmin(lk_get_real(l->options, "tolerance_change"), 1e-9) / n->direction_max;
    lk_line_search line = {evaluate, l, origin, lk_get_integer(l->options, "max_eval"), resolution};
    LK_TRY(lk_strong_wolfe(&line, step, found));
    return found->step == n->step ? LK_OK : evaluate(l, found->step, found);
}

/* A pair needs positive curvature. PyTorch's bound on it is absolute, so there a small loss ends
 * all learning of the curvature. */
static lk_status remember(lk_lbfgs *l, lk_line_point origin, lk_line_point found)
{
    int64_t size = l->products.size, *pairs = &l->state->progress.lbfgs.pairs;
    if (found.step == 0 || found.slope - origin.slope <= -1e-10 * origin.slope)
        return LK_OK;
    LK_TRY(lk_plan_run(l->plans[LK_LBFGS_PAIR]));
    return copy_rows(l, 2 * ((*pairs)++ % size), 2 * size + LK_LBFGS_S, 2);
}

/* A direction that leads nowhere may be the history's fault, so the gradient alone gets a try. */
static void give_up_direction(lk_lbfgs *l)
{
    lk_lbfgs_progress *at = &l->state->progress.lbfgs;
    *at = (lk_lbfgs_progress){.converged = at->pairs ? LK_NOT_CONVERGED : LK_NO_LOWER_LOSS};
    l->state->multiplied_pairs = 0;
}

static lk_status iterate(lk_lbfgs *l)
{
    const lk_lbfgs_numbers *n = l->numbers;
    int64_t *converged = &l->state->progress.lbfgs.converged;
    double small_gradient = lk_get_real(l->options, "tolerance_grad");
    double small_change = lk_get_real(l->options, "tolerance_change");
    LK_TRY(find_direction(l));
    lk_line_point origin = {0, n->loss, n->slope}, found = origin;
    *converged = n->gradient_max <= small_gradient ? LK_SMALL_GRADIENT
                 : fabs(n->slope) < small_change   ? LK_SMALL_CHANGE
                                                   : LK_NOT_CONVERGED;
    if (*converged)
        return LK_OK;
    if (origin.slope < 0)
        LK_TRY(search(l, origin, &found));
    if (isinf(found.loss)) /* without a line search; the next step reports it */
        return LK_OK;
    if (found.step == 0)
        give_up_direction(l);
    else if (n->gradient_max <= small_gradient)
        *converged = LK_SMALL_GRADIENT;
    else if (found.step * n->direction_max <= small_change ||
             fabs(found.loss - origin.loss) < small_change)
        *converged = LK_SMALL_CHANGE;
    return remember(l, origin, found);
}

lk_status lk_lbfgs_iterate(lk_step_context *step)
{
    lk_lbfgs *l = step->stepper->lbfgs;
    double halted = 0;
    l->step = step;
    l->state->has_gradient = false;
    LK_TRY(
        lk_device_download(l->device, &halted, &l->state->buffers.scalars->halted, sizeof halted));
    if (halted)
        return LK_OK;
    LK_TRY(iterate(l));
    /* A program may give another batch for the next step. */
    l->state->has_gradient =
        l->is_repeatable && step->stepper->loader->kind != LK_LOADS_FROM_MEMORY;
    return LK_OK;
}

/* Combines the partial results that a kernel's tasks have left, with all threads. */
#include "core/cpu/cpu.h"

enum { TASK_ELEMENTS = 1 << 13, FEWEST_COLUMNS = 32 };

typedef struct partials {
    const lk_simd *simd;
    lk_scalar_op op;
    char *y, *x;
    int64_t rows, width, columns; /* the last of a task */
} partials;

/* In the order of `fold`, so the cut changes no bit. */
static void fold_columns(const void *context, int64_t task, int thread)
{
    const partials *p = context;
    int64_t first = task * p->columns, count = lk_imin(p->columns, p->width - first);
    int64_t size = p->simd->size, pitch = p->width * size;
    char *x = p->x + first * size;
    (void)thread;
    for (int64_t left = p->rows; left > 1; left -= left / 2)
        for (char *row = x; row < x + left / 2 * pitch; row += pitch)
            p->simd->map(p->op, left == 2 ? p->y + first * size : row, row,
                         row + (left - left / 2) * pitch, row, count);
}

void lk_cpu_fold(const lk_cpu *cpu, lk_scalar_op op, const lk_tensor *result, void *x, int64_t rows)
{
    partials p = {lk_cpu_simd(cpu, result->dtype),       op, result->data, x, rows,
                  .width = lk_shape_size(&result->shape)};
    int64_t tasks = lk_imax(rows * p.width / TASK_ELEMENTS, 1);
    if (tasks > cpu->threads)
        tasks -= tasks % cpu->threads;
    p.columns = lk_round_up(lk_ceil_div(p.width, tasks), FEWEST_COLUMNS);
    if (p.width > p.columns)
        lk_thread_pool_run(cpu->pool, lk_ceil_div(p.width, p.columns), fold_columns, &p);
    else
        p.simd->fold(op, p.y, x, 1, rows, p.width);
}

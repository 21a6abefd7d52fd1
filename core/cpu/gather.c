/* Gather and scatter-add. A task owns some rows of the result, so additions keep the indices'
 * order. */
#include "core/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum { TASK_ELEMENTS = 1 << 14, MAX_SCATTER_TASKS = 32 };

static int64_t count_tasks(const lk_kernel *kernel)
{
    const lk_tensor *result = &kernel->operands[0], *source = &kernel->operands[1];
    int64_t work = lk_imax(lk_shape_size(&result->shape),
                           kernel->op == LK_OP_GATHER ? 0 : lk_shape_size(&source->shape));
    int64_t tasks = lk_imax(1, lk_imin(lk_ceil_div(work, TASK_ELEMENTS), result->shape.dims[0]));
    return kernel->op == LK_OP_GATHER
               ? tasks
               : lk_imin(tasks, MAX_SCATTER_TASKS); /* each reads all indices */
}

static void start_maxima(const lk_tensor *result, int64_t first, int64_t end)
{
    for (int64_t i = first; i < end; i++)
        if (result->dtype == LK_F32)
            ((float *)result->data)[i] = -INFINITY;
        else
            ((double *)result->data)[i] = -INFINITY;
}

static void fill_rows(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const lk_tensor *result = launch->kernel->operands, *source = result + 1;
    const int64_t *indices = result[2].data;
    const lk_simd *simd = lk_cpu_simd(launch->cpu, result->dtype);
    int64_t width = result->shape.dims[1],
            rows = lk_ceil_div(result->shape.dims[0], count_tasks(launch->kernel));
    int64_t first = task * rows, end = lk_imin(first + rows, result->shape.dims[0]);
    (void)thread;
    if (launch->kernel->op == LK_OP_GATHER) {
        for (int64_t row = first; row < end; row++)
            if (indices[row] >= 0 && indices[row] < source->shape.dims[0])
                memcpy(lk_element_at(result, row * width),
                       lk_element_at(source, indices[row] * width), width * simd->size);
            else
                memset(lk_element_at(result, row * width), 0, width * simd->size);
    } else if (first < end) {
        lk_scalar_op op = launch->kernel->attributes.maxima ? LK_MAX : LK_ADD;
        if (op == LK_MAX)
            start_maxima(result, first * width, end * width);
        else
            memset(lk_element_at(result, first * width), 0, (end - first) * width * simd->size);
        for (int64_t row = 0; row < source->shape.dims[0]; row++)
            if (indices[row] >= first && indices[row] < end) {
                char *sum = lk_element_at(result, indices[row] * width);
                simd->map(op, sum, sum, lk_element_at(source, row * width), sum, width);
            }
    }
}

void lk_cpu_run_gather(const lk_launch *launch)
{
    lk_thread_pool_run(launch->cpu->pool, count_tasks(launch->kernel), fill_rows, launch);
}

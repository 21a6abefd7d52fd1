/* Gather and scatter-add. A task owns some rows of the result, so additions keep the indices'
 * order however the rows are divided. */
#include "core/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum { TASK_ELEMENTS = 1 << 14, LISTED = 1024 };

typedef struct division {
    const lk_simd *simd;
    const lk_kernel *kernel;
    int64_t rows; /* of the result, for each task */
} division;

static void gather_rows(const void *context, int64_t task, int thread)
{
    const division *d = context;
    const lk_tensor *result = d->kernel->operands, *source = result + 1;
    const int64_t *indices = result[2].data;
    int64_t width = result->shape.dims[1], bytes = width * d->simd->size;
    int64_t end = lk_imin((task + 1) * d->rows, result->shape.dims[0]);
    (void)thread;
    for (int64_t row = task * d->rows; row < end; row++)
        if (indices[row] >= 0 && indices[row] < source->shape.dims[0])
            memcpy(lk_element_at(result, row * width), lk_element_at(source, indices[row] * width),
                   bytes);
        else
            memset(lk_element_at(result, row * width), 0, bytes);
}

static void scatter_rows(const void *context, int64_t task, int thread)
{
    const division *d = context;
    const lk_tensor *result = d->kernel->operands, *source = result + 1;
    const int64_t *indices = result[2].data;
    int64_t width = result->shape.dims[1], count = source->shape.dims[0], first = task * d->rows;
    uint64_t owned = lk_imin(d->rows, result->shape.dims[0] - first);
    lk_scalar_op op = d->kernel->attributes.maxima ? LK_MAX : LK_ADD;
    (void)thread;
    d->simd->load(lk_element_at(result, first * width), &(double){op == LK_MAX ? -INFINITY : 0},
                  LK_F64, 0, (int64_t)owned * width);
    for (int64_t row = 0; row < count;) {
        int64_t listed[LISTED], found = 0;
        for (; row < count && found < LISTED; row++) { /* a branch here could not be predicted */
            listed[found] = row;
            found += (uint64_t)indices[row] - first < owned;
        }
        d->simd->scatter(op, result->data, source->data, width, indices, listed, found);
    }
}

/* Each task of a scatter reads all indices, so there is only one for each thread. */
void lk_cpu_run_gather(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const lk_shape *result = &kernel->operands[0].shape, *source = &kernel->operands[1].shape;
    bool gathers = kernel->op == LK_OP_GATHER;
    int64_t work = lk_imax(lk_shape_size(result), gathers ? 0 : lk_shape_size(source));
    int64_t tasks = lk_imax(lk_ceil_div(work, TASK_ELEMENTS), 1);
    division d = {
        lk_cpu_simd(launch->cpu, kernel->operands[0].dtype), kernel,
        lk_ceil_div(result->dims[0], gathers ? tasks : lk_imin(tasks, launch->cpu->threads))};
    lk_thread_pool_run(launch->cpu->pool, lk_ceil_div(result->dims[0], d.rows),
                       gathers ? gather_rows : scatter_rows, &d);
}

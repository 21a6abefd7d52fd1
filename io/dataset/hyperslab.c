#include "io/dataset/hyperslab.h"

#include "core/base/memory.h"

#include <string.h>

static int64_t end_of(const lk_hyperslab *box, int axis)
{
    return box->start[axis] + box->shape.dims[axis];
}

lk_hyperslab lk_hyperslab_overlap(const lk_hyperslab *a, const lk_hyperslab *b)
{
    lk_hyperslab both = {.shape.rank = a->shape.rank};
    for (int axis = 0; axis < both.shape.rank; axis++) {
        both.start[axis] = lk_imax(a->start[axis], b->start[axis]);
        both.shape.dims[axis] =
            lk_imax(lk_imin(end_of(a, axis), end_of(b, axis)) - both.start[axis], 0);
    }
    return both;
}

lk_hyperslab lk_hyperslab_first_cell(const lk_hyperslab *area, const lk_shape *cell)
{
    lk_hyperslab first = {.shape = *cell};
    for (int axis = 0; axis < cell->rank; axis++)
        first.start[axis] = area->start[axis] - area->start[axis] % cell->dims[axis];
    return first;
}

bool lk_hyperslab_next_cell(const lk_hyperslab *area, lk_hyperslab *cell)
{
    for (int axis = cell->shape.rank - 1; axis >= 0; axis--) {
        cell->start[axis] += cell->shape.dims[axis];
        if (cell->start[axis] < end_of(area, axis))
            return true;
        cell->start[axis] = area->start[axis] - area->start[axis] % cell->shape.dims[axis];
    }
    return false;
}

lk_runs lk_first_run(const lk_hyperslab *part, const lk_hyperslab *from, const lk_hyperslab *to)
{
    lk_runs runs = {.length = 1};
    int64_t from_stride = 1, to_stride = 1;
    for (int axis = part->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = part->shape.dims[axis];
        runs.from += (part->start[axis] - from->start[axis]) * from_stride;
        runs.to += (part->start[axis] - to->start[axis]) * to_stride;
        if (runs.length == from_stride && runs.length == to_stride) {
            runs.length *= size;
        } else {
            runs.axes[runs.rank].size = size;
            runs.axes[runs.rank].from_stride = from_stride;
            runs.axes[runs.rank++].to_stride = to_stride;
        }
        from_stride *= from->shape.dims[axis];
        to_stride *= to->shape.dims[axis];
    }
    return runs;
}

bool lk_next_run(lk_runs *runs)
{
    for (int i = 0; i < runs->rank; i++) {
        bool wraps = ++runs->axes[i].at == runs->axes[i].size;
        int64_t steps = wraps ? 1 - runs->axes[i].size : 1;
        runs->from += steps * runs->axes[i].from_stride;
        runs->to += steps * runs->axes[i].to_stride;
        if (!wraps)
            return true;
        runs->axes[i].at = 0;
    }
    return false;
}

void lk_hyperslab_copy(const lk_hyperslab *from, const void *source, const lk_hyperslab *to,
                       void *target, int64_t size)
{
    lk_hyperslab part = lk_hyperslab_overlap(from, to);
    lk_hyperslab_copy_part(&part, from, source, to, target, size);
}

void lk_hyperslab_copy_part(const lk_hyperslab *part, const lk_hyperslab *from, const void *source,
                            const lk_hyperslab *to, void *target, int64_t size)
{
    lk_runs run = lk_first_run(part, from, to);
    for (bool more = lk_shape_size(&part->shape) > 0; more; more = lk_next_run(&run))
        memcpy((char *)target + run.to * size, (const char *)source + run.from * size,
               run.length * size);
}

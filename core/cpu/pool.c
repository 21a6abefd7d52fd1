/* Pooling and its gradient, an example for each task. One of 16 bits is widened into the scratch.
 */
#include "core/cpu/cpu.h"

static int64_t example_size(const lk_tensor *x)
{
    return lk_shape_size(&x->shape) / x->shape.dims[0];
}

bool lk_cpu_pool_fits_scratch(const lk_kernel *kernel)
{
    enum { CACHED_ELEMENTS = 1 << 18 };
    bool fits = true;
    for (const lk_tensor *x = kernel->operands; x < kernel->operands + kernel->operand_count; x++)
        fits &= lk_is_half(x->dtype) && example_size(x) <= CACHED_ELEMENTS;
    return fits;
}

static void pool_example(const void *context, int64_t example, int thread)
{
    const lk_launch *launch = context;
    const lk_tensor *x = launch->kernel->operands;
    const lk_simd *simd = lk_cpu_simd(launch->cpu, x->dtype);
    if (!lk_is_half(x->dtype)) {
        simd->pool(launch->kernel, example);
        return;
    }
    lk_tensor copies[3];
    lk_kernel widened = *launch->kernel;
    widened.operands = copies;
    float *room = (float *)lk_cpu_scratch(launch->cpu, thread);
    for (int o = 0; o < widened.operand_count; room += example_size(&x[o++])) {
        copies[o] = x[o];
        copies[o].data = room;
        if (o > 0)
            simd->load(room, lk_element_at(&x[o], example * x[o].strides[0]), x[o].dtype, 1,
                       example_size(&x[o]));
    }
    simd->pool(&widened, 0);
    simd->store(copies->data, lk_element_at(x, example * x->strides[0]), x->dtype, 1,
                example_size(x));
}

void lk_cpu_run_pool(const lk_launch *launch)
{
    lk_thread_pool_run(launch->cpu->pool, launch->kernel->operands->shape.dims[0], pool_example,
                       launch);
}

lk_status lk_cpu_prepare_pool(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    int64_t size = 0;
    (void)region;
    for (int o = 0; lk_is_half(kernel->operands->dtype) && o < kernel->operand_count; o++)
        size += example_size(&kernel->operands[o]);
    return lk_cpu_reserve_scratch(cpu, size * (int64_t)sizeof(float));
}

/* Runs a kernel on 16-bit operands as the f32 kernel, over copies in its workspace. Sums are thus
 * in f32 and results are rounded once, as on a GPU's tensor cores. */
#include "core/cpu/cpu.h"

enum { BLOCK = 1 << 13 };

typedef struct widened {
    lk_kernel kernel;
    int64_t offsets[]; /* of the copies */
} widened;

typedef struct conversion {
    const lk_simd *simd;
    const lk_tensor *narrow;
    float *wide;
    bool narrows;
} conversion;

static void convert_block(const void *context, int64_t block, int thread)
{
    const conversion *c = context;
    int64_t start = block * BLOCK, count = lk_imin(BLOCK, lk_span_of(c->narrow) - start);
    (void)thread;
    if (c->narrows)
        c->simd->store(c->wide + start, lk_element_at(c->narrow, start), c->narrow->dtype, 1,
                       count);
    else
        c->simd->load(c->wide + start, lk_element_at(c->narrow, start), c->narrow->dtype, 1, count);
}

static void convert(const lk_cpu *cpu, const lk_tensor *narrow, void *wide, bool narrows)
{
    conversion c = {lk_cpu_simd(cpu, LK_F32), narrow, wide, narrows};
    lk_thread_pool_run(cpu->pool, lk_ceil_div(lk_span_of(narrow), BLOCK), convert_block, &c);
}

/* Convolutions and pools convert their images themselves, a piece at a time within the cache. */
static bool needs_copy(const lk_kernel *kernel, int operand)
{
    enum { WIDEST_VECTOR = 16 };
    const lk_tensor *x = &kernel->operands[operand];
    if (kernel->op == LK_OP_MAP || !lk_is_half(x->dtype))
        return false;
    if (kernel->op == LK_OP_POOL || kernel->op == LK_OP_POOL_GRADIENT)
        return !lk_cpu_pool_fits_scratch(kernel);
    if (!lk_op_is(kernel->op, LK_CONVOLUTION))
        return true;
    if (operand == (kernel->op == LK_OP_CONV_WEIGHT_GRADIENT ? 0 : 2))
        return true;
    return lk_cpu_suits_winograd(kernel) &&
           (x->dtype != LK_BF16 || x->shape.dims[x->shape.rank - 1] % WIDEST_VECTOR != 0);
}

bool lk_cpu_must_widen(const lk_kernel *kernel)
{
    bool narrow = false;
    for (int o = 0; o < kernel->operand_count; o++)
        narrow |= needs_copy(kernel, o);
    return narrow;
}

lk_status lk_cpu_prepare_widened(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    int count = kernel->operand_count;
    widened *w = lk_region_alloc(region, 1, sizeof *w + count * sizeof(int64_t));
    lk_tensor *operands = lk_region_copy(region, kernel->operands, count, sizeof *operands);
    if (!w || !operands)
        return LK_NO_MEMORY;
    w->kernel = *kernel;
    w->kernel.operands = operands;
    for (int o = 0; o < count; o++)
        operands[o].dtype = needs_copy(kernel, o) ? LK_F32 : operands[o].dtype;
    LK_TRY(lk_cpu_prepare(cpu, &w->kernel, region));

    kernel->state = w;
    kernel->keeps_workspace = kernel->b_is_steady; /* whose copy serves all iterations */
    kernel->workspace_bytes = w->kernel.workspace_bytes;
    for (int o = 0; o < count; o++)
        if (needs_copy(kernel, o)) {
            w->offsets[o] = lk_round_up(kernel->workspace_bytes, LK_ALIGNMENT);
            kernel->workspace_bytes =
                w->offsets[o] + lk_span_of(&operands[o]) * (int64_t)sizeof(float);
        }
    return LK_OK;
}

void lk_cpu_run_widened(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    widened *w = kernel->state;
    w->kernel.workspace = kernel->workspace;
    w->kernel.iteration = kernel->iteration;
    for (int o = 0; o < kernel->operand_count; o++) {
        const lk_tensor *x = &kernel->operands[o];
        bool is_copied = x->dtype != w->kernel.operands[o].dtype;
        bool is_there = o == 2 && kernel->b_is_steady && kernel->iteration > 0;
        void *copy = is_copied ? (char *)kernel->workspace + w->offsets[o] : NULL;
        w->kernel.operands[o].data = copy ? copy : x->data;
        if (copy && o > 0 && !is_there)
            convert(launch->cpu, x, copy, false);
    }
    lk_cpu_run(&(lk_launch){launch->cpu, &w->kernel});
    if (kernel->operands[0].dtype != w->kernel.operands[0].dtype)
        convert(launch->cpu, &kernel->operands[0], w->kernel.operands[0].data, true);
}

/* Convolution and its two gradients with bf16 instructions. The windows are packed from a patch.
 *
 *   forward, and the input's gradient:  [positions, taps x channels] x packed weights
 *   the weight's gradient:              [filters, positions] x [positions, taps x channels] */
#include "core/cpu/conv_geometry.h"
#include "core/cpu/cpu.h"

typedef struct bf16_pass {
    lk_conv_geometry geometry;
    int64_t depth, writes;        /* taps x channels, and the channels of the other image */
    int64_t *taps, *weight_terms; /* where each term lies in the patch, and in the weight */
    int64_t chunks;               /* of the boxes, for the weight's gradient */
    int64_t side;                 /* of its blocks */
} pass;

typedef struct bf16_job {
    const lk_cpu *cpu;
    const lk_kernel *kernel;
    const pass *pass;
} job;

/* A thread's scratch, behind that of the matmul. */
typedef struct bf16_bench {
    int64_t *positions, *targets;
    uint16_t *patch;
} bench;

static bench load_box(const job *j, const lk_conv_region *box, int thread)
{
    const lk_conv_geometry *geometry = &j->pass->geometry;
    int64_t *tables = (int64_t *)(lk_cpu_scratch(j->cpu, thread) + lk_bf16_gemm_scratch_bytes());
    bench b = {tables, tables + geometry->box_positions,
               (uint16_t *)(tables + 2 * geometry->box_positions)};
    lk_conv_geometry_fill_patch(geometry, box, &j->kernel->operands[1], NULL, (char *)b.patch);
    lk_conv_geometry_list_positions(geometry, box, b.positions);
    return b;
}

static void pack_weights(const void *context, int64_t strip, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *weight = &j->kernel->operands[2];
    bool forward = j->kernel->op == LK_OP_CONV;
    lk_bf16_operand x = {weight->data, .lines.stride = forward ? weight->strides[0] : 1,
                         .terms.table = p->weight_terms, .along_terms = forward};
    (void)thread;
    j->cpu->bf16->pack((lk_bf16_square *)j->kernel->workspace + strip * lk_squares_for(p->depth),
                       LK_SIDE_B, &x, lk_range_from(strip * LK_SQUARE, LK_SQUARE, p->writes),
                       (lk_range){0, p->depth});
}

static void convolve_box(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *result = j->kernel->operands;
    lk_conv_region box = lk_conv_geometry_box(&p->geometry, task);
    bench b = load_box(j, &box, thread);
    lk_conv_geometry_list_targets(&p->geometry, &box, result, b.targets);
    lk_bf16_gemm_args args = {
        .rows = box.positions,
        .columns = p->writes,
        .depth = p->depth,
        .a = {b.patch, .lines.table = b.positions, .terms.table = p->taps, .along_terms = true},
        .b = {.packed = j->kernel->workspace, .strip_length = lk_squares_for(p->depth)},
        .c = result->data,
        .c_rows.table = b.targets,
        .c_dtype = result->dtype};
    lk_bf16_gemm(j->cpu->bf16, &args, lk_cpu_scratch(j->cpu, thread));
}

static int64_t count_blocks(const pass *p)
{
    return lk_ceil_div(p->writes, p->side) * lk_ceil_div(p->depth, p->side);
}

/* One block of the gradient over one chunk of the boxes, into the workspace. */
static void correlate_chunk(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *dy = &j->kernel->operands[2];
    int64_t chunk = task / count_blocks(p), block = task % count_blocks(p);
    int64_t across = lk_ceil_div(p->depth, p->side);
    int64_t filter = block / across * p->side, term = block % across * p->side;
    int64_t first = p->geometry.boxes * chunk / p->chunks;
    for (int64_t index = first; index < p->geometry.boxes * (chunk + 1) / p->chunks; index++) {
        lk_conv_region box = lk_conv_geometry_box(&p->geometry, index);
        bench b = load_box(j, &box, thread);
        lk_conv_geometry_list_targets(&p->geometry, &box, dy, b.targets);
        lk_bf16_gemm_args args = {
            .rows = lk_imin(p->side, p->writes - filter),
            .columns = lk_imin(p->side, p->depth - term),
            .depth = box.positions,
            .a = {(uint16_t *)dy->data + filter, .lines.stride = 1, .terms.table = b.targets},
            .b = {b.patch, .lines.table = p->taps + term, .terms.table = b.positions},
            .c = (float *)j->kernel->workspace + (chunk * p->writes + filter) * p->depth + term,
            .c_rows.stride = p->depth,
            .c_dtype = LK_F32,
            .accumulate = index > first};
        lk_bf16_gemm(j->cpu->bf16, &args, lk_cpu_scratch(j->cpu, thread));
    }
}

static void add_chunks(const void *context, int64_t filter, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *weight = j->kernel->operands;
    const lk_simd *simd = lk_cpu_simd(j->cpu, LK_F32);
    float *sums = (float *)j->kernel->workspace + filter * p->depth;
    (void)thread;
    for (int64_t chunk = 1; chunk < p->chunks; chunk++)
        simd->map(LK_ADD, sums, sums, sums + chunk * p->writes * p->depth, sums, p->depth);
    simd->store(sums, lk_element_at(weight, filter * weight->strides[0]), weight->dtype, 1,
                p->depth);
}

static void run(const lk_launch *launch)
{
    lk_thread_pool *pool = launch->cpu->pool;
    const pass *passes = launch->kernel->state;
    for (const pass *p = passes; p < passes + lk_conv_geometry_count(launch->kernel); p++) {
        job j = {launch->cpu, launch->kernel, p};
        if (launch->kernel->op == LK_OP_CONV_WEIGHT_GRADIENT) {
            lk_thread_pool_run(pool, p->chunks * count_blocks(p), correlate_chunk, &j);
            lk_thread_pool_run(pool, p->writes, add_chunks, &j);
        } else {
            lk_thread_pool_run(pool, lk_squares_for(p->writes), pack_weights, &j);
            lk_thread_pool_run(pool, p->geometry.boxes, convolve_box, &j);
        }
    }
}

static const lk_tensor *weight_of(const lk_kernel *kernel)
{
    return &kernel->operands[kernel->op == LK_OP_CONV_WEIGHT_GRADIENT ? 0 : 2];
}

static lk_status prepare_pass(lk_cpu *cpu, lk_kernel *kernel, lk_region *region, pass *p)
{
    const lk_conv_geometry *geometry = &p->geometry;
    const lk_tensor *weight = weight_of(kernel);
    bool backward = kernel->op == LK_OP_CONV_INPUT_GRADIENT;
    int64_t reads = kernel->operands[1].shape.dims[LK_CONV_RANK];
    p->writes = weight->shape.dims[backward ? LK_CONV_RANK : 0];
    p->depth = geometry->taps * reads;
    p->taps = lk_region_alloc(region, 2 * p->depth, sizeof *p->taps);
    if (!p->taps)
        return LK_NO_MEMORY;
    p->weight_terms = p->taps + p->depth;
    lk_conv_geometry_list_taps(geometry, reads, p->taps);
    for (int64_t i = 0; i < p->depth; i++)
        p->weight_terms[i] = lk_conv_geometry_weight_offset(geometry, i / reads, weight) +
                             i % reads * (backward ? weight->strides[0] : 1);

    int64_t bytes =
        lk_squares_for(p->writes) * lk_squares_for(p->depth) * (int64_t)sizeof(lk_bf16_square);
    if (kernel->op == LK_OP_CONV_WEIGHT_GRADIENT) {
        bytes = p->writes * p->depth * (int64_t)sizeof(float);
        p->chunks = lk_conv_geometry_count_chunks(geometry, bytes);
        bytes *= p->chunks;
        for (p->side = LK_BF16_BLOCK;
             p->side > 2 * LK_SQUARE && p->chunks * count_blocks(p) < cpu->threads;)
            p->side /= 2;
    }
    kernel->workspace_bytes = lk_imax(kernel->workspace_bytes, bytes);
    return lk_cpu_reserve_scratch(cpu, lk_bf16_gemm_scratch_bytes() +
                                           2 * geometry->box_positions * (int64_t)sizeof(int64_t) +
                                           geometry->patch_size * (int64_t)sizeof(uint16_t));
}

static lk_status prepare(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    pass *passes = lk_region_alloc(region, lk_conv_geometry_count(kernel), sizeof *passes);
    if (!passes)
        return LK_NO_MEMORY;
    kernel->state = passes;
    for (int64_t i = 0; i < lk_conv_geometry_count(kernel); i++) {
        passes[i].geometry = lk_conv_geometry_of(kernel, i, cpu->threads);
        LK_TRY(prepare_pass(cpu, kernel, region, &passes[i]));
    }
    return LK_OK;
}

static bool takes(const lk_bf16_kernels *bf16, const lk_kernel *kernel)
{
    const int64_t *dims = weight_of(kernel)->shape.dims;
    return kernel->attributes.window.groups == 1 &&
           lk_imin(dims[0], dims[LK_CONV_RANK]) >= bf16->fewest &&
           (bf16->beats_winograd || !lk_cpu_suits_winograd(kernel));
}

const lk_bf16_driver lk_bf16_conv = {takes, prepare, run};

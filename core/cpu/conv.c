/* Convolution and its two gradients as panel matmuls that read the windows straight from a patch.
 *
 *   forward, and the input's gradient:  [positions, taps x channels] x packed weights
 *   the weight's gradient:              [taps x channels, positions] x packed dy
 *
 * Narrow groups, such as those of a depthwise convolution, share one panel and its vectors. */
#include "core/cpu/conv_geometry.h"
#include "core/cpu/cpu.h"

#include <string.h>

enum { TASKS = 32, CHUNK_POSITIONS = 1024, BAND_BYTES = 128 << 10 };

/* One pass of a kernel, and how it is cut. */
typedef struct pass {
    lk_conv_geometry geometry;
    const lk_simd *simd;
    int64_t reads, writes; /* channels of one group, in the source and in the panels */
    int64_t depth;         /* taps x reads */
    int64_t group_writes;  /* the channels that each group writes, if all count as one; else 0 */
    int64_t panels, panel_width, panel_bytes;
    int64_t band;   /* panels of a weight's gradient that share a copy of the patch */
    int64_t chunks; /* of the panels; for the weight's gradient, of the boxes */
    int64_t *taps;
} pass;

typedef struct job {
    const lk_cpu *cpu;
    const lk_kernel *kernel;
    const pass *pass;
} job;

typedef struct panel {
    int64_t group, first, columns; /* `first` counts from the group's first channel */
    int64_t width;                 /* of a packed row */
} panel;

/* A thread's scratch. */
typedef struct bench {
    int64_t *positions, *rows;
    char *panel, *patch;
} bench;

static panel panel_at(const pass *p, int64_t index)
{
    int64_t full = p->panel_width, in_group = lk_ceil_div(p->writes, full);
    panel at = {.group = index / in_group, .first = index % in_group * full};
    at.columns = lk_imin(full, p->writes - at.first);
    at.width = lk_round_up(at.columns, p->simd->width);
    return at;
}

static int64_t tables_bytes(const pass *p)
{
    int64_t entries = p->geometry.box_positions + lk_imax(p->geometry.box_positions, p->depth);
    return lk_round_up(entries * (int64_t)sizeof(int64_t), LK_ALIGNMENT);
}

static int64_t packed_box_bytes(const pass *p)
{
    return p->geometry.box_positions * panel_at(p, 0).width * p->simd->size;
}

static bench bench_of(const job *j, int thread)
{
    char *scratch = lk_cpu_scratch(j->cpu, thread), *packed = scratch + tables_bytes(j->pass);
    return (bench){(int64_t *)scratch, (int64_t *)scratch + j->pass->geometry.box_positions, packed,
                   packed + packed_box_bytes(j->pass)};
}

/* Where one tap of a panel begins in the workspace. */
static char *packed_tap(const job *j, int64_t index, int64_t tap, const panel *at)
{
    const pass *p = j->pass;
    return (char *)j->kernel->workspace + index * p->panel_bytes +
           tap * p->reads * at->width * p->simd->size;
}

static void pack_weights(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *weight = &j->kernel->operands[2];
    int64_t index = task / p->geometry.taps, tap = task % p->geometry.taps,
            out = weight->strides[0];
    int64_t offset = lk_conv_geometry_weight_offset(&p->geometry, tap, weight);
    panel at = panel_at(p, index);
    char *packed = packed_tap(j, index, tap, &at);
    (void)thread;
    if (j->kernel->op == LK_OP_CONV) {
        offset += (at.group * p->writes + at.first) * out;
        p->simd->pack(packed, lk_element_at(weight, offset), p->reads, at.columns, 1, out);
    } else if (p->group_writes <= 1) {
        offset += at.group * p->reads * out + at.first;
        p->simd->pack(packed, lk_element_at(weight, offset), p->reads, at.columns, out,
                      p->group_writes ? p->reads * out : 1);
    } else {
        memset(packed, 0, p->reads * at.width * p->simd->size);
        for (int64_t row = 0; row < weight->shape.dims[0]; row++)
            memcpy(packed + (row % p->reads * at.width + row / p->reads * p->group_writes) *
                                p->simd->size,
                   lk_element_at(weight, offset + row * out), p->group_writes * p->simd->size);
    }
}

static void multiply(const pass *p, const lk_panel_gemm *gemm)
{
    if (p->group_writes)
        p->simd->multiply_depthwise(gemm, p->reads, p->group_writes);
    else
        p->simd->multiply(gemm);
}

static void convolve_box(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *result = &j->kernel->operands[0], *source = result + 1;

    bench b = bench_of(j, thread);
    lk_conv_region box = lk_conv_geometry_box(&p->geometry, task / p->chunks);
    lk_conv_geometry_fill_patch(&p->geometry, &box, source, b.patch);
    lk_conv_geometry_list_positions(&p->geometry, &box, b.positions);
    lk_conv_geometry_list_targets(&p->geometry, &box, result, b.rows);
    lk_lookahead ahead =
        lk_conv_geometry_look_ahead(&p->geometry, task / p->chunks + 1, source, result);
    for (int64_t index = task % p->chunks; index < p->panels; index += p->chunks) {
        panel at = panel_at(p, index);
        int64_t channel = at.group * p->writes + at.first;
        multiply(p, &(lk_panel_gemm){.rows = box.positions,
                                     .columns = at.columns,
                                     .depth = p->depth,
                                     .a = b.patch + at.group * p->reads * p->simd->size,
                                     .a_rows = b.positions,
                                     .a_columns = p->taps,
                                     .panel = packed_tap(j, index, 0, &at),
                                     .c = lk_element_at(result, channel),
                                     .c_rows = b.rows,
                                     .ahead = &ahead});
    }
}

/* One band's gradient over one chunk of the boxes, into the workspace. */
static void correlate_chunk(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *x = &j->kernel->operands[1], *dy = x + 1;
    bench b = bench_of(j, thread);
    int64_t chunk = task % p->chunks, first = p->geometry.boxes * chunk / p->chunks;
    int64_t band = task / p->chunks * p->band;
    for (int64_t index = first; index < p->geometry.boxes * (chunk + 1) / p->chunks; index++) {
        lk_conv_region box = lk_conv_geometry_box(&p->geometry, index);
        lk_conv_geometry_fill_patch(&p->geometry, &box, x, b.patch);
        lk_conv_geometry_list_positions(&p->geometry, &box, b.positions);
        lk_lookahead ahead = lk_conv_geometry_look_ahead(&p->geometry, index + 1, x, dy);
        int64_t offset = 0;
        for (int i = 0; i < LK_CONV_RANK; i++)
            offset += box.start[i] * dy->strides[i];
        for (int64_t i = band; i < lk_imin(band + p->band, p->panels); i++) {
            panel at = panel_at(p, i);
            const char *rows = lk_element_at(dy, offset + at.group * p->writes + at.first);
            int64_t channels = dy->shape.dims[LK_CONV_RANK];
            bool is_a_panel = channels == at.columns && channels == at.width;
            if (!is_a_panel)
                p->simd->pack(b.panel, rows, box.positions, at.columns, channels, 1);
            lk_list_offsets(b.rows, p->depth, at.width);
            multiply(p, &(lk_panel_gemm){.rows = p->depth,
                                         .columns = p->group_writes ? at.columns : at.width,
                                         .depth = box.positions,
                                         .a = b.patch + at.group * p->reads * p->simd->size,
                                         .a_rows = p->taps,
                                         .a_columns = b.positions,
                                         .panel = is_a_panel ? rows : b.panel,
                                         .c = packed_tap(j, chunk * p->panels + i, 0, &at),
                                         .c_rows = b.rows,
                                         .accumulate = index > first,
                                         .ahead = &ahead});
        }
    }
}

/* Adds up the chunks of one tap of one panel, and writes it in the weight's layout. */
static void unpack_gradient(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *weight = &j->kernel->operands[0];
    int64_t index = task / p->geometry.taps, tap = task % p->geometry.taps;
    panel at = panel_at(p, index);
    char *sums = packed_tap(j, index, tap, &at);
    for (int64_t chunk = 1; chunk < p->chunks; chunk++)
        p->simd->map(LK_ADD, sums, sums, sums + chunk * p->panels * p->panel_bytes, sums,
                     p->reads * at.width);
    int64_t offset = (at.group * p->writes + at.first) * weight->strides[0] +
                     lk_conv_geometry_weight_offset(&p->geometry, tap, weight);
    (void)thread;
    for (int64_t read = 0; read < p->reads; read++)
        p->simd->store(sums + read * at.width * p->simd->size, lk_element_at(weight, offset + read),
                       weight->dtype, weight->strides[0], at.columns);
}

void lk_cpu_run_conv(const lk_launch *launch)
{
    lk_thread_pool *pool = launch->cpu->pool;
    const pass *passes = launch->kernel->state;
    for (const pass *p = passes; p < passes + lk_conv_geometry_count(launch->kernel); p++) {
        job j = {launch->cpu, launch->kernel, p};
        if (launch->kernel->op == LK_OP_CONV_WEIGHT_GRADIENT) {
            lk_thread_pool_run(pool, p->chunks * lk_ceil_div(p->panels, p->band), correlate_chunk,
                               &j);
            lk_thread_pool_run(pool, p->panels * p->geometry.taps, unpack_gradient, &j);
        } else {
            lk_thread_pool_run(pool, p->panels * p->geometry.taps, pack_weights, &j);
            lk_thread_pool_run(pool, p->geometry.boxes * p->chunks, convolve_box, &j);
        }
    }
}

static lk_status prepare_pass(lk_cpu *cpu, lk_kernel *kernel, lk_region *region, pass *p)
{
    bool for_weight = kernel->op == LK_OP_CONV_WEIGHT_GRADIENT;
    const lk_conv_geometry *geometry = &p->geometry;
    int64_t groups = kernel->attributes.window.groups;
    p->simd = lk_cpu_simd(cpu, kernel->operands[0].dtype);
    p->reads = kernel->operands[1].shape.dims[LK_CONV_RANK] / groups;
    p->writes = kernel->operands[for_weight ? 2 : 0].shape.dims[LK_CONV_RANK] / groups;
    p->panel_width = p->simd->panel_width;
    int64_t width = p->simd->width, reach = lk_ceil_div(width - 1, p->writes) * p->reads;
    if (groups > 1 && p->writes <= width / 2 && reach < 2 * width) {
        p->group_writes = p->writes;
        p->writes = p->panel_width = groups * p->group_writes;
        groups = 1;
    }
    p->depth = geometry->taps * p->reads;
    p->panels = groups * lk_ceil_div(p->writes, p->panel_width);
    p->panel_bytes = p->depth * panel_at(p, 0).width * p->simd->size;
    if (for_weight) {
        /* Each chunk costs a copy of the gradient, which enough positions must pay for. */
        int64_t affordable =
            lk_imin(geometry->boxes, geometry->boxes * geometry->box_positions / CHUNK_POSITIONS);
        p->band = lk_imax(1, lk_imin(BAND_BYTES / p->panel_bytes,
                                     p->panels * lk_imax(affordable, 1) / (TASKS / 2)));
        p->chunks = lk_imax(1, lk_imin(affordable, TASKS / lk_ceil_div(p->panels, p->band)));
    } else {
        p->chunks = lk_imin(p->panels, lk_ceil_div(TASKS / 2, geometry->boxes));
    }

    p->taps = lk_region_alloc(region, p->depth, sizeof *p->taps);
    if (!p->taps)
        return LK_NO_MEMORY;
    lk_conv_geometry_list_taps(geometry, p->reads, p->taps);
    int64_t workspace = (for_weight ? p->chunks : 1) * p->panels * p->panel_bytes;
    kernel->workspace_bytes = lk_imax(kernel->workspace_bytes, workspace);
    return lk_cpu_reserve_scratch(cpu, tables_bytes(p) + packed_box_bytes(p) +
                                           (geometry->patch_size + 2 * width) * p->simd->size);
}

lk_status lk_cpu_prepare_conv(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    pass *passes = lk_region_alloc(region, lk_conv_geometry_count(kernel), sizeof *passes);
    if (!passes)
        return LK_NO_MEMORY;
    kernel->state = passes;
    for (int64_t i = 0; i < lk_conv_geometry_count(kernel); i++) {
        passes[i].geometry = lk_conv_geometry_of(kernel, i);
        LK_TRY(prepare_pass(cpu, kernel, region, &passes[i]));
    }
    return LK_OK;
}

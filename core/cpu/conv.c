/* Convolution and its two gradients as panel matmuls that read the windows straight from a patch.
 *
 *   forward, and the input's gradient:  [positions, taps x channels] x packed weights
 *   the weight's gradient:              [taps x channels, positions] x packed dy
 *
 * Narrow groups, such as those of a depthwise convolution, share one panel and its vectors. */
#include "core/cpu/conv_geometry.h"
#include "core/cpu/cpu.h"

#include <string.h>

enum { BAND_BYTES = 128 << 10, SLICE_ROWS = 24 };

/* One pass of a kernel, and how it is cut. */
typedef struct pass {
    lk_conv_geometry geometry;
    const lk_simd *simd;
    int64_t reads, writes; /* channels of one group, in the source and in the panels */
    int64_t depth;         /* taps x reads */
    int64_t group_writes;  /* the channels that each group writes, if all count as one; else 0 */
    int64_t panels, panel_width, panel_bytes;
    int64_t band, bands;    /* the panels that share a copy of the patch, and how many such */
    int64_t chunks, slices; /* for the weight's gradient: of the boxes, and of a panel's rows */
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
    char *panel, *widened, *patch; /* `widened` is a box of the other image, if that has 16 bits */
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

static const lk_tensor *other_image(const lk_kernel *kernel)
{
    return &kernel->operands[kernel->op == LK_OP_CONV_WEIGHT_GRADIENT ? 2 : 0];
}

static int64_t widened_bytes(const lk_kernel *kernel, const pass *p)
{
    return lk_is_half(other_image(kernel)->dtype) ? p->band * packed_box_bytes(p) : 0;
}

static bench bench_of(const job *j, int thread)
{
    char *scratch = lk_cpu_scratch(j->cpu, thread), *packed = scratch + tables_bytes(j->pass);
    char *widened = packed + packed_box_bytes(j->pass);
    return (bench){(int64_t *)scratch, (int64_t *)scratch + j->pass->geometry.box_positions, packed,
                   widened, widened + widened_bytes(j->kernel, j->pass)};
}

static int64_t first_channel(const pass *p, int64_t index)
{
    panel at = panel_at(p, index);
    return at.group * p->writes + at.first;
}

/* Some panels, and their channels in the other image. */
typedef struct band {
    int64_t first, end, channel, channels;
} band;

static band band_at(const pass *p, int64_t index)
{
    int64_t first = index * p->band, end = lk_imin(first + p->band, p->panels);
    return (band){first, end, first_channel(p, first),
                  first_channel(p, end) - first_channel(p, first)};
}

/* Between a band of a box of the other image and its dense copy, a run of positions at a time. */
static void convert_box(const job *j, const lk_conv_region *box, band these, bench b)
{
    const lk_tensor *image = other_image(j->kernel);
    const lk_simd *simd = j->pass->simd;
    lk_conv_geometry_list_targets(&j->pass->geometry, box, image, b.rows);
    for (int64_t i = 0, run = 0; i < box->positions; i += run) {
        for (run = 1;
             i + run < box->positions && b.rows[i + run] == b.rows[i] + run * these.channels;)
            run++;
        char *wide = b.widened + i * these.channels * simd->size;
        char *narrow = lk_element_at(image, b.rows[i] + these.channel);
        if (image == j->kernel->operands)
            simd->store(wide, narrow, image->dtype, 1, run * these.channels);
        else
            simd->load(wide, narrow, image->dtype, 1, run * these.channels);
    }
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
    band these = band_at(p, task % p->bands);
    lk_conv_region box = lk_conv_geometry_box(&p->geometry, task / p->bands);
    lk_conv_geometry_fill_patch(&p->geometry, &box, source, p->simd, b.patch);
    lk_conv_geometry_list_positions(&p->geometry, &box, b.positions);
    bool narrows = lk_is_half(result->dtype);
    char *c = narrows ? b.widened : lk_element_at(result, these.channel);
    if (narrows)
        lk_list_offsets(b.rows, box.positions, these.channels);
    else
        lk_conv_geometry_list_targets(&p->geometry, &box, result, b.rows);
    lk_lookahead ahead =
        lk_conv_geometry_look_ahead(&p->geometry, task / p->bands + 1, source, result);
    for (int64_t index = these.first; index < these.end; index++) {
        panel at = panel_at(p, index);
        multiply(p, &(lk_panel_gemm){.rows = box.positions,
                                     .columns = at.columns,
                                     .depth = p->depth,
                                     .a = b.patch + at.group * p->reads * p->simd->size,
                                     .a_rows = b.positions,
                                     .a_columns = p->taps,
                                     .panel = packed_tap(j, index, 0, &at),
                                     .c = c,
                                     .c_rows = b.rows,
                                     .ahead = &ahead});
        c += at.columns * p->simd->size;
    }
    if (narrows)
        convert_box(j, &box, these, b);
}

static int64_t slice_rows(const pass *p)
{
    return lk_round_up(lk_ceil_div(p->depth, p->slices), SLICE_ROWS);
}

/* One slice of one band's gradient over one chunk of the boxes, into the workspace. */
static void correlate_chunk(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const pass *p = j->pass;
    const lk_tensor *x = &j->kernel->operands[1], *dy = x + 1;
    bench b = bench_of(j, thread);
    band these = band_at(p, task / p->slices % p->bands);
    int64_t chunk = task / p->slices / p->bands, first = p->geometry.boxes * chunk / p->chunks;
    int64_t row = task % p->slices * slice_rows(p);
    for (int64_t index = first; index < p->geometry.boxes * (chunk + 1) / p->chunks; index++) {
        lk_conv_region box = lk_conv_geometry_box(&p->geometry, index);
        lk_conv_geometry_fill_patch(&p->geometry, &box, x, p->simd, b.patch);
        lk_conv_geometry_list_positions(&p->geometry, &box, b.positions);
        lk_lookahead ahead = lk_conv_geometry_look_ahead(&p->geometry, index + 1, x, dy);
        int64_t offset = these.channel, channels = dy->shape.dims[LK_CONV_RANK];
        for (int i = 0; i < LK_CONV_RANK; i++)
            offset += box.start[i] * dy->strides[i];
        const char *rows = lk_element_at(dy, offset);
        if (lk_is_half(dy->dtype)) {
            convert_box(j, &box, these, b);
            rows = b.widened;
            channels = these.channels;
        }
        for (int64_t i = these.first; i < these.end; i++) {
            panel at = panel_at(p, i);
            bool is_a_panel = channels == at.columns && channels == at.width;
            if (!is_a_panel)
                p->simd->pack(b.panel, rows, box.positions, at.columns, channels, 1);
            lk_list_offsets(b.rows, p->depth, at.width);
            multiply(p, &(lk_panel_gemm){.rows = lk_imin(slice_rows(p), p->depth - row),
                                         .columns = p->group_writes ? at.columns : at.width,
                                         .depth = box.positions,
                                         .a = b.patch + at.group * p->reads * p->simd->size,
                                         .a_rows = p->taps + row,
                                         .a_columns = b.positions,
                                         .panel = is_a_panel ? rows : b.panel,
                                         .c = packed_tap(j, chunk * p->panels + i, 0, &at),
                                         .c_rows = b.rows + row,
                                         .accumulate = index > first,
                                         .ahead = &ahead});
            rows += at.columns * p->simd->size;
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
            lk_thread_pool_run(pool, p->chunks * p->bands * p->slices, correlate_chunk, &j);
            lk_thread_pool_run(pool, p->panels * p->geometry.taps, unpack_gradient, &j);
        } else {
            lk_thread_pool_run(pool, p->panels * p->geometry.taps, pack_weights, &j);
            lk_thread_pool_run(pool, p->geometry.boxes * p->bands, convolve_box, &j);
        }
    }
}

/* The bands and slices that end soonest. Each task copies its patch, and packs its panels of dy.
 * Times are those of a vector's multiply-adds for one position. */
static void cut_for_threads(pass *p, bool for_weight, int threads)
{
    enum { COPY_COST = 4 };
    int64_t pieces = for_weight ? p->chunks : p->geometry.boxes, least = INT64_MAX;
    int64_t vectors = panel_at(p, 0).width / p->simd->width;
    int64_t patch = p->geometry.patch_size / p->geometry.box_positions / p->simd->width + 1;
    int64_t widest = for_weight ? lk_imax(1, BAND_BYTES / p->panel_bytes) : p->panels;
    pass trial = *p;
    for (trial.band = lk_imin(widest, p->panels); trial.band > 0; trial.band /= 2)
        for (int64_t slices = 1; slices <= (for_weight ? threads : 1); slices++) {
            trial.slices = slices;
            int64_t rows = lk_imin(slice_rows(&trial), p->depth);
            trial.slices = for_weight ? lk_ceil_div(p->depth, rows) : 1;
            trial.bands = lk_ceil_div(p->panels, trial.band);
            int64_t time = lk_ceil_div(pieces * trial.bands * trial.slices, threads) *
                           (trial.band * vectors * (rows + COPY_COST) + COPY_COST * patch);
            if (time < least) {
                least = time;
                *p = trial;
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
    p->writes = other_image(kernel)->shape.dims[LK_CONV_RANK] / groups;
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
    p->chunks =
        for_weight ? lk_conv_geometry_count_chunks(geometry, p->panels * p->panel_bytes) : 1;
    cut_for_threads(p, for_weight, cpu->threads);

    p->taps = lk_region_alloc(region, p->depth, sizeof *p->taps);
    if (!p->taps)
        return LK_NO_MEMORY;
    lk_conv_geometry_list_taps(geometry, p->reads, p->taps);
    int64_t workspace = p->chunks * p->panels * p->panel_bytes;
    kernel->workspace_bytes = lk_imax(kernel->workspace_bytes, workspace);
    return lk_cpu_reserve_scratch(cpu, tables_bytes(p) + packed_box_bytes(p) +
                                           widened_bytes(kernel, p) +
                                           (geometry->patch_size + 2 * width) * p->simd->size);
}

lk_status lk_cpu_prepare_conv(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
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

/* A convolution, or its input's gradient, by Winograd's F(4x4, 3x3). At each point it multiplies
 * [tiles, layers x reads] by the weight's panels, which are in the workspace. conv.c is the
 * definition, and takes the cases that do not suit this. */
#include "core/cpu/winograd_tiles.h"

enum { BLOCK_TILES = 48, SHORTEST_BLOCK = 4, WEIGHT_ROWS = 16, CACHED_BYTES = 640 << 10 };

static int64_t weight_plane(const lk_winograd_tiles *t)
{
    return lk_plane_of(t->layers * t->reads * t->padded_writes);
}

static int64_t tile_plane(const lk_winograd_tiles *t)
{
    return lk_plane_of(t->block_tiles * lk_imax(t->layers * t->padded_reads, t->padded_writes));
}

/* Some rows of one layer of one panel. */
static void transform_weights(const void *context, int64_t task, int thread)
{
    const lk_winograd_tiles *t = context;
    const int64_t *strides = t->weight->strides;
    int64_t pieces = lk_ceil_div(t->reads, WEIGHT_ROWS), read = task % pieces * WEIGHT_ROWS;
    int64_t layer = task / pieces % t->layers;
    int64_t write = task / pieces / t->layers * t->simd->panel_width;
    int64_t rows = lk_imin(WEIGHT_ROWS, t->reads - read);
    int64_t width = lk_imin(t->simd->panel_width, t->padded_writes - write);
    int64_t read_stride = t->flipped ? strides[0] : 1, write_stride = t->flipped ? 1 : strides[0];

    void *taps[LK_TAPS * LK_TAPS];
    for (int64_t i = 0; i < LK_COUNT(taps); i++) {
        int64_t tap = layer * LK_COUNT(taps) + i;
        tap = t->flipped ? t->layers * LK_COUNT(taps) - 1 - tap : tap;
        taps[i] = (float *)lk_cpu_scratch(t->cpu, thread) + i * rows * width;
        int64_t offset = tap * t->weight->shape.dims[4] + read * read_stride + write * write_stride;
        t->simd->pack(taps[i], lk_element_at(t->weight, offset), rows,
                      lk_imin(width, t->writes - write), read_stride, write_stride);
    }
    float *panel = t->workspace + write * t->layers * t->reads;
    t->simd->to_points(&(lk_square_transform){.side = LK_TAPS,
                                              .positions = taps,
                                              .channels = rows * width,
                                              .points = panel + (layer * t->reads + read) * width,
                                              .stride = weight_plane(t)});
}

/* Each point's matmul goes where the operand of the point before it was, which is still near. */
static void multiply_points(const lk_winograd_tiles *t, int64_t first, int64_t count,
                            const uint64_t *needed, float *planes)
{
    int64_t a_rows[BLOCK_TILES], c_rows[BLOCK_TILES], depth = t->layers * t->reads;
    int64_t weight_bytes = weight_plane(t) * t->simd->size;
    lk_lookahead ahead = {.parts = {{0},
                                    lk_stretch_of(t, t->target, first, 0),
                                    lk_stretch_of(t, t->source, first + count, t->layers - 1)}};
    for (int64_t point = 0; point < LK_POINTS; point++) {
        int64_t rows = 0;
        for (int64_t i = 0; i < count; i++) {
            a_rows[rows] = i * t->layers * t->padded_reads;
            c_rows[rows] = i * t->padded_writes;
            rows += needed[i] >> point & 1 ? 1 : 0;
        }
        float *panels = t->workspace + point * weight_plane(t);
        if (LK_POINTS * weight_bytes > CACHED_BYTES)
            ahead.parts[0] = lk_upcoming_run(
                (char *)t->workspace + (point + 1) % LK_POINTS * weight_bytes, weight_bytes);
        for (int64_t write = 0; write < t->writes; write += t->simd->panel_width)
            t->simd->multiply(
                &(lk_panel_gemm){.rows = rows,
                                 .columns = lk_imin(t->simd->panel_width, t->padded_writes - write),
                                 .depth = depth,
                                 .a = planes + (point + 1) * tile_plane(t),
                                 .a_rows = a_rows,
                                 .a_columns = t->terms,
                                 .panel = panels + write * depth,
                                 .c = planes + point * tile_plane(t) + write,
                                 .c_rows = c_rows,
                                 .ahead = &ahead});
    }
}

/* Blocks are multiples of the shortest, and as even as that allows. */
static int64_t start_of_block(const lk_winograd_tiles *t, int64_t block)
{
    return lk_imin(lk_ceil_div(t->tiles, SHORTEST_BLOCK) * block / t->chunks * SHORTEST_BLOCK,
                   t->tiles);
}

static void convolve_block(const void *context, int64_t task, int thread)
{
    const lk_winograd_tiles *t = context;
    int64_t first = start_of_block(t, task), count = start_of_block(t, task + 1) - first;
    float *planes = (float *)lk_cpu_scratch(t->cpu, thread);
    void *positions[LK_POINTS];
    lk_square_transform square = {LK_PATCH, positions, .channels = t->reads,
                                  .stride = tile_plane(t), .in_bf16 = t->source->dtype == LK_BF16};
    square.points = planes + square.stride;
    lk_corner tile = lk_corner_of(t, first);
    uint64_t needed[BLOCK_TILES];
    for (int64_t i = 0; i < count; i++, lk_next_corner(t, &tile)) {
        needed[i] = lk_points_needed(t, &tile);
        for (int64_t layer = 0; layer < t->layers; layer++, square.points += t->padded_reads) {
            lk_list_patch(t, &tile, layer, positions);
            t->simd->to_points(&square);
        }
    }

    multiply_points(t, first, count, needed, planes);

    float *nowhere = planes + LK_POINTS * square.stride;
    square = (lk_square_transform){
        LK_TILE, positions, 0, t->writes, planes, square.stride, t->target->dtype == LK_BF16};
    tile = lk_corner_of(t, first);
    for (int64_t i = 0; i < count; i++, lk_next_corner(t, &tile)) {
        lk_list_tile(t, &tile, nowhere, positions);
        t->simd->from_points(&square);
        square.points += t->padded_writes;
    }
}

void lk_cpu_run_winograd(const lk_launch *launch)
{
    lk_winograd_tiles *t = launch->kernel->state;
    t->workspace = launch->kernel->workspace;
    int64_t panels = lk_ceil_div(t->writes, t->simd->panel_width);
    lk_thread_pool_run(t->cpu->pool, panels * t->layers * lk_ceil_div(t->reads, WEIGHT_ROWS),
                       transform_weights, t);
    lk_thread_pool_run(t->cpu->pool, t->chunks, convolve_block, t);
}

lk_status lk_cpu_prepare_winograd(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    lk_winograd_tiles *t = lk_winograd_tiles_create(cpu, kernel, region);
    if (t)
        t->terms = lk_region_alloc(region, t->layers * t->reads, sizeof *t->terms);
    if (!t || !t->terms)
        return LK_NO_MEMORY;
    const lk_simd *simd = t->simd;
    t->flipped = kernel->op == LK_OP_CONV_INPUT_GRADIENT;
    t->padded_reads = lk_round_up(t->reads, simd->width);
    t->padded_writes = lk_round_up(t->writes, simd->width);
    for (int64_t i = 0; i < t->layers * t->reads; i++)
        t->terms[i] = i / t->reads * t->padded_reads + i % t->reads;

    /* No sum spans two tiles, so the blocks may follow the threads. */
    int64_t most = lk_ceil_div(t->tiles, SHORTEST_BLOCK);
    t->chunks = lk_imin(most, lk_round_up(lk_ceil_div(t->tiles, BLOCK_TILES), cpu->threads));
    t->block_tiles = lk_ceil_div(most, t->chunks) * SHORTEST_BLOCK;
    kernel->workspace_bytes = LK_POINTS * weight_plane(t) * simd->size;
    int64_t packed_taps = simd->panel_width * WEIGHT_ROWS * LK_TAPS * LK_TAPS;
    return lk_cpu_reserve_scratch(cpu, lk_imax((LK_POINTS + 1) * tile_plane(t), packed_taps) *
                                           simd->size);
}

/* A convolution's weight gradient by Winograd's F(4x4, 3x3): at each point, [writes, tiles] x
 * [tiles, reads]. A task adds up a chunk of the tiles for a share of the weight. If there are
 * several chunks, each has a copy of the result in the workspace. */
#include "core/cpu/winograd_tiles.h"

enum { BLOCK_TILES = 64, BLOCK_CHANNELS = 64, FEWEST_CHANNELS = 16, CHUNK_TILES = 96, TASKS = 64 };

/* Transforming a channel costs as much as multiplying it with so many others. */
enum { TRANSFORM_COST = 8 };

typedef struct share {
    int64_t layer, read, reads, write, writes;
    float *x, *dy, *sums; /* the points of a block, in the thread's scratch */
    int64_t plane, sum_plane;
} share;

static int64_t count_shares(const lk_winograd_tiles *t)
{
    return t->layers * lk_ceil_div(t->reads, t->share_reads) *
           lk_ceil_div(t->writes, t->share_writes);
}

static share share_at(const lk_winograd_tiles *t, int64_t index)
{
    int64_t across = lk_ceil_div(t->reads, t->share_reads);
    share s = {.layer = index % t->layers,
               .read = index / t->layers % across * t->share_reads,
               .write = index / t->layers / across * t->share_writes};
    s.reads = lk_imin(t->share_reads, t->reads - s.read);
    s.writes = lk_imin(t->share_writes, t->writes - s.write);
    int64_t widest = lk_round_up(lk_imax(s.reads, s.writes), t->simd->width);
    s.plane = lk_plane_of(t->block_tiles * widest);
    s.sum_plane = lk_plane_of(s.writes * lk_round_up(s.reads, t->simd->width));
    return s;
}

static int64_t panel_width_at(const lk_winograd_tiles *t, const share *s, int64_t read)
{
    return lk_round_up(lk_imin(t->simd->panel_width, s->reads - read), t->simd->width);
}

static void correlate_block(const lk_winograd_tiles *t, const share *s, int64_t first,
                            int64_t count, bool accumulate)
{
    const lk_simd *simd = t->simd;
    int64_t pitch = lk_round_up(s->writes, simd->width);
    void *positions[LK_POINTS];
    lk_corner tile = lk_corner_of(t, first);
    for (int64_t i = 0; i < count; i++, lk_next_corner(t, &tile)) {
        lk_list_patch(t, &tile, s->layer, positions);
        for (int64_t read = 0; read < s->reads; read += simd->panel_width)
            simd->to_points(&(lk_square_transform){
                LK_PATCH, positions, s->read + read, lk_imin(simd->panel_width, s->reads - read),
                s->x + read * count + i * panel_width_at(t, s, read), s->plane,
                t->source->dtype == LK_BF16});
        lk_list_tile(t, &tile, t->zeros, positions);
        simd->to_points(&(lk_square_transform){LK_TILE, positions, s->write, s->writes,
                                               s->dy + i * pitch, s->plane,
                                               t->target->dtype == LK_BF16});
    }

    int64_t a_rows[BLOCK_CHANNELS], c_rows[BLOCK_CHANNELS], a_columns[BLOCK_TILES];
    lk_list_offsets(a_rows, s->writes, 1);
    lk_list_offsets(c_rows, s->writes, lk_round_up(s->reads, simd->width));
    lk_list_offsets(a_columns, count, pitch);
    lk_lookahead ahead = {.parts = {lk_stretch_of(t, t->source, first + count, s->layer),
                                    lk_stretch_of(t, t->target, first + count, 0)}};
    for (int64_t point = 0; point < LK_POINTS; point++)
        for (int64_t read = 0; read < s->reads; read += simd->panel_width)
            simd->multiply(&(lk_panel_gemm){.rows = s->writes,
                                            .columns = panel_width_at(t, s, read),
                                            .depth = count,
                                            .a = s->dy + point * s->plane,
                                            .a_rows = a_rows,
                                            .a_columns = a_columns,
                                            .panel = s->x + point * s->plane + read * count,
                                            .c = s->sums + point * s->sum_plane + read,
                                            .c_rows = c_rows,
                                            .accumulate = accumulate,
                                            .ahead = &ahead});
}

static void correlate_chunk(const void *context, int64_t task, int thread)
{
    const lk_winograd_tiles *t = context;
    share s = share_at(t, task % count_shares(t));
    s.x = (float *)lk_cpu_scratch(t->cpu, thread);
    s.dy = s.x + LK_POINTS * s.plane;
    s.sums = s.dy + LK_POINTS * s.plane;
    int64_t chunk = task / count_shares(t);
    int64_t first = t->tiles * chunk / t->chunks, end = t->tiles * (chunk + 1) / t->chunks;
    int64_t even = lk_ceil_div(end - first, lk_ceil_div(end - first, t->block_tiles));
    for (int64_t tile = first; tile < end; tile += even)
        correlate_block(t, &s, tile, lk_imin(even, end - tile), tile > first);

    int64_t size = lk_shape_size(&t->weight->shape), pitch = lk_round_up(s.reads, t->simd->width);
    float *dw = t->chunks > 1 ? t->workspace + chunk * size : t->weight->data;
    void *taps[LK_TAPS * LK_TAPS];
    for (int64_t i = 0; i < LK_COUNT(taps); i++)
        taps[i] = dw + (s.layer * LK_COUNT(taps) + i) * t->reads + s.read;
    for (int64_t write = 0; write < s.writes; write++)
        t->simd->from_points(
            &(lk_square_transform){LK_TAPS, taps, (s.write + write) * t->weight->strides[0],
                                   s.reads, s.sums + write * pitch, s.sum_plane, false});
}

void lk_cpu_run_winograd_weight(const lk_launch *launch)
{
    lk_winograd_tiles *t = launch->kernel->state;
    t->workspace = launch->kernel->workspace;
    lk_thread_pool_run(t->cpu->pool, t->chunks * count_shares(t), correlate_chunk, t);
    if (t->chunks > 1)
        lk_cpu_fold(t->cpu, LK_ADD, t->weight, t->workspace, t->chunks);
}

/* The chunks decide the order of the sums, so they follow from shapes alone. */
static int64_t count_chunks(const lk_winograd_tiles *t)
{
    int64_t chunks = 1;
    while (2 * chunks * CHUNK_TILES <= t->tiles && 2 * chunks * count_shares(t) <= TASKS)
        chunks *= 2;
    return chunks;
}

/* The shares do not. Smaller ones repeat transforms, and are chosen if threads would be idle. */
static void choose_shares(lk_winograd_tiles *t)
{
    lk_winograd_tiles trial = *t;
    int64_t least = INT64_MAX;
    for (trial.share_reads = BLOCK_CHANNELS; trial.share_reads >= FEWEST_CHANNELS;
         trial.share_reads /= 2)
        for (trial.share_writes = BLOCK_CHANNELS; trial.share_writes >= FEWEST_CHANNELS;
             trial.share_writes /= 2) {
            share s = share_at(&trial, 0);
            int64_t time = lk_ceil_div(t->chunks * count_shares(&trial), t->cpu->threads) *
                           (s.reads * s.writes + TRANSFORM_COST * (s.reads + s.writes));
            if (time < least) {
                least = time;
                *t = trial;
            }
        }
}

lk_status lk_cpu_prepare_winograd_weight(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    lk_winograd_tiles *t = lk_winograd_tiles_create(cpu, kernel, region);
    if (!t)
        return LK_NO_MEMORY;
    t->block_tiles = BLOCK_TILES;
    t->share_reads = t->share_writes = BLOCK_CHANNELS;
    t->chunks = count_chunks(t);
    choose_shares(t);
    if (t->chunks > 1)
        kernel->workspace_bytes = t->chunks * lk_shape_size(&t->weight->shape) * t->simd->size;
    share largest = share_at(t, 0);
    return lk_cpu_reserve_scratch(cpu, LK_POINTS * (2 * largest.plane + largest.sum_plane) *
                                           t->simd->size);
}

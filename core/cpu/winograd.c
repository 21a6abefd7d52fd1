/* Convolutions of 3 x 3 and their gradients by Winograd's F(4x4, 3x3), which needs a quarter of the
 * multiplications. The image is cut into tiles of 4 x 4. A block of tiles is transformed into 36
 * points, multiplied at each, and transformed back, all within the cache:
 *
 *   forward, and the input's gradient:  [tiles, layers x reads] x [layers x reads, writes]
 *   the weight's gradient:              [writes, tiles] x [tiles, reads]
 *
 * The layers are a kernel's taps in depth. conv.c is the definition, and takes all other cases. */
#include "core/cpu/cpu.h"

enum { TAPS = 3, TILE = 4, PATCH = 6, POINTS = PATCH * PATCH };
enum { BLOCK_TILES = 48, WEIGHT_ROWS = 16, CACHED_BYTES = 640 << 10 };
enum {
    SUMMED_TILES = 32,
    BLOCK_CHANNELS = 64,
    CHUNK_TILES = 192,
    TASKS = 16
}; /* of the weight's gradient */

/* The source is the image that is read in patches, and the target the one that is cut in tiles. */
typedef struct tiling {
    const lk_simd *simd;
    int target, weight;             /* among the operands */
    int64_t origin[LK_WINDOW_RANK]; /* of the first tile's patch */
    int64_t layers, down, across, tiles;
    int64_t reads, writes, padded_reads, padded_writes; /* channels, and those in whole vectors */
    int64_t block_tiles, chunks;
    int64_t *terms; /* where each is in a tile's row */
    float *zeros;   /* the channels of a place outside an image */
} tiling;

typedef struct job {
    const lk_cpu *cpu;
    const tiling *t;
    const lk_tensor *source, *target, *weight;
    float *workspace;
    bool flipped; /* the taps, for the input's gradient */
} job;

/* The distance between points, such that they do not share sets of the cache. */
static int64_t plane_of(int64_t elements)
{
    enum { LINE = LK_CACHE_LINE / sizeof(float) };
    return (lk_ceil_div(elements, LINE) | 1) * LINE;
}

typedef struct corner {
    int64_t example, at[LK_WINDOW_RANK];
} corner;

static corner corner_of(const job *j, int64_t tile)
{
    int64_t row = tile / j->t->across, slice = row / j->t->down, slices = j->target->shape.dims[1];
    return (corner){slice / slices,
                    {slice % slices, row % j->t->down * TILE, tile % j->t->across * TILE}};
}

static corner next_corner(const job *j, corner c)
{
    const int64_t *dims = j->target->shape.dims;
    if ((c.at[2] += TILE) >= dims[3])
        c.at[2] = 0, c.at[1] += TILE;
    if (c.at[1] >= dims[2])
        c.at[1] = 0, c.at[0]++;
    if (c.at[0] >= dims[1])
        c.at[0] = 0, c.example++;
    return c;
}

static inline corner patch_of(const job *j, corner tile, int64_t layer)
{
    const int64_t *origin = j->t->origin;
    return (corner){
        tile.example,
        {tile.at[0] + origin[0] + layer, tile.at[1] + origin[1], tile.at[2] + origin[2]}};
}

static inline void list_places(const lk_tensor *image, corner c, const int side, float *outside,
                               float **places)
{
    const int64_t *dims = image->shape.dims, *strides = image->strides;
    float *data = image->data;
    int64_t step = strides[3], row = c.example * strides[0] + c.at[0] * strides[1] +
                                     c.at[1] * strides[2] + c.at[2] * step;
    uint64_t height = c.at[0] >= 0 && c.at[0] < dims[1] ? dims[2] : 0;
    for (int h = 0; h < side; h++, row += strides[2]) {
        uint64_t width = (uint64_t)(c.at[1] + h) < height ? dims[3] : 0;
#pragma GCC unroll 6
        for (int w = 0; w < side; w++)
            *places++ = (uint64_t)(c.at[2] + w) < width ? data + row + w * step : outside;
    }
}

static const char *nearest_place(const lk_tensor *image, corner c, int64_t further)
{
    int64_t offset = c.example * image->strides[0];
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++) {
        int64_t at = lk_most(c.at[axis] + (axis ? further : 0), 0);
        offset += lk_least(at, image->shape.dims[1 + axis] - 1) * image->strides[1 + axis];
    }
    return lk_element(image, offset);
}

/* The stretch of the source or of the target that a block of tiles lies in. */
static lk_upcoming stretch_of(const job *j, const lk_tensor *image, int64_t first, int64_t layer)
{
    int64_t last = lk_least(first + j->t->block_tiles, j->t->tiles) - 1;
    if (last < first)
        return (lk_upcoming){0};
    corner from = corner_of(j, first), to = corner_of(j, last);
    if (image == j->source)
        from = patch_of(j, from, layer), to = patch_of(j, to, layer);
    const char *start = nearest_place(image, from, 0);
    const char *end = nearest_place(image, to, (image == j->source ? PATCH : TILE) - 1);
    return lk_upcoming_run(start, end - start);
}

/* Forward, and the input's gradient. The workspace has the weight's panels for each point. */

static int64_t weight_plane(const tiling *t)
{
    return plane_of(t->layers * t->reads * t->padded_writes);
}

static int64_t tile_plane(const tiling *t)
{
    return plane_of(t->block_tiles * lk_most(t->layers * t->padded_reads, t->padded_writes));
}

/* Some rows of one layer of one panel. */
static void transform_weights(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const tiling *t = j->t;
    const int64_t *strides = j->weight->strides;
    int64_t pieces = lk_ceil_div(t->reads, WEIGHT_ROWS), read = task % pieces * WEIGHT_ROWS;
    int64_t layer = task / pieces % t->layers;
    int64_t write = task / pieces / t->layers * t->simd->panel_width;
    int64_t rows = lk_least(WEIGHT_ROWS, t->reads - read);
    int64_t width = lk_least(t->simd->panel_width, t->padded_writes - write);
    int64_t read_stride = j->flipped ? strides[0] : 1, write_stride = j->flipped ? 1 : strides[0];

    float *taps[TAPS * TAPS];
    for (int64_t i = 0; i < LK_COUNT(taps); i++) {
        int64_t tap = layer * LK_COUNT(taps) + i;
        tap = j->flipped ? t->layers * LK_COUNT(taps) - 1 - tap : tap;
        taps[i] = (float *)lk_cpu_scratch(j->cpu, thread) + i * rows * width;
        int64_t offset = tap * j->weight->shape.dims[4] + read * read_stride + write * write_stride;
        t->simd->pack(taps[i], lk_element(j->weight, offset), rows,
                      lk_least(width, t->writes - write), read_stride, write_stride);
    }
    float *panel = j->workspace + write * t->layers * t->reads;
    t->simd->to_points(&(lk_square_transform){.side = TAPS,
                                              .places = taps,
                                              .channels = rows * width,
                                              .points = panel + (layer * t->reads + read) * width,
                                              .stride = weight_plane(t)});
}

/* Each point's product goes where the operand of the point before it was, which is still near. */
static void multiply_points(const job *j, int64_t first, int64_t count, float *planes)
{
    const tiling *t = j->t;
    int64_t a_rows[BLOCK_TILES], c_rows[BLOCK_TILES], depth = t->layers * t->reads;
    int64_t weight_bytes = weight_plane(t) * t->simd->size;
    lk_list_offsets(a_rows, count, t->layers * t->padded_reads);
    lk_list_offsets(c_rows, count, t->padded_writes);
    lk_lookahead ahead = {{{0},
                           stretch_of(j, j->target, first, 0),
                           stretch_of(j, j->source, first + count, t->layers - 1)}};
    for (int64_t point = 0; point < POINTS; point++) {
        float *panels = j->workspace + point * weight_plane(t);
        if (POINTS * weight_bytes > CACHED_BYTES)
            ahead.parts[0] = lk_upcoming_run(
                (char *)j->workspace + (point + 1) % POINTS * weight_bytes, weight_bytes);
        for (int64_t write = 0; write < t->writes; write += t->simd->panel_width)
            t->simd->multiply(&(lk_panel_product){
                .rows = count,
                .columns = lk_least(t->simd->panel_width, t->padded_writes - write),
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

static void convolve_block(const void *context, int64_t task, int thread)
{
    const job *j = context;
    const tiling *t = j->t;
    int64_t first = task * t->block_tiles, count = lk_least(t->block_tiles, t->tiles - first);
    float *planes = (float *)lk_cpu_scratch(j->cpu, thread), *places[POINTS];
    lk_square_transform square = {PATCH, places, .channels = t->reads, .stride = tile_plane(t)};
    square.points = planes + square.stride;
    corner tile = corner_of(j, first);
    for (int64_t i = 0; i < count; i++, tile = next_corner(j, tile))
        for (int64_t layer = 0; layer < t->layers; layer++, square.points += t->padded_reads) {
            list_places(j->source, patch_of(j, tile, layer), PATCH, t->zeros, places);
            t->simd->to_points(&square);
        }

    multiply_points(j, first, count, planes);

    float *nowhere = planes + POINTS * square.stride;
    square = (lk_square_transform){TILE, places, 0, t->writes, planes, square.stride};
    tile = corner_of(j, first);
    for (int64_t i = 0; i < count; i++, tile = next_corner(j, tile)) {
        list_places(j->target, tile, TILE, nowhere, places);
        t->simd->from_points(&square);
        square.points += t->padded_writes;
    }
}

/* The weight's gradient. A task adds up a chunk of the tiles for a share of the weight. The first
 * chunk goes into the result, and each other into a copy in the workspace. */

typedef struct share {
    int64_t layer, read, reads, write, writes;
    float *x, *dy, *sums; /* the points of a block, in the thread's scratch */
    int64_t plane, sum_plane;
} share;

static int64_t count_shares(const tiling *t)
{
    return t->layers * lk_ceil_div(t->reads, BLOCK_CHANNELS) *
           lk_ceil_div(t->writes, BLOCK_CHANNELS);
}

static share share_at(const tiling *t, int64_t index)
{
    int64_t across = lk_ceil_div(t->reads, BLOCK_CHANNELS);
    share s = {.layer = index % t->layers,
               .read = index / t->layers % across * BLOCK_CHANNELS,
               .write = index / t->layers / across * BLOCK_CHANNELS};
    s.reads = lk_least(BLOCK_CHANNELS, t->reads - s.read);
    s.writes = lk_least(BLOCK_CHANNELS, t->writes - s.write);
    int64_t widest = lk_round_up(lk_most(s.reads, s.writes), t->simd->width);
    s.plane = plane_of(t->block_tiles * widest);
    s.sum_plane = plane_of(s.writes * lk_round_up(s.reads, t->simd->width));
    return s;
}

static int64_t panel_width_at(const tiling *t, const share *s, int64_t read)
{
    return lk_round_up(lk_least(t->simd->panel_width, s->reads - read), t->simd->width);
}

static void correlate_block(const job *j, const share *s, int64_t first, int64_t count,
                            bool accumulate)
{
    const tiling *t = j->t;
    const lk_simd *simd = t->simd;
    int64_t pitch = lk_round_up(s->writes, simd->width);
    float *places[POINTS];
    corner tile = corner_of(j, first);
    for (int64_t i = 0; i < count; i++, tile = next_corner(j, tile)) {
        list_places(j->source, patch_of(j, tile, s->layer), PATCH, t->zeros, places);
        for (int64_t read = 0; read < s->reads; read += simd->panel_width)
            simd->to_points(&(lk_square_transform){
                PATCH, places, s->read + read, lk_least(simd->panel_width, s->reads - read),
                s->x + read * count + i * panel_width_at(t, s, read), s->plane});
        list_places(j->target, tile, TILE, t->zeros, places);
        simd->to_points(
            &(lk_square_transform){TILE, places, s->write, s->writes, s->dy + i * pitch, s->plane});
    }

    int64_t a_rows[BLOCK_CHANNELS], c_rows[BLOCK_CHANNELS], a_columns[SUMMED_TILES];
    lk_list_offsets(a_rows, s->writes, 1);
    lk_list_offsets(c_rows, s->writes, lk_round_up(s->reads, simd->width));
    lk_list_offsets(a_columns, count, pitch);
    lk_lookahead ahead = {{stretch_of(j, j->source, first + count, s->layer),
                           stretch_of(j, j->target, first + count, 0)}};
    for (int64_t point = 0; point < POINTS; point++)
        for (int64_t read = 0; read < s->reads; read += simd->panel_width)
            simd->multiply(&(lk_panel_product){.rows = s->writes,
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
    const job *j = context;
    const tiling *t = j->t;
    share s = share_at(t, task % count_shares(t));
    s.x = (float *)lk_cpu_scratch(j->cpu, thread);
    s.dy = s.x + POINTS * s.plane;
    s.sums = s.dy + POINTS * s.plane;
    int64_t chunk = task / count_shares(t);
    int64_t first = t->tiles * chunk / t->chunks, end = t->tiles * (chunk + 1) / t->chunks;
    int64_t even = lk_ceil_div(end - first, lk_ceil_div(end - first, t->block_tiles));
    for (int64_t tile = first; tile < end; tile += even)
        correlate_block(j, &s, tile, lk_least(even, end - tile), tile > first);

    int64_t size = lk_shape_size(&j->weight->shape), pitch = lk_round_up(s.reads, t->simd->width);
    float *dw = chunk ? j->workspace + (chunk - 1) * size : j->weight->data, *taps[TAPS * TAPS];
    for (int64_t i = 0; i < LK_COUNT(taps); i++)
        taps[i] = dw + (s.layer * LK_COUNT(taps) + i) * t->reads + s.read;
    for (int64_t write = 0; write < s.writes; write++)
        t->simd->from_points(&(lk_square_transform){TAPS, taps,
                                                    (s.write + write) * j->weight->strides[0],
                                                    s.reads, s.sums + write * pitch, s.sum_plane});
}

static void add_chunks(const void *context, int64_t write, int thread)
{
    const job *j = context;
    int64_t length = j->weight->strides[0], size = lk_shape_size(&j->weight->shape);
    float *sums = (float *)j->weight->data + write * length;
    (void)thread;
    for (int64_t chunk = 1; chunk < j->t->chunks; chunk++)
        j->t->simd->map(LK_ADD, sums, sums, j->workspace + (chunk - 1) * size + write * length,
                        sums, length);
}

void lk_cpu_run_winograd(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const tiling *t = kernel->state;
    const lk_tensor *x = kernel->operands;
    lk_team *team = launch->cpu->team;
    job j = {launch->cpu,
             t,
             x + 1,
             x + t->target,
             x + t->weight,
             kernel->workspace,
             kernel->op == LK_OP_CONV_INPUT_GRADIENT};
    if (kernel->op == LK_OP_CONV_WEIGHT_GRADIENT) {
        lk_team_run(team, t->chunks * count_shares(t), correlate_chunk, &j);
        lk_team_run(team, t->chunks > 1 ? t->writes : 0, add_chunks, &j);
    } else {
        int64_t panels = lk_ceil_div(t->writes, t->simd->panel_width);
        lk_team_run(team, panels * t->layers * lk_ceil_div(t->reads, WEIGHT_ROWS),
                    transform_weights, &j);
        lk_team_run(team, lk_ceil_div(t->tiles, t->block_tiles), convolve_block, &j);
    }
}

static tiling tiling_of(const lk_kernel *kernel)
{
    const lk_window *w = &kernel->window;
    bool for_weight = kernel->op == LK_OP_CONV_WEIGHT_GRADIENT;
    tiling t = {.target = for_weight ? 2 : 0, .weight = for_weight ? 0 : 2, .layers = w->kernel[0]};
    const int64_t *dims = kernel->operands[t.target].shape.dims;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++)
        t.origin[axis] = kernel->op == LK_OP_CONV_INPUT_GRADIENT
                             ? w->before[axis] + 1 - w->kernel[axis]
                             : -w->before[axis];
    t.down = lk_ceil_div(dims[2], TILE);
    t.across = lk_ceil_div(dims[3], TILE);
    t.tiles = dims[0] * dims[1] * t.down * t.across;
    t.reads = kernel->operands[1].shape.dims[4];
    t.writes = dims[4];
    return t;
}

/* The transforms must be paid for by enough channels, and by enough tiles that are mostly full. */
bool lk_cpu_suits_winograd(const lk_kernel *kernel)
{
    const lk_window *w = &kernel->window;
    bool suits = kernel->operands[0].dtype == LK_F32 && w->groups == 1 && w->kernel[1] == TAPS &&
                 w->kernel[2] == TAPS;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++)
        suits &= w->stride[axis] == 1 && w->dilation[axis] == 1;
    tiling t = tiling_of(kernel);
    int64_t places = lk_shape_size(&kernel->operands[t.target].shape) / t.writes;
    return suits && lk_least(t.reads, t.writes) >= 8 && t.tiles >= 24 &&
           2 * places >= t.tiles * TILE * TILE;
}

lk_status lk_cpu_prepare_winograd(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    tiling *t = lk_region_alloc(region, 1, sizeof *t);
    if (!t)
        return LK_NO_MEMORY;
    kernel->state = t;
    *t = tiling_of(kernel);
    const lk_simd *simd = t->simd = lk_cpu_simd(cpu, LK_F32);
    t->padded_reads = lk_round_up(t->reads, simd->width);
    t->padded_writes = lk_round_up(t->writes, simd->width);
    t->zeros = lk_region_alloc(region, lk_most(t->reads, t->writes), sizeof *t->zeros);
    t->terms = lk_region_alloc(region, t->layers * t->reads, sizeof *t->terms);
    if (!t->zeros || !t->terms)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < t->layers * t->reads; i++)
        t->terms[i] = i / t->reads * t->padded_reads + i % t->reads;

    if (kernel->op == LK_OP_CONV_WEIGHT_GRADIENT) {
        t->block_tiles = SUMMED_TILES;
        t->chunks = lk_most(1, lk_least(t->tiles / CHUNK_TILES, TASKS / count_shares(t)));
        kernel->workspace_bytes =
            (t->chunks - 1) * lk_shape_size(&kernel->operands[0].shape) * simd->size;
        share s = share_at(t, 0);
        return lk_cpu_reserve_scratch(cpu, POINTS * (2 * s.plane + s.sum_plane) * simd->size);
    }
    /* No sum spans two tiles, so the blocks may follow the threads. */
    int64_t blocks = lk_round_up(lk_ceil_div(t->tiles, BLOCK_TILES), cpu->threads);
    t->block_tiles = lk_round_up(lk_ceil_div(t->tiles, blocks), 4);
    kernel->workspace_bytes = POINTS * weight_plane(t) * simd->size;
    int64_t packed_taps = simd->panel_width * WEIGHT_ROWS * TAPS * TAPS;
    return lk_cpu_reserve_scratch(cpu,
                                  lk_most((POINTS + 1) * tile_plane(t), packed_taps) * simd->size);
}

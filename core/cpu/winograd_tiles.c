#include "core/cpu/winograd_tiles.h"

enum { FEWEST_CHANNELS = 8, FEWEST_TILES = 24 };

static lk_winograd_tiles tiling_of(const lk_kernel *kernel)
{
    const lk_window *w = &kernel->attributes.window;
    bool for_weight = kernel->op == LK_OP_CONV_WEIGHT_GRADIENT;
    const lk_tensor *x = kernel->operands;
    lk_winograd_tiles t = {.source = x + 1,
                           .target = for_weight ? x + 2 : x,
                           .weight = for_weight ? x : x + 2,
                           .layers = w->kernel[0]};
    const int64_t *dims = t.target->shape.dims;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++)
        t.origin[axis] = kernel->op == LK_OP_CONV_INPUT_GRADIENT
                             ? w->before[axis] + 1 - w->kernel[axis]
                             : -w->before[axis];
    t.down = lk_ceil_div(dims[2], LK_TILE);
    t.across = lk_ceil_div(dims[3], LK_TILE);
    t.start[1] = t.down * LK_TILE - dims[2] > 1 ? -1 : 0;
    t.start[2] = t.across * LK_TILE - dims[3] > 1 ? -1 : 0;
    t.tiles = dims[0] * dims[1] * t.down * t.across;
    t.reads = t.source->shape.dims[4];
    t.writes = dims[4];
    return t;
}

/* The transforms must be paid for by enough channels, and by enough tiles that are mostly full. */
bool lk_cpu_suits_winograd(const lk_kernel *kernel)
{
    const lk_window *w = &kernel->attributes.window;
    bool suits = w->groups == 1 && w->kernel[1] == LK_TAPS && w->kernel[2] == LK_TAPS;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++)
        suits &= w->stride[axis] == 1 && w->dilation[axis] == 1;
    lk_winograd_tiles t = tiling_of(kernel);
    int64_t positions = lk_shape_size(&t.target->shape) / t.writes;
    return suits && lk_imin(t.reads, t.writes) >= FEWEST_CHANNELS && t.tiles >= FEWEST_TILES &&
           2 * positions >= t.tiles * LK_TILE * LK_TILE;
}

lk_winograd_tiles *lk_winograd_tiles_create(const lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    lk_winograd_tiles t = tiling_of(kernel);
    t.cpu = cpu;
    t.simd = lk_cpu_simd(cpu, LK_F32);
    t.zeros = lk_region_alloc(region, lk_imax(t.reads, t.writes), sizeof *t.zeros);
    return kernel->state = t.zeros ? lk_region_copy(region, &t, 1, sizeof t) : NULL;
}

int64_t lk_plane_of(int64_t elements)
{
    enum { LINE = LK_CACHE_LINE / sizeof(float) };
    return (lk_ceil_div(elements, LINE) | 1) * LINE;
}

lk_corner lk_corner_of(const lk_winograd_tiles *t, int64_t tile)
{
    int64_t row = tile / t->across, slice = row / t->down, slices = t->target->shape.dims[1];
    return (lk_corner){slice / slices,
                       {slice % slices, t->start[1] + row % t->down * LK_TILE,
                        t->start[2] + tile % t->across * LK_TILE}};
}

void lk_next_corner(const lk_winograd_tiles *t, lk_corner *c)
{
    const int64_t *dims = t->target->shape.dims;
    if ((c->at[2] += LK_TILE) >= dims[3])
        c->at[2] = t->start[2], c->at[1] += LK_TILE;
    if (c->at[1] >= dims[2])
        c->at[1] = t->start[1], c->at[0]++;
    if (c->at[0] >= dims[1])
        c->at[0] = 0, c->example++;
}

uint64_t lk_points_needed(const lk_winograd_tiles *t, const lk_corner *tile)
{
    const uint64_t first_row = 0x41041041, first_column = 0x3F; /* points lie in columns */
    const int64_t *dims = t->target->shape.dims;
    uint64_t spare = (tile->at[1] < 0 ? first_row : 0) | (tile->at[2] < 0 ? first_column : 0);
    spare |= tile->at[1] + LK_TILE > dims[2] ? first_row << (LK_PATCH - 1) : 0;
    spare |= tile->at[2] + LK_TILE > dims[3] ? first_column << (LK_POINTS - LK_PATCH) : 0;
    return ~spare;
}

static inline lk_corner patch_of(const lk_winograd_tiles *t, lk_corner tile, int64_t layer)
{
    const int64_t *origin = t->origin;
    return (lk_corner){
        tile.example,
        {tile.at[0] + origin[0] + layer, tile.at[1] + origin[1], tile.at[2] + origin[2]}};
}

static inline void list_places(const lk_tensor *image, lk_corner c, const int side, void *outside,
                               void **positions)
{
    const int64_t *dims = image->shape.dims, *strides = image->strides;
    char *data = image->data;
    int64_t size = lk_dtypes[image->dtype].size, step = strides[3] * size, down = strides[2] * size;
    int64_t row =
        (c.example * strides[0] + c.at[0] * strides[1]) * size + c.at[1] * down + c.at[2] * step;
    uint64_t height = c.at[0] >= 0 && c.at[0] < dims[1] ? dims[2] : 0;
    for (int h = 0; h < side; h++, row += down) {
        uint64_t width = (uint64_t)(c.at[1] + h) < height ? dims[3] : 0;
#pragma GCC unroll 6
        for (int w = 0; w < side; w++)
            *positions++ = (uint64_t)(c.at[2] + w) < width ? data + row + w * step : outside;
    }
}

void lk_list_tile(const lk_winograd_tiles *t, const lk_corner *tile, void *outside,
                  void **positions)
{
    list_places(t->target, *tile, LK_TILE, outside, positions);
}

void lk_list_patch(const lk_winograd_tiles *t, const lk_corner *tile, int64_t layer,
                   void **positions)
{
    list_places(t->source, patch_of(t, *tile, layer), LK_PATCH, t->zeros, positions);
}

static const char *nearest_place(const lk_tensor *image, lk_corner c, int64_t further)
{
    int64_t offset = c.example * image->strides[0];
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++) {
        int64_t at = lk_imax(c.at[axis] + (axis ? further : 0), 0);
        offset += lk_imin(at, image->shape.dims[1 + axis] - 1) * image->strides[1 + axis];
    }
    return lk_element_at(image, offset);
}

lk_upcoming lk_stretch_of(const lk_winograd_tiles *t, const lk_tensor *image, int64_t first,
                          int64_t layer)
{
    int64_t last = lk_imin(first + t->block_tiles, t->tiles) - 1;
    if (last < first)
        return (lk_upcoming){0};
    lk_corner from = lk_corner_of(t, first), to = lk_corner_of(t, last);
    if (image == t->source)
        from = patch_of(t, from, layer), to = patch_of(t, to, layer);
    const char *start = nearest_place(image, from, 0);
    const char *end = nearest_place(image, to, (image == t->source ? LK_PATCH : LK_TILE) - 1);
    return lk_upcoming_run(start, end - start);
}

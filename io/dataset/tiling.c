#include "io/dataset/tiling.h"

#include "io/dataset/patch.h"
#include "io/dataset/table.h"

void lk_split_shrink_patches(lk_data_split *split)
{
    const lk_source *first = lk_split_find_patched(split);
    if (!first)
        return;
    lk_shape patch = first->patch;
    LK_EACH (shard, first->table->shards, first->table->shard_count)
        for (int i = 0; shard->kept.shape.dims[0] > 0 && i < patch.rank; i++)
            patch.dims[i] =
                lk_imin(patch.dims[i], shard->shape.dims[lk_patch_axis(i, first->axis)]);
    LK_EACH (source, split->sources, split->count)
        if (source->table && source->patch.rank > 0)
            lk_source_set_patch(source, patch);
}

static int64_t count_along(const lk_tiling *t, const lk_shape *extent, int axis)
{
    int64_t size = t->source->patch.dims[axis], rest = extent->dims[axis] - size;
    return rest > 0 ? 1 + lk_ceil_div(rest, size - t->overlap.dims[axis]) : 1;
}

static lk_status count_tiles(lk_tiling *t, int64_t example, const lk_shape *first)
{
    lk_example_ref ref = lk_split_locate(&t->whole, example);
    lk_shape extent = lk_patch_extent(t->source, &ref), size = t->source->patch;
    int64_t tiles = 1;
    for (int axis = 0; axis < size.rank; axis++) {
        if (extent.dims[axis] > size.dims[axis] && t->overlap.dims[axis] >= size.dims[axis])
            return lk_fail(LK_INVALID,
                           "--overlap %s must be less than the tiles, which measure %s, as no tile "
                           "is larger than the smallest example",
                           lk_shape_text(t->overlap).text, lk_shape_text(size).text);
        tiles *= count_along(t, &extent, axis);
    }
    t->is_uniform &= lk_shape_equal(&extent, first);
    t->tiles_before[example + 1] = t->tiles_before[example] + tiles;
    return LK_OK;
}

/* A power of two keeps the tiles in step with a model's pooling. */
static int64_t default_overlap(int64_t size)
{
    return size < 4 ? 0 : (int64_t)1 << (63 - __builtin_clzll(size / 4));
}

lk_status lk_split_tile(lk_region *region, lk_data_split *split, lk_shape overlap)
{
    lk_tiling *t = lk_region_alloc(region, 1, sizeof *t);
    int64_t *tiles_before = lk_region_alloc(region, split->examples + 1, sizeof *tiles_before);
    if (!t || !tiles_before)
        return LK_NO_MEMORY;
    *t = (lk_tiling){*split, lk_split_find_patched(split), overlap, tiles_before, true};
    if (!t->source)
        return lk_fail(LK_INVALID, "--tile finds no field to cut among those that are needed");
    for (int axis = overlap.rank; axis < t->source->patch.rank; axis++)
        t->overlap.dims[t->overlap.rank++] = default_overlap(t->source->patch.dims[axis]);
    lk_example_ref ref = lk_split_locate(split, 0);
    lk_shape first = lk_patch_extent(t->source, &ref);
    for (int64_t example = 0; example < split->examples; example++)
        LK_TRY(count_tiles(t, example, &first));
    split->examples = tiles_before[split->examples];
    split->tiling = t;
    return LK_OK;
}

lk_tile lk_tile_at(const lk_tiling *t, int64_t index)
{
    int64_t example = lk_count_below(t->tiles_before, t->whole.examples, index + 1) - 1;
    int64_t rest = index - t->tiles_before[example];
    lk_tile tile = {lk_split_locate(&t->whole, example), example, .is_first = rest == 0,
                    .is_last = index + 1 == t->tiles_before[example + 1]};
    tile.extent = lk_patch_extent(t->source, &tile.ref);
    tile.box.shape = tile.inner.shape = t->source->patch;
    for (int axis = tile.extent.rank - 1; axis >= 0; axis--) {
        int64_t count = count_along(t, &tile.extent, axis), i = rest % count;
        int64_t size = tile.box.shape.dims[axis], extent = tile.extent.dims[axis];
        int64_t stride = size - t->overlap.dims[axis], margin = t->overlap.dims[axis] / 2;
        int64_t end = i + 1 == count ? extent : (i + 1) * stride + margin;
        tile.box.start[axis] = lk_imin(i * stride, extent - size);
        tile.inner.start[axis] = i == 0 ? 0 : i * stride + margin;
        tile.inner.shape.dims[axis] = end - tile.inner.start[axis];
        rest /= count;
    }
    tile.ref.patch = lk_patch_number(&tile.box, &tile.extent);
    return tile;
}

static bool has_axes_at(const lk_shape *tile, const lk_shape *shape, int first, bool may_be_finer,
                        lk_tile_axes *axes)
{
    bool has = first >= 0 && first + tile->rank <= shape->rank;
    axes->first = first;
    for (int i = 0; has && i < tile->rank; i++) {
        axes->scales[i] = shape->dims[first + i] / tile->dims[i];
        has = shape->dims[first + i] % tile->dims[i] == 0 && (may_be_finer || axes->scales[i] == 1);
    }
    return has;
}

/* Channels are last, if there are any. */
bool lk_find_tile_axes(const lk_tiling *t, const lk_shape *shape, lk_tile_axes *axes)
{
    const lk_shape *tile = &t->source->patch;
    int usual = shape->rank - tile->rank - 1;
    if (has_axes_at(tile, shape, usual, false, axes))
        return true;
    for (int first = usual + 1; first >= 0; first--)
        if (has_axes_at(tile, shape, first, false, axes))
            return true;
    return has_axes_at(tile, shape, usual, true, axes);
}

lk_tile lk_tile_of_value(const lk_tile *tile, const lk_shape *shape, const lk_tile_axes *axes)
{
    lk_tile own = *tile;
    own.extent = *shape;
    own.box = own.inner = (lk_hyperslab){.shape = *shape};
    for (int i = 0; axes->first >= 0 && i < tile->extent.rank; i++) {
        int axis = axes->first + i;
        own.extent.dims[axis] = tile->extent.dims[i] * axes->scales[i];
        own.box.start[axis] = tile->box.start[i] * axes->scales[i];
        own.inner.start[axis] = tile->inner.start[i] * axes->scales[i];
        own.inner.shape.dims[axis] = tile->inner.shape.dims[i] * axes->scales[i];
    }
    return own;
}

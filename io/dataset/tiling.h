/* Covers each example of a split with overlapping patches, which become the split's examples. Tiles
 * start a tile less the overlap apart, and the last along an axis is moved back to fit. Each point
 * of an example is taken from one tile, at least half the overlap from any edge that is inside. */
#ifndef LK_IO_DATASET_TILING_H
#define LK_IO_DATASET_TILING_H

#include "io/dataset/split.h"

typedef struct lk_tiling {
    lk_data_split whole;     /* as it was before */
    const lk_source *source; /* one that is tiled; its `patch` is the size of a tile */
    lk_shape overlap;
    int64_t *tiles_before; /* of each example */
    bool is_uniform;       /* all examples have one extent */
} lk_tiling;

/* Before a split is aligned: shrinks its patches to its smallest example, axis by axis. */
void lk_split_shrink_patches(lk_data_split *split);

/* For a split that is otherwise final. `overlap` has the axes of its patches, or none for the
 * default. */
lk_status lk_split_tile(lk_region *region, lk_data_split *split, lk_shape overlap);

static inline const lk_data_split *lk_whole_split(const lk_data_split *split)
{
    return split->tiling ? &split->tiling->whole : split;
}

typedef struct lk_tile {
    lk_example_ref ref;
    int64_t example; /* in the whole split */
    bool is_first, is_last;
    lk_shape extent;         /* of the example */
    lk_hyperslab box, inner; /* in that: the tile, and what is taken from it */
} lk_tile;

lk_tile lk_tile_at(const lk_tiling *tiling, int64_t index);

/* Which axes of a value that is computed from a tile are the tile's, and how much finer. */
typedef struct lk_tile_axes {
    int first; /* -1 if the value is the same for all tiles of an example */
    int64_t scales[LK_MAX_RANK];
} lk_tile_axes;

/* False if the shape has no such axes. */
bool lk_find_tile_axes(const lk_tiling *tiling, const lk_shape *shape, lk_tile_axes *axes);

/* The tile in the coordinates of a value of that shape. */
lk_tile lk_tile_of_value(const lk_tile *tile, const lk_shape *shape, const lk_tile_axes *axes);

#endif

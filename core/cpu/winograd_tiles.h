/* The geometry of Winograd's F(4x4, 3x3), which needs a quarter of a convolution's multiplications.
 * The target image is cut into tiles of 4 x 4, each of which reads a patch of 6 x 6 of the source.
 * A block of tiles is transformed into 36 points, multiplied at each, and transformed back, all
 * within the cache. A kernel's taps in depth are called layers, and count as further channels. */
#ifndef LK_CORE_CPU_WINOGRAD_TILES_H
#define LK_CORE_CPU_WINOGRAD_TILES_H

#include "core/cpu/cpu.h"

enum { LK_TAPS = 3, LK_TILE = 4, LK_PATCH = 6, LK_POINTS = LK_PATCH * LK_PATCH };

typedef struct lk_winograd_tiles {
    const lk_cpu *cpu;
    const lk_simd *simd;
    const lk_tensor *source, *target, *weight;
    int64_t start[LK_WINDOW_RANK];  /* of the first tile, which may overhang as the last one does */
    int64_t origin[LK_WINDOW_RANK]; /* of a patch, relative to its tile */
    int64_t layers, down, across, tiles;
    int64_t reads, writes; /* the channels of the source and of the target */
    float *zeros;          /* the channels of a position outside an image */

    /* The drivers set these. */
    int64_t block_tiles;
    float *workspace;
    bool flipped;                        /* the taps, for the input's gradient */
    int64_t padded_reads, padded_writes; /* to whole vectors */
    int64_t *terms;                      /* where each is in a tile's row */
    int64_t chunks;                      /* of the tiles, which tasks take */
    int64_t share_reads, share_writes;   /* the channels in a task of the weight's gradient */
} lk_winograd_tiles;

/* Makes a tiling the kernel's state. NULL without memory. */
lk_winograd_tiles *lk_winograd_tiles_create(const lk_cpu *cpu, lk_kernel *kernel,
                                            lk_region *region);

/* The distance between points of so many elements, such that they do not share sets of the cache.
 */
int64_t lk_plane_of(int64_t elements);

/* A tile's first position in the target. */
typedef struct lk_corner {
    int64_t example, at[LK_WINDOW_RANK];
} lk_corner;

lk_corner lk_corner_of(const lk_winograd_tiles *t, int64_t tile);
void lk_next_corner(const lk_winograd_tiles *t, lk_corner *c);

/* The first and the last point along an axis serve only a tile's first and last position, so a tile
 * that overhangs the image needs fewer. Gives a bit for each point that it needs. */
uint64_t lk_points_needed(const lk_winograd_tiles *t, const lk_corner *tile);

/* The addresses of its positions, by rows. A patch has zeros outside the image. */
void lk_list_tile(const lk_winograd_tiles *t, const lk_corner *tile, void *outside,
                  void **positions);
void lk_list_patch(const lk_winograd_tiles *t, const lk_corner *tile, int64_t layer,
                   void **positions);

/* The stretch of the source or of the target that the block from tile `first` on lies in. */
lk_upcoming lk_stretch_of(const lk_winograd_tiles *t, const lk_tensor *image, int64_t first,
                          int64_t layer);

#endif

/* The geometry of a convolution: a grid of positions, each of which reads some taps of a source
 * image. The forward pass and the weight's gradient walk x. The input's gradient walks dy, once for
 * each phase of the stride, so that no work is wasted on zeros. Axis 0 is the batch. */
#ifndef LK_CORE_CPU_CONV_GEOMETRY_H
#define LK_CORE_CPU_CONV_GEOMETRY_H

#include "core/cpu/simd.h"

enum { LK_CONV_RANK = 1 + LK_WINDOW_RANK };

typedef struct lk_conv_geometry_axis {
    int64_t positions, taps;
    int64_t origin, stride, dilation; /* tap t of p reads origin + p * stride + t * dilation */
    int64_t phase, spacing;           /* position p is phase + p * spacing of the other image */
    int64_t first_tap, tap_step;      /* tap t is first_tap + t * tap_step of the weight */
    int64_t box;                      /* the positions that are worked on together */
} lk_conv_geometry_axis;

typedef struct lk_conv_geometry {
    lk_conv_geometry_axis axes[LK_CONV_RANK];
    int64_t taps, boxes, box_positions;

    /* A patch is a copy of what one box reads, with the padding written out. */
    int64_t patch_strides[LK_CONV_RANK], patch_size;
} lk_conv_geometry;

typedef struct lk_conv_region {
    int64_t start[LK_CONV_RANK], extents[LK_CONV_RANK], positions;
} lk_conv_region;

int64_t lk_conv_geometry_count(const lk_kernel *kernel);

/* Boxes shrink so that each thread gets one, unless sums run across them. */
lk_conv_geometry lk_conv_geometry_of(const lk_kernel *kernel, int64_t index, int threads);
lk_conv_region lk_conv_geometry_box(const lk_conv_geometry *geometry, int64_t index);

/* The patch has the lanes of `simd`, or without it the source's type. */
void lk_conv_geometry_fill_patch(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                 const lk_tensor *source, const lk_simd *simd, char *patch);

/* Into how many chunks to cut the boxes of a weight's gradient, each with a copy of that size. */
int64_t lk_conv_geometry_count_chunks(const lk_conv_geometry *geometry, int64_t gradient_bytes);

/* The offsets of the box's positions in the patch. */
void lk_conv_geometry_list_positions(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                     int64_t *offsets);

/* The offsets in the patch of a position's taps and `channels` channels. */
void lk_conv_geometry_list_taps(const lk_conv_geometry *geometry, int64_t channels,
                                int64_t *offsets);

/* The offsets of the box's positions in the other image. */
void lk_conv_geometry_list_targets(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                   const lk_tensor *image, int64_t *offsets);

/* The stretches of both images that a box lies in, unless it uses little of one. */
lk_lookahead lk_conv_geometry_look_ahead(const lk_conv_geometry *geometry, int64_t index,
                                         const lk_tensor *source, const lk_tensor *image);

/* Where a tap lies in the weight. */
int64_t lk_conv_geometry_weight_offset(const lk_conv_geometry *geometry, int64_t tap,
                                       const lk_tensor *weight);

#endif

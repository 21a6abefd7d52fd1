/* The geometry of a convolution: a grid of places, each of which reads some taps of a source image.
 * The forward pass and the weight's gradient sweep x. The input's gradient sweeps dy, once for each
 * phase of the stride, so that no product is wasted on zeros. Axis 0 is the batch. */
#ifndef LK_CORE_CPU_CONV_GEOMETRY_H
#define LK_CORE_CPU_CONV_GEOMETRY_H

#include "core/cpu/simd.h"

enum { LK_SWEEP_RANK = 1 + LK_WINDOW_RANK };

typedef struct lk_sweep_axis {
    int64_t places, taps;
    int64_t origin, stride,
        dilation;                /* tap t of place p reads origin + p * stride + t * dilation */
    int64_t phase, spacing;      /* place p is phase + p * spacing of the other image */
    int64_t first_tap, tap_step; /* tap t is first_tap + t * tap_step of the weight */
    int64_t box;                 /* the places that are worked on together */
} lk_sweep_axis;

typedef struct lk_sweep {
    lk_sweep_axis axes[LK_SWEEP_RANK];
    int64_t taps, boxes, box_places;

    /* A patch is a copy of what one box reads, with the padding written out. */
    int64_t patch_strides[LK_SWEEP_RANK], patch_size;
} lk_sweep;

typedef struct lk_box {
    int64_t start[LK_SWEEP_RANK], extents[LK_SWEEP_RANK], places;
} lk_box;

int64_t lk_sweep_count(const lk_kernel *kernel);
lk_sweep lk_sweep_of(const lk_kernel *kernel, int64_t index);
lk_box lk_sweep_box(const lk_sweep *sweep, int64_t index);
void lk_sweep_fill_patch(const lk_sweep *sweep, const lk_box *box, const lk_tensor *source,
                         char *patch);

/* Tables of offsets: of the box's places in the patch; of the taps and `channels` channels of a
 * place; and of the box's places in the other image. */
void lk_sweep_list_places(const lk_sweep *sweep, const lk_box *box, int64_t *offsets);
void lk_sweep_list_taps(const lk_sweep *sweep, int64_t channels, int64_t *offsets);
void lk_sweep_list_targets(const lk_sweep *sweep, const lk_box *box, const lk_tensor *image,
                           int64_t *offsets);

/* The stretches of both images that a box lies in, unless it uses little of one. */
lk_lookahead lk_sweep_look_ahead(const lk_sweep *sweep, int64_t index, const lk_tensor *source,
                                 const lk_tensor *image);

/* Where a tap lies in the weight. */
int64_t lk_sweep_weight_offset(const lk_sweep *sweep, int64_t tap, const lk_tensor *weight);

#endif

#include "core/cpu/conv_geometry.h"

#include "core/cpu/cpu.h"

#include <string.h>

/* Enough positions to pay for streaming the weights, and few enough that the patch stays in L2. */
enum { BOX_POSITIONS = 256, FEWEST_POSITIONS = 48, PATCH_BYTES = 256 << 10 };

/* Each chunk costs a copy of the gradient, which enough positions must pay for. */
enum { CHUNK_POSITIONS = 768, MOST_CHUNKS = 64, COPIES_BYTES = 4 << 20 };

static int64_t phases_along(const lk_kernel *kernel, int i)
{
    bool backward = kernel->op == LK_OP_CONV_INPUT_GRADIENT;
    return backward
               ? lk_imin(kernel->attributes.window.stride[i], kernel->operands[0].shape.dims[1 + i])
               : 1;
}

int64_t lk_conv_geometry_count(const lk_kernel *kernel)
{
    return phases_along(kernel, 0) * phases_along(kernel, 1) * phases_along(kernel, 2);
}

/* Position phase + p * stride of x met those taps k for which phase + before - k * dilation is a
 * multiple of the stride. They are evenly spaced, and the last one reads the earliest position of
 * dy.
 */
static lk_conv_geometry_axis backward_axis(const lk_window *w, int i, int64_t length, int64_t phase)
{
    lk_conv_geometry_axis axis = {.positions = lk_ceil_div(length - phase, w->stride[i]),
                                  .stride = 1,
                                  .phase = phase,
                                  .spacing = w->stride[i]};
    for (int64_t k = w->kernel[i] - 1; k >= 0; k--) {
        int64_t distance = phase + w->before[i] - k * w->dilation[i];
        if (distance % w->stride[i] != 0)
            continue;
        if (axis.taps == 0) {
            axis.first_tap = k;
            axis.origin = distance / w->stride[i];
        } else if (axis.taps == 1) {
            axis.tap_step = k - axis.first_tap;
            axis.dilation = distance / w->stride[i] - axis.origin;
        }
        axis.taps++;
    }
    return axis;
}

static int64_t span(const lk_conv_geometry_axis *axis, int64_t positions)
{
    return (positions - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

static void measure_patch(lk_conv_geometry *geometry, int64_t channels)
{
    geometry->patch_size = channels;
    for (int i = LK_CONV_RANK - 1; i >= 0; i--) {
        geometry->patch_strides[i] = geometry->patch_size;
        geometry->patch_size *= span(&geometry->axes[i], geometry->axes[i].box);
    }
}

/* Grows the box from the last axis outwards, so that its positions are consecutive in the grid. */
static void choose_box(lk_conv_geometry *geometry, const lk_tensor *source, int64_t positions)
{
    int64_t size = lk_dtypes[lk_dtypes[source->dtype].compute_type].size;
    int64_t channels = source->shape.dims[LK_CONV_RANK];
    geometry->boxes = geometry->box_positions = geometry->taps = 1;
    for (int i = 0; i < LK_CONV_RANK; i++)
        geometry->axes[i].box = 1;
    for (int i = LK_CONV_RANK - 1; i >= 0; i--) {
        lk_conv_geometry_axis *axis = &geometry->axes[i];
        int64_t pieces = axis->positions;
        if (geometry->boxes == 1)
            pieces = lk_ceil_div(axis->positions, lk_imax(1, positions / geometry->box_positions));
        for (;; pieces *= 2) {
            axis->box = lk_ceil_div(axis->positions, pieces);
            measure_patch(geometry, channels);
            if (geometry->patch_size * size <= PATCH_BYTES || axis->box == 1 ||
                axis->box * geometry->box_positions < BOX_POSITIONS / 4)
                break;
        }
        geometry->boxes *= lk_ceil_div(axis->positions, axis->box);
        geometry->box_positions *= axis->box;
        geometry->taps *= axis->taps;
    }
}

lk_conv_geometry lk_conv_geometry_of(const lk_kernel *kernel, int64_t index, int threads)
{
    const lk_window *w = &kernel->attributes.window;
    const int64_t *grid =
        kernel->operands[kernel->op == LK_OP_CONV_WEIGHT_GRADIENT ? 2 : 0].shape.dims;
    lk_conv_geometry geometry = {
        .axes[0] = {.positions = grid[0], .taps = 1, .stride = 1, .spacing = 1}};
    for (int i = 0; i < LK_WINDOW_RANK; i++) {
        if (kernel->op == LK_OP_CONV_INPUT_GRADIENT)
            geometry.axes[1 + i] =
                backward_axis(w, i, grid[1 + i], index % phases_along(kernel, i));
        else
            geometry.axes[1 + i] = (lk_conv_geometry_axis){.positions = grid[1 + i],
                                                           .taps = w->kernel[i],
                                                           .origin = -w->before[i],
                                                           .stride = w->stride[i],
                                                           .dilation = w->dilation[i],
                                                           .spacing = 1,
                                                           .tap_step = 1};
        index /= phases_along(kernel, i);
    }
    int64_t positions = 1;
    for (int i = 0; i < LK_CONV_RANK; i++)
        positions *= geometry.axes[i].positions;
    positions = kernel->op == LK_OP_CONV_WEIGHT_GRADIENT
                    ? BOX_POSITIONS
                    : lk_imin(BOX_POSITIONS, lk_imax(FEWEST_POSITIONS, positions / threads));
    choose_box(&geometry, &kernel->operands[1], positions);
    return geometry;
}

int64_t lk_conv_geometry_count_chunks(const lk_conv_geometry *geometry, int64_t gradient_bytes)
{
    int64_t most = lk_imin(geometry->boxes * geometry->box_positions / CHUNK_POSITIONS,
                           lk_imin(MOST_CHUNKS, COPIES_BYTES / gradient_bytes));
    return lk_ceil_div(geometry->boxes, lk_ceil_div(geometry->boxes, lk_imax(most, 1)));
}

lk_conv_region lk_conv_geometry_box(const lk_conv_geometry *geometry, int64_t index)
{
    lk_conv_region box = {.positions = 1};
    for (int i = LK_CONV_RANK - 1; i >= 0; i--) {
        const lk_conv_geometry_axis *axis = &geometry->axes[i];
        int64_t boxes = lk_ceil_div(axis->positions, axis->box);
        box.start[i] = index % boxes * axis->box;
        box.extents[i] = lk_imin(axis->box, axis->positions - box.start[i]);
        box.positions *= box.extents[i];
        index /= boxes;
    }
    return box;
}

static void fill_axis(const lk_conv_geometry *geometry, const lk_conv_region *box,
                      const lk_tensor *source, const lk_simd *simd, int i, const char *from,
                      char *to)
{
    const lk_conv_geometry_axis *axis = &geometry->axes[i];
    int64_t size = lk_dtypes[source->dtype].size, from_step = source->strides[i] * size;
    int64_t to_step = geometry->patch_strides[i] * (simd ? simd->size : size);
    int64_t first = axis->origin + box->start[i] * axis->stride,
            length = span(axis, box->extents[i]);
    int64_t begin = lk_imin(lk_imax(-first, 0), length);
    int64_t end = lk_imax(lk_imin(source->shape.dims[i] - first, length), begin);
    memset(to, 0, begin * to_step);
    if (i < LK_CONV_RANK - 1)
        for (int64_t at = begin; at < end; at++)
            fill_axis(geometry, box, source, simd, i + 1, from + (first + at) * from_step,
                      to + at * to_step);
    else if (end > begin && simd && simd->size != size)
        simd->load(to + begin * to_step, from + (first + begin) * from_step, source->dtype, 1,
                   (end - begin) * geometry->patch_strides[i]);
    else if (end > begin)
        memcpy(to + begin * to_step, from + (first + begin) * from_step, (end - begin) * to_step);
    memset(to + end * to_step, 0, (length - end) * to_step);
}

void lk_conv_geometry_fill_patch(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                 const lk_tensor *source, const lk_simd *simd, char *patch)
{
    if (geometry->taps > 0)
        fill_axis(geometry, box, source, simd, 0, source->data, patch);
}

static void list_grid(int64_t origin, const int64_t *extents, const int64_t *steps,
                      int64_t *offsets)
{
    for (int64_t a = 0; a < extents[0]; a++)
        for (int64_t b = 0; b < extents[1]; b++)
            for (int64_t c = 0; c < extents[2]; c++) {
                int64_t offset = origin + a * steps[0] + b * steps[1] + c * steps[2];
                for (int64_t d = 0, count = extents[3], step = steps[3]; d < count; d++)
                    *offsets++ = offset + d * step;
            }
}

void lk_conv_geometry_list_positions(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                     int64_t *offsets)
{
    int64_t steps[LK_CONV_RANK];
    for (int i = 0; i < LK_CONV_RANK; i++)
        steps[i] = geometry->axes[i].stride * geometry->patch_strides[i];
    list_grid(0, box->extents, steps, offsets);
}

void lk_conv_geometry_list_taps(const lk_conv_geometry *geometry, int64_t channels,
                                int64_t *offsets)
{
    int64_t extents[] = {0, 0, 0, channels}, steps[] = {0, 0, 0, 1};
    for (int i = 0; i < LK_WINDOW_RANK; i++) {
        extents[i] = geometry->axes[1 + i].taps;
        steps[i] = geometry->axes[1 + i].dilation * geometry->patch_strides[1 + i];
    }
    list_grid(0, extents, steps, offsets);
}

void lk_conv_geometry_list_targets(const lk_conv_geometry *geometry, const lk_conv_region *box,
                                   const lk_tensor *image, int64_t *offsets)
{
    int64_t origin = 0, steps[LK_CONV_RANK];
    for (int i = 0; i < LK_CONV_RANK; i++) {
        steps[i] = geometry->axes[i].spacing * image->strides[i];
        origin += geometry->axes[i].phase * image->strides[i] + box->start[i] * steps[i];
    }
    list_grid(origin, box->extents, steps, offsets);
}

static lk_upcoming stretch_of(const lk_tensor *x, int64_t first, int64_t last, int64_t used)
{
    int64_t length = last - first + x->shape.dims[LK_CONV_RANK];
    return lk_upcoming_run(lk_element_at(x, first),
                           length <= 2 * used ? length * lk_dtypes[x->dtype].size : 0);
}

lk_lookahead lk_conv_geometry_look_ahead(const lk_conv_geometry *geometry, int64_t index,
                                         const lk_tensor *source, const lk_tensor *image)
{
    if (index >= geometry->boxes || geometry->taps == 0)
        return (lk_lookahead){0};
    lk_conv_region box = lk_conv_geometry_box(geometry, index);
    int64_t in_source[2] = {0}, in_image[2] = {0};
    for (int i = 0; i < LK_CONV_RANK; i++)
        for (int end = 0; end < 2; end++) {
            const lk_conv_geometry_axis *axis = &geometry->axes[i];
            int64_t position = box.start[i] + end * (box.extents[i] - 1);
            int64_t at = axis->origin + position * axis->stride + end * (span(axis, 1) - 1);
            in_source[end] +=
                lk_imax(0, lk_imin(at, source->shape.dims[i] - 1)) * source->strides[i];
            in_image[end] += (axis->phase + position * axis->spacing) * image->strides[i];
        }
    return (lk_lookahead){
        .parts = {stretch_of(source, in_source[0], in_source[1], geometry->patch_size),
                  stretch_of(image, in_image[0], in_image[1],
                             box.positions * image->shape.dims[LK_CONV_RANK])}};
}

int64_t lk_conv_geometry_weight_offset(const lk_conv_geometry *geometry, int64_t tap,
                                       const lk_tensor *weight)
{
    int64_t offset = 0;
    for (int i = LK_CONV_RANK - 1; i > 0; i--) {
        const lk_conv_geometry_axis *axis = &geometry->axes[i];
        offset += (axis->first_tap + tap % axis->taps * axis->tap_step) * weight->strides[i];
        tap /= axis->taps;
    }
    return offset;
}

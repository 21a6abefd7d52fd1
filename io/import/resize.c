/* Bilinear, over all the pixels that shrink into one, as Pillow does it. The image is resized as it
 * is stored, and turned upright as the result is written. */
#include "io/import/resize.h"

#include <math.h>
#include <string.h>

typedef struct tap {
    int32_t to;
    float weight;
} tap;

/* What each position along an axis gives to those of the resized axis. */
typedef struct filter {
    tap *taps;
    int64_t *starts; /* [length + 1]: each position's first tap */
} filter;

struct lk_resizer {
    lk_raster from;
    lk_image to;
    int64_t height, width; /* of the result, before it is turned */
    filter down, across;
    float *row, *resized_row; /* [from.width, channels] and [width, channels] */
    float *sums;              /* [height, width, channels], or NULL if the size stays */
    uint8_t first_pixel[8];
    bool has_first_pixel, varies, shows_on_white;
};

/* Each result is a mean under a triangle, which widens as the axis shrinks. */
static bool make_filter(lk_region *region, int64_t length, int64_t new_length, filter *f)
{
    double scale = (double)length / (double)new_length, reach = fmax(scale, 1);
    double *totals = lk_region_alloc(region, new_length, sizeof *totals);
    f->taps =
        lk_region_alloc(region, length * (2 * lk_ceil_div(new_length, length) + 2), sizeof(tap));
    f->starts = lk_region_alloc(region, length + 1, sizeof *f->starts);
    if (!totals || !f->taps || !f->starts)
        return false;
    int64_t count = 0;
    for (int64_t from = 0; from < length; f->starts[++from] = count) {
        double center = (double)from + 0.5;
        for (int64_t to = lk_imax((int64_t)((center - reach) / scale), 0);
             to < new_length && ((double)to + 0.5) * scale < center + reach; to++) {
            float weight = (float)(reach - fabs(((double)to + 0.5) * scale - center));
            if (weight > 0) {
                f->taps[count++] = (tap){(int32_t)to, weight};
                totals[to] += weight;
            }
        }
    }
    LK_EACH (t, f->taps, count)
        t->weight = (float)(t->weight / totals[t->to]);
    return true;
}

lk_resizer *lk_resizer_create(lk_region *region, const lk_raster *from, const lk_image *to)
{
    bool swaps = lk_raster_is_transposed(from);
    lk_resizer r = {*from, *to, swaps ? to->width : to->height,
                    .width = swaps ? to->height : to->width};
    if (!(r.row = lk_region_alloc(region, from->width * to->channels, sizeof(float))))
        return NULL;
    if (r.height != from->height || r.width != from->width) {
        r.resized_row = lk_region_alloc(region, r.width * to->channels, sizeof(float));
        r.sums = lk_region_alloc(region, r.height * r.width * to->channels, sizeof(float));
        if (!r.resized_row || !r.sums || !make_filter(region, from->height, r.height, &r.down) ||
            !make_filter(region, from->width, r.width, &r.across))
            return NULL;
    }
    return lk_region_copy(region, &r, 1, sizeof r);
}

/* From 0 to 1. */
static float read_sample(const uint8_t *samples, int depth, int64_t index)
{
    return depth == 8 ? (float)samples[index] / UINT8_MAX
                      : (float)(samples[2 * index] << 8 | samples[2 * index + 1]) / UINT16_MAX;
}

static void blend(lk_resizer *r, const uint8_t *pixel, int64_t size, float color[3])
{
    float alpha = read_sample(pixel, r->from.depth, r->from.colors);
    float background = r->to.background == LK_ON_BLACK ? 0 : 1;
    for (int64_t c = 0; c < r->from.colors; c++) {
        r->shows_on_white |= alpha > 0 && color[c] < 1;
        color[c] = alpha * color[c] + (1 - alpha) * background;
    }
    if (!r->has_first_pixel)
        memcpy(r->first_pixel, pixel, size);
    r->has_first_pixel = true;
    r->varies = r->varies || memcmp(r->first_pixel, pixel, size) != 0;
}

static void convert_row(lk_resizer *r, int64_t first, int64_t step, const uint8_t *row)
{
    int64_t colors = r->from.colors, channels = r->to.channels;
    int64_t size = (colors + r->from.has_alpha) * r->from.depth / 8;
    for (int64_t x = first; x < r->from.width; x += step) {
        float color[3] = {0};
        for (int64_t c = 0; c < colors; c++)
            color[c] = read_sample(row + x * size, r->from.depth, c);
        if (r->from.has_alpha && r->to.background != LK_ON_NONE)
            blend(r, row + x * size, size, color);
        if (channels < colors) /* ITU-R 601 */
            color[0] = 0.299F * color[0] + 0.587F * color[1] + 0.114F * color[2];
        for (int64_t c = 0; c < channels; c++)
            r->row[x * channels + c] = color[colors == 1 ? 0 : c];
    }
}

static void write_row(const lk_resizer *r, int64_t y, int64_t first, int64_t step, const float *row)
{
    static const bool mirrors_x[] = {[2] = true, [3] = true, [7] = true, [8] = true};
    static const bool mirrors_y[] = {[3] = true, [4] = true, [6] = true, [7] = true, [8] = false};
    int64_t channels = r->to.channels,
            down = mirrors_y[r->from.orientation] ? r->height - 1 - y : y;
    for (int64_t x = first; x < r->width; x += step) {
        int64_t across = mirrors_x[r->from.orientation] ? r->width - 1 - x : x;
        int64_t pixel = lk_raster_is_transposed(&r->from) ? across * r->height + down
                                                          : down * r->width + across;
        for (int64_t c = 0; c < channels; c++) {
            double value = row[x * channels + c] < 1 ? row[x * channels + c] : 1;
            if (r->to.depth == 8)
                ((uint8_t *)r->to.pixels)[pixel * channels + c] = (uint8_t)lrint(value * UINT8_MAX);
            else
                ((uint16_t *)r->to.pixels)[pixel * channels + c] =
                    (uint16_t)lrint(value * UINT16_MAX);
        }
    }
}

void lk_resizer_add(lk_resizer *r, int64_t y, int64_t first, int64_t step, const uint8_t *row)
{
    int64_t channels = r->to.channels, length = r->width * channels;
    convert_row(r, first, step, row);
    if (!r->sums) {
        write_row(r, y, first, step, r->row);
        return;
    }
    memset(r->resized_row, 0, length * sizeof(float));
    for (int64_t x = first; x < r->from.width; x += step)
        for (int64_t i = r->across.starts[x]; i < r->across.starts[x + 1]; i++)
            for (int64_t c = 0; c < channels; c++)
                r->resized_row[r->across.taps[i].to * channels + c] +=
                    r->across.taps[i].weight * r->row[x * channels + c];
    for (int64_t i = r->down.starts[y]; i < r->down.starts[y + 1]; i++)
        for (int64_t k = 0; k < length; k++)
            r->sums[r->down.taps[i].to * length + k] += r->down.taps[i].weight * r->resized_row[k];
}

lk_status lk_resizer_finish(const lk_resizer *r)
{
    if (r->to.background == LK_ON_DEFAULT && r->varies && !r->shows_on_white)
        return lk_fail(LK_INVALID, "it is transparent, and nothing of it shows on white; choose "
                                   "with --background black, white or none");
    for (int64_t y = 0; r->sums && y < r->height; y++)
        write_row(r, y, 0, 1, r->sums + y * r->width * r->to.channels);
    return LK_OK;
}

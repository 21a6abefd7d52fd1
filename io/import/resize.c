#include "io/import/picture.h"

#include <math.h>

/* `from` is [outer, length, inner], and `to` is [outer, new_length, inner] and zeroed. Each value
 * is a mean under a triangle, which widens as the axis shrinks. */
static void resize_axis(const float *from, int64_t outer, int64_t length, int64_t inner,
                        int64_t new_length, float *to)
{
    double scale = (double)length / (double)new_length, reach = fmax(scale, 1);
    for (int64_t i = 0; i < new_length; i++) {
        double centre = ((double)i + 0.5) * scale - 0.5, total = 0;
        int64_t first = lk_most((int64_t)ceil(centre - reach), 0);
        int64_t end = lk_least((int64_t)floor(centre + reach) + 1, length);
        for (int64_t k = first; k < end; k++)
            total += reach - fabs((double)k - centre);
        for (int64_t k = first; k < end; k++) {
            float weight = (float)((reach - fabs((double)k - centre)) / total);
            for (int64_t o = 0; o < outer; o++)
                for (int64_t n = 0; n < inner; n++)
                    to[(o * new_length + i) * inner + n] +=
                        weight * from[(o * length + k) * inner + n];
        }
    }
}

lk_status lk_picture_convert(lk_region *region, const lk_picture *from, const lk_picture *to)
{
    static const float brightness[] = {0.299F, 0.587F, 0.114F}; /* ITU-R 601 */
    int64_t channels = to->channels, count = from->height * from->width;
    float *whole = lk_region_alloc(region, count * channels, sizeof(float));
    float *lower = lk_region_alloc(region, to->height * from->width * channels, sizeof(float));
    float *resized = lk_region_alloc(region, to->height * to->width * channels, sizeof(float));
    if (!whole || !lower || !resized)
        return LK_NO_MEMORY;
    for (int64_t i = 0; i < count; i++)
        for (int c = 0; c < (channels == 1 && from->channels == 1 ? 1 : LK_COUNT(brightness));
             c++) {
            float value = from->pixels[from->channels == 1 ? i : 3 * i + c];
            whole[channels == 1 ? i : 3 * i + c] +=
                channels < from->channels ? brightness[c] * value : value;
        }
    resize_axis(whole, 1, from->height, from->width * channels, to->height, lower);
    resize_axis(lower, to->height, from->width, channels, to->width, resized);
    for (int64_t i = 0; i < to->height * to->width * channels; i++)
        to->pixels[i] = (uint8_t)lrintf(resized[i]);
    return LK_OK;
}

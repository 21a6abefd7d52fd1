/* Turns the rows of a decoder into an image of another size, as they come. Memory therefore follows
 * the result, and not the file. */
#ifndef LK_IO_IMPORT_RESIZE_H
#define LK_IO_IMPORT_RESIZE_H

#include "io/import/image.h"

/* An image as its file stores it. 16-bit samples are big-endian. */
typedef struct lk_raster {
    int64_t height, width, colors; /* 1 or 3 */
    int depth;
    bool has_alpha;  /* after the colours */
    int orientation; /* EXIF's, from 1 to 8 */
} lk_raster;

static inline bool lk_raster_is_transposed(const lk_raster *raster)
{
    return raster->orientation > 4;
}

typedef struct lk_resizer lk_resizer;

/* NULL if memory runs out. */
lk_resizer *lk_resizer_create(lk_region *region, const lk_raster *from, const lk_image *to);

/* Adds every `step`th pixel of row `y`, from `first` on. Each pixel must be added once. */
void lk_resizer_add(lk_resizer *resizer, int64_t y, int64_t first, int64_t step,
                    const uint8_t *row);

lk_status lk_resizer_finish(const lk_resizer *resizer);

#endif

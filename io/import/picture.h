/* PNG and JPEG files as bytes, channels last. libpng and libjpeg are optional. */
#ifndef LK_IO_IMPORT_PICTURE_H
#define LK_IO_IMPORT_PICTURE_H

#include "core/memory.h"

typedef struct lk_picture {
    int64_t height, width, channels; /* 1 or 3 */
    uint8_t *pixels;
} lk_picture;

/* The file's content tells its format, whatever its name says. Alpha is dropped. Without a
 * region, only the shape is read. */
lk_status lk_picture_read(lk_region *region, const char *path, lk_picture *picture);

/* io/import/resize.c. Bilinear, over all the pixels that shrink into one, as Pillow does it. */
lk_status lk_picture_convert(lk_region *region, const lk_picture *from, const lk_picture *to);

#endif

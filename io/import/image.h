/* PNG and JPEG files as a viewer shows them, channels last. libpng and libjpeg are optional. */
#ifndef LK_IO_IMPORT_IMAGE_H
#define LK_IO_IMPORT_IMAGE_H

#include "core/base/memory.h"

#include <stdbool.h>

enum { LK_MAX_PIXELS = 120000000 };

/* What shows through transparent pixels. The default is white, unless that hides the image. */
typedef enum lk_background { LK_ON_DEFAULT, LK_ON_WHITE, LK_ON_BLACK, LK_ON_NONE } lk_background;

typedef struct lk_image {
    int64_t height, width, channels; /* 1 or 3 */
    int depth;                       /* 8 or 16 bits */
    lk_background background;
    void *pixels;
} lk_image;

/* Whether the file begins as PNG or JPEG does, whatever its name says. */
bool lk_image_is_supported(const char *path);

/* Its size when it is upright, its channels and its depth. */
lk_status lk_image_read_shape(const char *path, lk_image *shape);

/* Converts the file to the size, channels and depth of `to`. */
lk_status lk_image_read(const char *path, const lk_image *to);

#endif

/* Both libraries report a failure by a jump, so all that they need lives outside the function that
 * it lands in. */
#include "io/import/picture.h"

#include <errno.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#ifdef LK_HAS_LIBPNG
#include <png.h>

static void png_failed(png_structp png, png_const_charp reason)
{
    lk_set_message("%s", reason);
    png_longjmp(png, 1);
}

static void png_warned(png_structp png, png_const_charp reason)
{
    (void)png, (void)reason;
}

static lk_status decode_png(png_structp png, png_infop info, lk_region *region, lk_picture *p)
{
    if (setjmp(png_jmpbuf(png)))
        return LK_INVALID;
    png_read_info(png, info);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    *p = (lk_picture){png_get_image_height(png, info), png_get_image_width(png, info),
                      png_get_channels(png, info), NULL};
    if (region && !(p->pixels = lk_region_alloc(region, p->height, p->width * p->channels)))
        return LK_NO_MEMORY;
    for (int64_t row = 0; region && row < passes * p->height; row++)
        png_read_row(png, p->pixels + row % p->height * p->width * p->channels, NULL);
    return LK_OK;
}

static lk_status read_png(FILE *file, lk_region *region, lk_picture *picture)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, png_failed, png_warned);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    lk_status status =
        info ? decode_png(png, info, region, picture) : lk_fail(LK_NO_MEMORY, "out of memory");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
#else
#define read_png(file, region, picture) \
    ((void)(region), (void)(picture), lk_fail(LK_INVALID, "this build lacks libpng"))
#endif

#ifdef LK_HAS_LIBJPEG
#include <jpeglib.h>

#include <jerror.h>

static void jpeg_failed(j_common_ptr jpeg)
{
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    lk_set_message("%s", reason);
    longjmp(*(jmp_buf *)jpeg->client_data, 1);
}

/* libjpeg would only warn, and make up the rest of the picture. */
static void jpeg_warned(j_common_ptr jpeg, int level)
{
    if (level < 0 &&
        (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        jpeg_failed(jpeg);
}

/* Adobe's four inks are stored inverted. */
static void inks_to_light(lk_picture *p)
{
    for (int64_t i = 0; i < p->height * p->width; i++)
        for (int64_t channel = 0, black = p->pixels[4 * i + 3]; channel < 3; channel++)
            p->pixels[3 * i + channel] =
                (uint8_t)((p->pixels[4 * i + channel] * black + 127) / 255);
}

static lk_status decode_jpeg(j_decompress_ptr jpeg, FILE *file, lk_region *region, lk_picture *p)
{
    if (setjmp(*(jmp_buf *)jpeg->client_data))
        return LK_INVALID;
    jpeg_create_decompress(jpeg);
    jpeg_stdio_src(jpeg, file);
    jpeg_read_header(jpeg, TRUE);
    *p =
        (lk_picture){jpeg->image_height, jpeg->image_width, jpeg->num_components > 1 ? 3 : 1, NULL};
    if (!region)
        return LK_OK;
    jpeg_start_decompress(jpeg);
    int64_t row_bytes = p->width * jpeg->output_components;
    if (!(p->pixels = lk_region_alloc(region, p->height,
                                      p->width * lk_most(jpeg->output_components, p->channels))))
        return LK_NO_MEMORY;
    for (int64_t row = 0; row < p->height; row++)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){p->pixels + row * row_bytes}, 1);
    if (jpeg->output_components == 4)
        inks_to_light(p);
    return LK_OK;
}

static lk_status read_jpeg(FILE *file, lk_region *region, lk_picture *picture)
{
    jmp_buf landing;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &landing};
    errors.error_exit = jpeg_failed;
    errors.emit_message = jpeg_warned;
    lk_status status = decode_jpeg(&jpeg, file, region, picture);
    jpeg_destroy_decompress(&jpeg);
    return status;
}
#else
#define read_jpeg(file, region, picture) lk_fail(LK_INVALID, "this build lacks libjpeg")
#endif

lk_status lk_picture_read(lk_region *region, const char *path, lk_picture *picture)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return lk_fail(LK_INVALID, "cannot open %s: %s", path, strerror(errno));
    int first = ungetc(fgetc(file), file);
    lk_status status = first == 0x89   ? read_png(file, region, picture)
                       : first == 0xff ? read_jpeg(file, region, picture)
                                       : lk_fail(LK_INVALID, "it is neither PNG nor JPEG");
    fclose(file);
    return status == LK_OK ? LK_OK
                           : lk_fail(status, "cannot read %s: %s", path, lk_error_message());
}

/* Both libraries report a failure by a jump, so all that they need lives outside the function that
 * it lands in. */
#include "io/fs/file.h"
#include "io/import/resize.h"

#include <errno.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

typedef struct decoding {
    lk_region region;
    FILE *file;
    lk_raster raster;
    const lk_image *to; /* NULL if only the header is wanted */
    lk_resizer *resizer;
    uint8_t *row;
} decoding;

#if defined(LK_HAS_LIBPNG) || defined(LK_HAS_LIBJPEG)
static const char exif_prefix[] = "Exif\0";

static int64_t read_unsigned(const uint8_t *bytes, int size, bool is_big_endian)
{
    int64_t value = 0;
    for (int i = 0; i < size; i++)
        value = value << 8 | bytes[is_big_endian ? i : size - 1 - i];
    return value;
}

/* EXIF is a TIFF header and a directory of 12-byte entries. Like a viewer, this takes anything that
 * is damaged for upright. */
static int find_orientation(const uint8_t *exif, int64_t size)
{
    enum { ORIENTATION = 0x112, LONG = 4, ENTRY = 12 };
    if (size >= (int64_t)sizeof exif_prefix && memcmp(exif, exif_prefix, sizeof exif_prefix) == 0) {
        exif += sizeof exif_prefix;
        size -= (int64_t)sizeof exif_prefix;
    }
    bool big = size > 0 && *exif == 'M';
    int64_t start = size >= 8 ? read_unsigned(exif + 4, 4, big) + 2 : INT32_MAX;
    int64_t count = start <= size ? read_unsigned(exif + start - 2, 2, big) : 0;
    for (int64_t at = start; count-- > 0 && at + ENTRY <= size; at += ENTRY)
        if (read_unsigned(exif + at, 2, big) == ORIENTATION) {
            int bytes = read_unsigned(exif + at + 2, 2, big) == LONG ? 4 : 2;
            int64_t value = read_unsigned(exif + at + 8, bytes, big);
            return value >= 1 && value <= 8 ? (int)value : 1;
        }
    return 1;
}

static lk_status check_pixels(const lk_raster *r, int64_t limit, const char *kind)
{
    if (r->height * r->width <= limit)
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "it is too large at %" PRId64 "x%" PRId64 ": the limit for %s is %" PRId64
                   " million pixels",
                   r->height, r->width, kind, limit / 1000000);
}

static lk_status prepare_rows(decoding *d)
{
    enum { LARGEST_PIXEL = 8 };
    d->row = lk_region_alloc(&d->region, d->raster.width, LARGEST_PIXEL);
    d->resizer = lk_resizer_create(&d->region, &d->raster, d->to);
    return d->row && d->resizer ? LK_OK : LK_NO_MEMORY;
}
#endif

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

/* The chunk may follow the pixels, where libpng finds it only after decoding them. */
static int find_png_orientation(FILE *file)
{
    enum { SIGNATURE = 8, CHECKSUM = 4 };
    uint8_t head[8], exif[1 << 16];
    for (int64_t skip = SIGNATURE;
         fseeko(file, skip, SEEK_CUR) == 0 && fread(head, sizeof head, 1, file) == 1;) {
        int64_t size = read_unsigned(head, 4, true);
        if (memcmp(head + 4, "eXIf", 4) == 0)
            return find_orientation(exif,
                                    (int64_t)fread(exif, 1, lk_imin(size, sizeof exif), file));
        skip = size + CHECKSUM;
    }
    return 1;
}

/* Each pass of an interlaced file has some of the pixels of some of the rows. */
static void decode_png_pass(png_structp png, decoding *d, int pass, bool is_interlaced)
{
    for (int64_t y = 0; y < d->raster.height; y++) {
        png_read_row(png, d->row, NULL);
        if (!is_interlaced)
            lk_resizer_add(d->resizer, y, 0, 1, d->row);
        else if (PNG_ROW_IN_INTERLACE_PASS(y, pass))
            lk_resizer_add(d->resizer, y, PNG_PASS_START_COL(pass), PNG_PASS_COL_OFFSET(pass),
                           d->row);
    }
}

static lk_status decode_png(png_structp png, png_infop info, decoding *d)
{
    if (setjmp(png_jmpbuf(png)))
        return LK_INVALID;
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* text can be huge */
    png_read_info(png, info);
    png_set_expand(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    d->raster = (lk_raster){png_get_image_height(png, info),
                            png_get_image_width(png, info),
                            png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR ? 3 : 1,
                            png_get_bit_depth(png, info),
                            png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA,
                            d->raster.orientation};
    LK_TRY(check_pixels(&d->raster, LK_MAX_PIXELS, "an image"));
    if (!d->to)
        return LK_OK;
    LK_TRY(prepare_rows(d));
    for (int pass = 0; pass < passes; pass++)
        decode_png_pass(png, d, pass, passes > 1);
    return LK_OK;
}

static lk_status read_png(decoding *d)
{
    d->raster.orientation = find_png_orientation(d->file);
    if (fseek(d->file, 0, SEEK_SET) != 0)
        return lk_fail(LK_INVALID, "%s", strerror(errno));
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, png_failed, png_warned);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, d->file);
    lk_status status = info ? decode_png(png, info, d) : lk_fail(LK_NO_MEMORY, "out of memory");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
#else
#define read_png(d) lk_fail(LK_INVALID, "this build lacks libpng")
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

/* libjpeg would only warn, and make up the rest of the image. */
static void jpeg_warned(j_common_ptr jpeg, int level)
{
    if (level < 0 &&
        (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        jpeg_failed(jpeg);
}

/* Adobe's four inks are stored inverted. */
static void inks_to_light(uint8_t *row, int64_t width)
{
    for (int64_t x = 0; x < width; x++)
        for (int64_t channel = 0, black = row[4 * x + 3]; channel < 3; channel++)
            row[3 * x + channel] = (uint8_t)((row[4 * x + channel] * black + 127) / 255);
}

static int find_jpeg_orientation(j_decompress_ptr jpeg)
{
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length >= sizeof exif_prefix &&
            memcmp(marker->data, exif_prefix, sizeof exif_prefix) == 0)
            return find_orientation(marker->data, marker->data_length);
    return 1;
}

static lk_status decode_jpeg(j_decompress_ptr jpeg, decoding *d)
{
    enum {
        MAX_PROGRESSIVE_PIXELS = 50000000
    }; /* libjpeg holds all of such a file's coefficients */
    if (setjmp(*(jmp_buf *)jpeg->client_data))
        return LK_INVALID;
    jpeg_create_decompress(jpeg);
    jpeg_stdio_src(jpeg, d->file);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    d->raster = (lk_raster){jpeg->image_height, jpeg->image_width, jpeg->num_components > 1 ? 3 : 1,
                            8, .orientation = find_jpeg_orientation(jpeg)};
    if (jpeg->num_components == 2 || jpeg->num_components > 4)
        return lk_fail(LK_INVALID, "it has %d channels", jpeg->num_components);
    LK_TRY(jpeg_has_multiple_scans(jpeg)
               ? check_pixels(&d->raster, MAX_PROGRESSIVE_PIXELS, "a progressive JPEG")
               : check_pixels(&d->raster, LK_MAX_PIXELS, "an image"));
    if (!d->to)
        return LK_OK;
    LK_TRY(prepare_rows(d));
    jpeg_start_decompress(jpeg);
    for (int64_t y = 0; y < d->raster.height; y++) {
        jpeg_read_scanlines(jpeg, &d->row, 1);
        if (jpeg->output_components == 4)
            inks_to_light(d->row, d->raster.width);
        lk_resizer_add(d->resizer, y, 0, 1, d->row);
    }
    return LK_OK;
}

static lk_status read_jpeg(decoding *d)
{
    jmp_buf landing;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &landing};
    errors.error_exit = jpeg_failed;
    errors.emit_message = jpeg_warned;
    lk_status status = decode_jpeg(&jpeg, d);
    jpeg_destroy_decompress(&jpeg);
    return status;
}
#else
#define read_jpeg(d) lk_fail(LK_INVALID, "this build lacks libjpeg")
#endif

bool lk_image_is_supported(const char *path)
{
    char start[5];
    return lk_read_start(path, start, sizeof start) == 4 &&
           (memcmp(start, "\x89PNG", 4) == 0 || memcmp(start, "\xff\xd8\xff", 3) == 0);
}

static lk_status decode(const char *path, decoding *d)
{
    if (!(d->file = fopen(path, "rbe")))
        return lk_file_error(LK_INVALID, "open", path);
    int first = ungetc(fgetc(d->file), d->file);
    lk_status status = first == 0x89   ? read_png(d)
                       : first == 0xff ? read_jpeg(d)
                                       : lk_fail(LK_INVALID, "it is neither PNG nor JPEG");
    if (status == LK_OK && d->to)
        status = lk_resizer_finish(d->resizer);
    fclose(d->file);
    lk_region_free(&d->region);
    return status == LK_OK ? LK_OK
                           : lk_fail(status, "cannot read %s: %s", path, lk_error_message());
}

lk_status lk_image_read_shape(const char *path, lk_image *shape)
{
    decoding d = {0};
    LK_TRY(decode(path, &d));
    const lk_raster *r = &d.raster;
    bool swaps = lk_raster_is_transposed(r);
    *shape = (lk_image){swaps ? r->width : r->height, swaps ? r->height : r->width, r->colors,
                        .depth = r->depth};
    return LK_OK;
}

lk_status lk_image_read(const char *path, const lk_image *to)
{
    return decode(path, &(decoding){.to = to});
}

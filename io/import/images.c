/* Images become the datasets `images` and `files`, and directories of them, one for each class,
 * `labels` as well. */
#include "io/dataset/element.h"
#include "io/dataset/imported.h"
#include "io/import/image.h"
#include "io/import/importer.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct image_set {
    lk_importer *im;
    lk_names files, owners; /* each image, and its class */
    lk_names classes;       /* once for each source that has them */
    lk_names imageless;     /* class directories with nothing but other files */
    lk_names loose;         /* images in no class's directory */
    lk_names others;        /* files that are no images */
    lk_image shape;
} image_set;

static const char *const supported_suffixes[] = {"png", "jpg", "jpeg", NULL};
static const char *const unsupported_suffixes[] = {
    "arw", "avif", "bmp",  "cr2",  "cr3", "czi", "dcm", "dib", "dng", "exr",  "fit",  "fits", "fts",
    "gif", "hdr",  "heic", "heif", "j2k", "jp2", "jxl", "lsm", "nd2", "nef",  "pbm",  "pcx",  "pfm",
    "pgm", "pnm",  "ppm",  "psd",  "raw", "svg", "svs", "tga", "tif", "tiff", "webp", NULL};

static bool has_suffix(const char *name, const char *const *suffixes)
{
    const char *dot = strrchr(name, '.');
    while (dot && *suffixes && strcasecmp(dot + 1, *suffixes) != 0)
        suffixes++;
    return dot && *suffixes;
}

/* A pattern may match the whole path, or what follows any of its slashes. */
static bool is_excluded(const lk_import_options *o, const char *path)
{
    for (const char *tail = path; tail; tail = strchr(tail, '/') ? strchr(tail, '/') + 1 : NULL)
        LK_EACH (pattern, o->excludes.items, o->excludes.count)
            if (fnmatch(*pattern, tail, FNM_PATHNAME) == 0)
                return true;
    return false;
}

static lk_status add_file(image_set *a, const char *path, const char *class)
{
    lk_region *region = &a->im->region;
    bool is_image = has_suffix(path, supported_suffixes) || lk_image_is_supported(path);
    if (!is_image && has_suffix(path, unsupported_suffixes))
        return lk_fail(LK_INVALID,
                       "%s is neither PNG nor JPEG; convert such files to PNG, or leave them out "
                       "with --exclude '*%s'",
                       path, strrchr(path, '.'));
    if (!is_image || !class)
        return lk_names_add(region, is_image ? &a->loose : &a->others, path);
    LK_TRY(lk_names_add(region, &a->files, path));
    return lk_names_add(region, &a->owners, class);
}

static lk_status gather(image_set *a, const char *directory, const char *class);

/* A directory that is quite empty keeps a class's number in a test set that lacks it. */
static lk_status add_class(image_set *a, const char *path, const char *name)
{
    int64_t files = a->files.count, others = a->others.count;
    LK_TRY(gather(a, path, name));
    if (a->files.count == files && a->others.count > others)
        LK_TRY(lk_names_add(&a->im->region, &a->imageless, path));
    return lk_names_add(&a->im->region, &a->classes, name);
}

/* `class` is NULL at the top, where each directory begins one. */
static lk_status gather(image_set *a, const char *directory, const char *class)
{
    lk_names names = {0};
    LK_TRY(lk_list_directory(&a->im->region, directory, &names));
    LK_EACH (name, names.items, names.count) {
        lk_path path;
        struct stat entry;
        LK_TRY(lk_path_join(&path, directory, *name));
        if (**name == '.' || strcmp(*name, "__MACOSX") == 0 ||
            is_excluded(a->im->options, path.text))
            continue;
        if (stat(path.text, &entry) != 0)
            return lk_file_error(LK_INVALID, "open", path.text);
        if (S_ISREG(entry.st_mode))
            LK_TRY(add_file(a, path.text, class));
        else if (S_ISDIR(entry.st_mode))
            LK_TRY(class ? gather(a, path.text, class) : add_class(a, path.text, *name));
        else
            LK_TRY(lk_names_add(&a->im->region, &a->others, path.text));
    }
    return LK_OK;
}

static lk_status check_labeled(const image_set *a)
{
    if (a->loose.count)
        return lk_fail(LK_INVALID,
                       "%s is in no class's directory, but %s is; move one of them, or leave it "
                       "out with --exclude",
                       *a->loose.items, *a->files.items);
    if (a->imageless.count)
        return lk_fail(LK_INVALID,
                       "%s would be a class, but none of its files is PNG or JPEG; convert them, "
                       "or leave it out with --exclude",
                       *a->imageless.items);
    return LK_OK;
}

static lk_status read_background(const char *name, lk_background *background)
{
    static const char *const names[] = {
        [LK_ON_WHITE] = "white", [LK_ON_BLACK] = "black", [LK_ON_NONE] = "none"};
    for (*background = LK_ON_WHITE; *background <= LK_ON_NONE; ++*background)
        if (strcmp(name, names[*background]) == 0)
            return LK_OK;
    return lk_fail(LK_INVALID, "--background takes white, black or none, not '%s'", name);
}

static lk_status read_options(const lk_import_options *o, lk_image *shape)
{
    enum { LARGEST_SIDE = 1 << 14 };
    char *end = NULL;
    if (o->channels && o->channels != 1 && o->channels != 3)
        return lk_fail(LK_INVALID, "--channels takes 1 or 3, not %d", o->channels);
    if (o->depth && o->depth != 8 && o->depth != 16)
        return lk_fail(LK_INVALID, "--depth takes 8 or 16, not %d", o->depth);
    if (o->background)
        LK_TRY(read_background(o->background, &shape->background));
    if (!o->size)
        return LK_OK;
    shape->height = strtoll(o->size, &end, 10);
    shape->width = *end == 'x' ? strtoll(end + 1, &end, 10) : shape->height;
    if (*end || lk_imin(shape->height, shape->width) < 1 ||
        lk_imax(shape->height, shape->width) > LARGEST_SIDE ||
        shape->height * shape->width > LK_MAX_PIXELS)
        return lk_fail(LK_INVALID,
                       "--size takes HEIGHTxWIDTH, each from 1 to %d and at most %d million pixels "
                       "in all, not '%s'",
                       LARGEST_SIDE, LK_MAX_PIXELS / 1000000, o->size);
    return LK_OK;
}

/* What is not given follows from the images: their one size, and the most channels and bits. */
static lk_status find_shape(image_set *a)
{
    const lk_import_options *o = a->im->options;
    for (int64_t i = 0; i < a->files.count; i++) {
        lk_image p;
        LK_TRY(lk_image_read_shape(a->files.items[i], &p));
        if (!o->size && i > 0 && (p.height != a->shape.height || p.width != a->shape.width))
            return lk_fail(LK_INVALID,
                           "%s is %" PRId64 "x%" PRId64 ", but %s is %" PRId64 "x%" PRId64
                           "; resize them all with --size HEIGHTxWIDTH",
                           a->files.items[i], p.height, p.width, *a->files.items, a->shape.height,
                           a->shape.width);
        a->shape.height = o->size ? a->shape.height : p.height;
        a->shape.width = o->size ? a->shape.width : p.width;
        a->shape.channels = o->channels ? o->channels : lk_imax(a->shape.channels, p.channels);
        a->shape.depth = o->depth ? o->depth : (int)lk_imax(a->shape.depth, p.depth);
        LK_TRY(lk_import_progress(a->im, i, a->files.count));
    }
    return LK_OK;
}

static lk_status write_labels(image_set *a)
{
    lk_names numbered;
    lk_row_writer w;
    lk_string_map *numbers = NULL;
    lk_names_sort(&a->classes);
    LK_TRY(lk_import_number_classes(a->im, "classes", &a->classes, &numbered, &numbers));
    lk_dtype dtype = lk_dtype_of_integers(0, (double)numbered.count - 1);
    LK_TRY(lk_import_add(a->im, &a->im->region, "labels", dtype, LK_SHAPE(a->files.count), &w));
    for (int64_t i = 0; i < a->files.count; i++) {
        lk_write_integer(lk_writer_next(&w), dtype, 0,
                         lk_string_map_get(numbers, a->owners.items[i]));
        LK_TRY(lk_writer_advance(&w, 1));
    }
    return lk_row_file_set_strings(a->im->file, w.dataset, "classes", &numbered);
}

static lk_status write_images(image_set *a)
{
    lk_image *to = &a->shape;
    lk_row_writer w;
    LK_TRY(lk_import_add(a->im, &a->im->region, "images", to->depth == 8 ? LK_U8 : LK_U16,
                         LK_SHAPE(a->files.count, to->height, to->width, to->channels), &w));
    for (int64_t i = 0; i < a->files.count; i++) {
        to->pixels = lk_writer_next(&w);
        LK_TRY(lk_image_read(a->files.items[i], to));
        LK_TRY(lk_writer_advance(&w, 1));
        LK_TRY(lk_import_progress(a->im, i + 1, a->files.count));
    }
    return lk_row_file_set_integers(a->im->file, w.dataset, LK_IMAGE_DEPTH, &(int64_t){to->depth},
                                    1);
}

static lk_status write_files(image_set *a)
{
    lk_path path;
    LK_TRY(lk_names_make_utf8(&a->im->region, &a->files));
    LK_TRY(lk_import_path(a->im, "files", &path));
    return lk_row_file_add_strings(a->im->file, path.text, &a->files);
}

lk_status lk_import_images(lk_importer *im)
{
    image_set a = {.im = im};
    LK_TRY(read_options(im->options, &a.shape));
    for (int i = 0; i < im->count; i++)
        LK_TRY(gather(&a, im->paths[i], NULL));
    bool has_labels = a.files.count > 0;
    if (has_labels)
        LK_TRY(check_labeled(&a));
    else
        a.files = a.loose;
    if (!a.files.count)
        return lk_fail(LK_INVALID, "%s has no PNG or JPEG files", *im->paths);
    if (a.others.count)
        lk_import_warn(im, "leaving out %d file%s of other kinds, such as %s", a.others.count,
                       a.others.count > 1 ? "s" : "", *a.others.items);
    LK_TRY(lk_import_make_room(im, "images"));
    LK_TRY(lk_import_make_room(im, "files"));
    if (has_labels || im->options->replace) /* old labels would not fit the new images */
        LK_TRY(lk_import_make_room(im, "labels"));
    lk_import_begin_stage(im, 0.1);
    LK_TRY(find_shape(&a));
    if (a.shape.depth == 16 && !im->options->depth)
        lk_import_inform(im, "keeping 16 bits, so values run from 0 to 65535");
    if (has_labels)
        LK_TRY(write_labels(&a));
    lk_import_begin_stage(im, 0.9);
    LK_TRY(write_images(&a));
    return write_files(&a);
}

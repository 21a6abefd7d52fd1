/* Pictures become the datasets `images` and `files`, and folders of them, one for each class,
 * `labels` as well. */
#include "io/element.h"
#include "io/import/importer.h"
#include "io/import/picture.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

typedef struct album {
    lk_importer *im;
    lk_words files, owners; /* each picture, and its class */
    lk_words classes;
    lk_words loose;  /* pictures in no class's folder */
    lk_words others; /* files that are no pictures */
    lk_picture shape;
} album;

static bool is_named_as_picture(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot &&
           (!strcasecmp(dot, ".png") || !strcasecmp(dot, ".jpg") || !strcasecmp(dot, ".jpeg"));
}

static lk_status list_folder(lk_region *region, const char *path, lk_words *names)
{
    DIR *folder = opendir(path);
    if (!folder)
        return lk_fail(LK_INVALID, "cannot open the folder %s: %s", path, strerror(errno));
    lk_status status = LK_OK;
    for (const struct dirent *entry; status == LK_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0)
            status = lk_words_add(region, names, entry->d_name);
    closedir(folder);
    lk_words_sort(names);
    return status;
}

/* `class` is NULL at the top, where each folder begins one. */
static lk_status gather(album *a, const char *folder, const char *class)
{
    lk_region *region = &a->im->region;
    lk_words names = {0};
    LK_TRY(list_folder(region, folder, &names));
    for (int64_t i = 0; i < names.count; i++) {
        lk_path path;
        struct stat entry;
        const char *name = names.items[i];
        LK_TRY(lk_path_format(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                              name));
        if (stat(path.text, &entry) != 0)
            return lk_fail(LK_INVALID, "cannot open %s: %s", path.text, strerror(errno));
        if (S_ISDIR(entry.st_mode)) {
            LK_TRY(class || lk_words_find(&a->classes, name) >= 0
                       ? LK_OK
                       : lk_words_add(region, &a->classes, name));
            LK_TRY(gather(a, path.text, class ? class : name));
        } else if (class && is_named_as_picture(name)) {
            LK_TRY(lk_words_add(region, &a->files, path.text));
            LK_TRY(lk_words_add(region, &a->owners, class));
        } else {
            LK_TRY(lk_words_add(region, is_named_as_picture(name) ? &a->loose : &a->others,
                                path.text));
        }
    }
    return LK_OK;
}

static lk_status read_options(const lk_import_options *o, lk_picture *shape)
{
    enum { LARGEST_SIDE = 1 << 14 };
    char *end = NULL;
    if (o->channels && o->channels != 1 && o->channels != 3)
        return lk_fail(LK_INVALID, "--channels takes 1 or 3, not %d", o->channels);
    shape->channels = o->channels;
    if (!o->size)
        return LK_OK;
    shape->height = strtoll(o->size, &end, 10);
    shape->width = *end == 'x' ? strtoll(end + 1, &end, 10) : shape->height;
    if (*end || lk_least(shape->height, shape->width) < 1 ||
        lk_most(shape->height, shape->width) > LARGEST_SIDE)
        return lk_fail(LK_INVALID, "--size takes HEIGHTxWIDTH, each from 1 to %d, not '%s'",
                       LARGEST_SIDE, o->size);
    return LK_OK;
}

/* What is not given follows from the pictures: their one size, and colour if any has it. */
static lk_status find_shape(album *a)
{
    const lk_import_options *o = a->im->options;
    for (int64_t i = 0; i < a->files.count && (!o->size || (!o->channels && a->shape.channels < 3));
         i++) {
        lk_picture p = {0};
        LK_TRY(lk_picture_read(NULL, a->files.items[i], &p));
        if (!o->size && i > 0 && (p.height != a->shape.height || p.width != a->shape.width))
            return lk_fail(LK_INVALID,
                           "%s is %" PRId64 "x%" PRId64 ", but %s is %" PRId64 "x%" PRId64
                           "; resize them all with --size HEIGHTxWIDTH",
                           a->files.items[i], p.height, p.width, *a->files.items, a->shape.height,
                           a->shape.width);
        a->shape.height = o->size ? a->shape.height : p.height;
        a->shape.width = o->size ? a->shape.width : p.width;
        a->shape.channels = o->channels ? o->channels : lk_most(a->shape.channels, p.channels);
        LK_TRY(lk_import_progress(a->im, i, a->files.count));
    }
    return LK_OK;
}

static lk_status write_labels(album *a)
{
    lk_words numbered;
    lk_row_writer w;
    int64_t *numbers = NULL;
    lk_words_sort(&a->classes);
    LK_TRY(lk_import_number_classes(a->im, "classes", &a->classes, &numbered, &numbers));
    lk_dtype dtype = lk_dtype_of_integers(0, (double)numbered.count - 1);
    LK_TRY(lk_import_add(a->im, &a->im->region, "labels", dtype, LK_SHAPE(a->files.count), &w));
    for (int64_t i = 0, class = 0; i < a->files.count; i++) {
        if (strcmp(a->classes.items[class], a->owners.items[i]) != 0)
            class = lk_words_find(&a->classes, a->owners.items[i]);
        lk_write_integer(lk_writer_next(&w), dtype, 0, numbers[class]);
        LK_TRY(lk_writer_advance(&w, 1));
    }
    return lk_row_file_note(a->im->file, w.dataset, "classes", &numbered);
}

static lk_status write_images(album *a)
{
    lk_picture *to = &a->shape;
    lk_row_writer w;
    LK_TRY(lk_import_add(a->im, &a->im->region, "images", LK_U8,
                         LK_SHAPE(a->files.count, to->height, to->width, to->channels), &w));
    for (int64_t i = 0; i < a->files.count; i++) {
        lk_region region = {0};
        lk_picture from = {0};
        to->pixels = (uint8_t *)lk_writer_next(&w);
        lk_status status = lk_picture_read(&region, a->files.items[i], &from);
        status = status == LK_OK ? lk_picture_convert(&region, &from, to) : status;
        lk_region_free(&region);
        LK_TRY(status == LK_OK ? lk_writer_advance(&w, 1) : status);
        LK_TRY(lk_import_progress(a->im, i + 1, a->files.count));
    }
    return LK_OK;
}

static lk_status write_files(album *a)
{
    lk_path path;
    LK_EACH (file, a->files.items, a->files.count)
        if (!(*file = lk_as_utf8(&a->im->region, *file)))
            return LK_NO_MEMORY;
    LK_TRY(lk_import_path(a->im, "files", &path));
    return lk_row_file_add_words(a->im->file, path.text, &a->files);
}

static void mention_left_out(const lk_importer *im, const lk_words *files, const char *why)
{
    if (files->count)
        lk_import_notify(im, "leaving out %" PRId64 " file%s %s, such as %s", files->count,
                         files->count > 1 ? "s that are" : " that is", why, *files->items);
}

lk_status lk_import_images(lk_importer *im)
{
    album a = {.im = im};
    LK_TRY(read_options(im->options, &a.shape));
    for (int i = 0; i < im->count; i++)
        LK_TRY(gather(&a, im->paths[i], NULL));
    bool has_labels = a.files.count > 0;
    if (has_labels)
        mention_left_out(im, &a.loose, "in no class's folder");
    else
        a.files = a.loose;
    if (!a.files.count)
        return lk_fail(LK_INVALID, "%s has no PNG or JPEG files", *im->paths);
    mention_left_out(im, &a.others, "not PNG or JPEG");
    lk_import_begin_stage(im, 0.1);
    LK_TRY(find_shape(&a));
    LK_TRY(has_labels ? write_labels(&a) : LK_OK);
    lk_import_begin_stage(im, 0.9);
    LK_TRY(write_images(&a));
    return write_files(&a);
}

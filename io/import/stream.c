/* zlib reads gzipped and plain files alike. libzip is optional. */
#include "io/import/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#ifdef LK_HAS_LIBZIP
#include <zip.h>

static lk_status open_archive(const char *path, zip_t **archive)
{
    int code = 0;
    zip_error_t error;
    if ((*archive = zip_open(path, ZIP_RDONLY, &code)))
        return LK_OK;
    zip_error_init_with_code(&error, code);
    lk_set_message("cannot read %s as an npz file: %s", path, zip_error_strerror(&error));
    zip_error_fini(&error);
    return LK_INVALID;
}

static lk_status list_members(lk_region *region, const char *path, lk_names *members)
{
    zip_t *archive = NULL;
    lk_status status = open_archive(path, &archive);
    for (int64_t i = 0; status == LK_OK && i < zip_get_num_entries(archive, 0); i++)
        status = lk_names_add(region, members, zip_get_name(archive, i, 0));
    zip_discard(archive);
    return status == LK_OK && !members->count ? lk_fail(LK_INVALID, "%s is empty", path) : status;
}

static lk_status open_member(const char *path, const char *member, lk_stream *s)
{
    LK_TRY(open_archive(path, &s->archive));
    s->member = zip_fopen(s->archive, member, 0);
    return s->member ? LK_OK
                     : lk_fail(LK_INVALID, "cannot open %s: %s", s->name, zip_strerror(s->archive));
}

static lk_status read_member(lk_stream *s, void *bytes, int64_t size, int64_t *got)
{
    *got = zip_fread(s->member, bytes, size);
    return *got >= 0
               ? LK_OK
               : lk_fail(LK_INVALID, "%s is damaged: %s", s->name, zip_file_strerror(s->member));
}

static void close_member(lk_stream *s)
{
    if (s->member)
        zip_fclose(s->member);
    zip_discard(s->archive);
}
#else
#define WITHOUT_LIBZIP(name) \
    lk_fail(LK_INVALID, "%s is a zip archive, but this build lacks libzip; `unzip` it first", name)
#define list_members(region, path, members) ((void)(region), (void)(members), WITHOUT_LIBZIP(path))
#define open_member(path, member, s) WITHOUT_LIBZIP(path)
#define read_member(s, bytes, size, got) WITHOUT_LIBZIP((s)->name)
#define close_member(s) (void)(s)
#endif

static int64_t size_of(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && !S_ISFIFO(file.st_mode) ? file.st_size : -1;
}

lk_status lk_stream_open(lk_region *region, const char *path, const char *member, lk_stream *s)
{
    *s = (lk_stream){.name = member ? lk_region_format(region, "%s in %s", member, path) : path};
    if (!s->name)
        return LK_NO_MEMORY;
    s->size = size_of(path);
    if (member)
        return open_member(path, member, s);
    s->file = gzopen(path, "rbe");
    return s->file ? LK_OK : lk_file_error(LK_INVALID, "open", path);
}

lk_status lk_stream_open_file(const char *path, lk_stream *s)
{
    LK_TRY(lk_stream_open(NULL, path, NULL, s));
    return s->size >= 0
               ? LK_OK
               : lk_fail(LK_INVALID, "%s is a pipe, but it must be read twice; save it to a file",
                         path);
}

void lk_stream_close(lk_stream *s)
{
    if (s->file)
        gzclose(s->file);
    close_member(s);
    *s = (lk_stream){.name = s->name, .size = s->size};
}

lk_status lk_stream_read(lk_stream *s, void *bytes, int64_t size, int64_t *got)
{
    int code = Z_OK;
    if (!s->file)
        return read_member(s, bytes, size, got);
    *got = (int64_t)gzfread(bytes, 1, size, s->file);
    gzerror(s->file, &code);
    if (code == Z_ERRNO)
        return lk_fail(LK_INVALID, "%s cannot be read: %s", s->name, strerror(errno));
    return code == Z_OK
               ? LK_OK
               : lk_fail(LK_INVALID, "%s is %s", s->name,
                         code == Z_BUF_ERROR ? "truncated" : "damaged: its gzip data do not check");
}

lk_status lk_stream_read_all(lk_stream *s, void *bytes, int64_t size, const char *otherwise)
{
    int64_t got = 0;
    LK_TRY(lk_stream_read(s, bytes, size, &got));
    return got == size ? LK_OK : lk_fail(LK_INVALID, "%s %s", s->name, otherwise);
}

int64_t lk_stream_offset(const lk_stream *s)
{
    return gzoffset(s->file);
}

lk_status lk_stream_list_members(lk_region *region, const char *path, lk_names *members)
{
    char start[2] = "";
    lk_scoped_stream s = {0};
    if (size_of(path) < 0)
        return LK_OK;
    LK_TRY(lk_stream_open(region, path, NULL, &s));
    LK_TRY(lk_stream_read(&s, start, sizeof start, &(int64_t){0}));
    return memcmp(start, "PK", 2) == 0 ? list_members(region, path, members) : LK_OK;
}

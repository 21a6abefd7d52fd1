/* NumPy's format: a magic word, a version, a length, and a Python dict such as
 * {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }. An npz file is a zip of these. */
#include "io/import/array_stream.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_HEADER = 1 << 16 };

static const char foreign[] = "is not a NumPy file";

static const char *value_of(const char *dict, const char *key)
{
    const char *at = strstr(dict, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static lk_status read_dict(lk_stream *stream, char dict[LONGEST_HEADER])
{
    unsigned char start[8], length[4] = {0};
    LK_TRY(lk_stream_read_all(stream, start, sizeof start, foreign));
    if (memcmp(start, "\x93NUMPY", 6) != 0)
        return lk_fail(LK_INVALID, "%s %s", stream->name, foreign);
    LK_TRY(lk_stream_read_all(stream, length, start[6] == 1 ? 2 : 4, foreign));
    if (length[2] || length[3])
        return lk_fail(LK_INVALID, "%s has too long a header for an array of numbers",
                       stream->name);
    dict[length[0] | length[1] << 8] = '\0';
    return lk_stream_read_all(stream, dict, length[0] | length[1] << 8,
                              "is truncated within its header");
}

/* Returns what the array holds if that is not plain numbers. */
static const char *choose_dtype(const char *descr, lk_dtype *dtype)
{
    if (!*descr || !strchr("<>|=", *descr))
        return "records";
    for (*dtype = 0; *dtype < LK_BF16; ++*dtype)
        if (descr[1] == *lk_dtypes[*dtype].name &&
            strtol(descr + 2, NULL, 10) == lk_dtypes[*dtype].size)
            return NULL;
    return descr[1] == 'O'                      ? "pickled objects"
           : descr[1] == 'U' || descr[1] == 'S' ? "strings"
           : descr[1] == 'c'                    ? "complex numbers"
                                                : "values of an unusual type";
}

lk_status lk_npy_read_header(lk_stream *stream, lk_array_header *header)
{
    char dict[LONGEST_HEADER];
    LK_TRY(read_dict(stream, dict));
    const char *descr = value_of(dict, "descr"), *shape = value_of(dict, "shape");
    *header = (lk_array_header){.is_big_endian = *descr == '>',
                                .is_column_major = *value_of(dict, "fortran_order") == 'T'};
    const char *content = choose_dtype(descr, &header->dtype);
    if (content && *descr && descr[1] == 'U') {
        header->dtype = LK_UTF8;
        header->characters = lk_imax(0, lk_imin(strtoll(descr + 2, NULL, 10), INT32_MAX));
    } else if (content)
        return lk_fail(LK_INVALID, "%s holds %s; save it as a plain array of integers or floats",
                       stream->name, content);
    char *next = (char *)shape + (*shape == '(');
    for (; isdigit((unsigned char)*next) && header->shape.rank < LK_MAX_RANK;
         next += strspn(next, "L, "))
        header->shape.dims[header->shape.rank++] = strtoll(next, &next, 10);
    return *shape == '(' && *next == ')' ? LK_OK
                                         : lk_fail(LK_INVALID, "%s has no shape of at most %d axes",
                                                   stream->name, LK_MAX_RANK);
}

static lk_status read_header(lk_stream *stream, lk_array_header *header)
{
    LK_TRY(lk_npy_read_header(stream, header));
    if (header->dtype == LK_UTF8)
        return lk_fail(LK_INVALID,
                       "%s holds strings; save it as a plain array of integers or floats",
                       stream->name);
    return header->shape.rank < LK_MAX_RANK
               ? LK_OK
               : lk_fail(LK_INVALID, "%s has no shape of at most %d axes", stream->name,
                         LK_MAX_RANK - 1);
}

/* An archive often has the names of its classes, or the like, beside its numbers. */
static lk_status import_member(lk_importer *im, const char *member)
{
    char dict[LONGEST_HEADER];
    lk_scoped_stream stream = {0};
    LK_TRY(lk_stream_open(&im->region, *im->paths, member, &stream));
    LK_TRY(read_dict(&stream, dict));
    const char *content = choose_dtype(value_of(dict, "descr"), &(lk_dtype){0});
    const char *suffix = strrchr(member, '.');
    int length =
        suffix && strcmp(suffix, ".npy") == 0 ? (int)(suffix - member) : (int)strlen(member);
    const char *name = lk_region_format(&im->region, "%.*s", length, member);
    if (content)
        lk_import_warn(im, "leaving out %s, which holds %s", stream.name, content);
    return !name ? LK_NO_MEMORY : content ? LK_OK : lk_import_join(im, read_header, member, name);
}

/* The first archive decides which arrays there are, so one that only another has would be lost. */
static lk_status check_members(lk_importer *im, const lk_names *first)
{
    lk_string_map *known = NULL;
    LK_TRY(lk_names_map(&im->region, first, &known));
    for (int i = 1; first->count && i < im->count; i++) {
        lk_names members = {0};
        LK_TRY(lk_stream_list_members(&im->region, im->paths[i], &members));
        LK_EACH (member, members.items, members.count)
            if (lk_string_map_get(known, *member) < 0)
                return lk_fail(LK_INVALID, "%s has %s, but %s does not; import them separately",
                               im->paths[i], *member, *im->paths);
    }
    return LK_OK;
}

lk_status lk_import_npy(lk_importer *im)
{
    lk_names members = {0};
    LK_TRY(lk_stream_list_members(&im->region, *im->paths, &members));
    LK_TRY(check_members(im, &members));
    for (int64_t i = 0; i < lk_imax(members.count, 1); i++) {
        lk_import_begin_stage(im, 1.0 / (double)lk_imax(members.count, 1));
        LK_TRY(members.count ? import_member(im, members.items[i])
                             : lk_import_join(im, read_header, NULL, NULL));
    }
    return im->file->count ? LK_OK
                           : lk_fail(LK_INVALID, "%s holds no array of numbers", *im->paths);
}

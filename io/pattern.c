#include "io/pattern.h"

#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

static const char wildcards[] = "*?[";

const char *lk_source_separator(const char *text)
{
    const char *last = NULL;
    for (const char *at = strstr(text, ":/"); at; at = strstr(at + 1, ":/"))
        last = at;
    return last;
}

/* Folders that exist stand for themselves: a job in `run [2]` has that in front of its paths. */
static char *escape_folders(lk_region *region, char *path)
{
    char *pattern = lk_region_alloc(region, 2, strlen(path) + 1), *literal_end = path;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        literal_end = access(path, F_OK) == 0 ? slash : literal_end;
        *slash = '/';
    }
    for (char *from = path, *to = pattern; pattern && *from; *to++ = *from++)
        if (from < literal_end && (*from == '\\' || strchr(wildcards, *from)))
            *to++ = '\\';
    return pattern;
}

lk_status lk_match_files(lk_region *region, const char *name, lk_words *files)
{
    const char *separator = lk_source_separator(name);
    if (!separator || separator == name)
        return lk_fail(LK_INVALID, "a source is written FILE:/dataset%s%s%s",
                       *name ? ", not '" : "", name, *name ? "'" : "");
    char *path = lk_region_format(region, "%.*s", (int)(separator - name), name);
    if (!path || !strpbrk(path, wildcards) || access(path, F_OK) == 0)
        return path ? lk_words_add(region, files, path) : LK_NO_MEMORY;
    glob_t found = {0};
    const char *pattern = escape_folders(region, path);
    lk_status status = !pattern ? LK_NO_MEMORY
                       : glob(pattern, GLOB_NOSORT, NULL, &found) == 0
                           ? LK_OK
                           : lk_fail(LK_INVALID, "no file matches %s", path);
    for (size_t i = 0; status == LK_OK && i < found.gl_pathc; i++)
        status = lk_words_add(region, files, found.gl_pathv[i]);
    globfree(&found);
    lk_words_sort(files);
    return status;
}

typedef struct search {
    lk_region *region;
    hid_t file;
    lk_words *paths;
    const char *group, *part, *rest; /* what has matched, what must match next, and what follows */
    lk_status status;
} search;

static lk_status descend(search s);

static herr_t try_link(hid_t group, const char *name, const H5L_info_t *info, void *context)
{
    search *s = context, next = *s;
    lk_path path;
    (void)group, (void)info;
    if (strcmp(s->part, name) != 0 && fnmatch(s->part, name, 0) != 0)
        return 0;
    next.group = path.text;
    s->status = lk_path_format(&path, "%s/%s", s->group, name);
    s->status = s->status == LK_OK ? descend(next) : s->status;
    return s->status != LK_OK;
}

static lk_status descend(search s)
{
    lk_path part;
    s.rest += strspn(s.rest, "/");
    hid_t object = H5Oopen(s.file, *s.group ? s.group : "/", H5P_DEFAULT);
    lk_hdf5_close(object);
    if (!*s.rest || object < 0) /* opening a broken link will say what is wrong with it */
        return lk_hdf5_could_be_dataset(s.file, s.group) ? lk_words_add(s.region, s.paths, s.group)
                                                         : LK_OK;
    LK_TRY(lk_path_format(&part, "%.*s", (int)strcspn(s.rest, "/"), s.rest));
    s.part = part.text;
    s.rest += strlen(part.text);
    H5Literate_by_name(s.file, *s.group ? s.group : "/", H5_INDEX_NAME, H5_ITER_NATIVE, NULL,
                       try_link, &s, H5P_DEFAULT);
    return s.status;
}

lk_status lk_match_datasets(lk_region *region, hid_t file, const char *name, lk_words *paths)
{
    const char *path = lk_source_separator(name) + 1;
    if (strpbrk(path, wildcards) && !lk_hdf5_exists(file, path))
        LK_TRY(descend((search){region, file, paths, .group = "", .rest = path}));
    lk_words_sort(paths);
    return paths->count ? LK_OK : lk_words_add(region, paths, path);
}

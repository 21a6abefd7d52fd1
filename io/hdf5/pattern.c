#include "io/hdf5/pattern.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char wildcards[] = "*?[";

const char *lk_source_separator(const char *text)
{
    const char *last = NULL;
    for (const char *at = strstr(text, ":/"); at; at = strstr(at + 1, ":/"))
        last = at;
    return last;
}

/* glob() skips what it may not look into, which would drop shards silently. */
static lk_status fail_unless_absent(const char *path)
{
    return errno == 0 || errno == ENOENT || errno == ENOTDIR
               ? LK_OK
               : lk_fail(LK_INVALID, "cannot look at %s: %s; correct that, or narrow the wildcard",
                         path, strerror(errno));
}

/* `part` is the next name in a pattern, and `slashes` are those after it. A name that exists stands
 * for itself: a job in `run [2]` has that in front of its paths. */
static lk_status match_in(lk_region *region, const char *directory, const char *part,
                          const char *slashes, lk_names *found)
{
    lk_path path;
    LK_TRY(lk_path_format(&path, "%s%s%s", directory, part, slashes));
    if (lstat(path.text, &(struct stat){0}) == 0)
        return lk_names_add(region, found, path.text);
    if (!strpbrk(part, wildcards))
        return fail_unless_absent(path.text);
    const char *listed = *directory ? directory : ".";
    lk_scoped_region scratch = {0};
    lk_names entries = {0};
    lk_status status = lk_list_directory(&scratch, listed, &entries);
    if (status != LK_OK)
        return status == LK_INVALID ? fail_unless_absent(listed) : status;
    LK_EACH (entry, entries.items, entries.count)
        if (fnmatch(part, *entry, FNM_PERIOD) == 0) {
            LK_TRY(lk_path_format(&path, "%s%s%s", directory, *entry, slashes));
            LK_TRY(lk_names_add(region, found, path.text));
        }
    return LK_OK;
}

static lk_status match_path(lk_region *region, const char *pattern, lk_names *found)
{
    LK_TRY(lk_names_add(region, found, ""));
    while (*pattern) {
        lk_path part, slashes;
        LK_TRY(lk_path_format(&part, "%.*s", (int)strcspn(pattern, "/"), pattern));
        pattern += strlen(part.text);
        LK_TRY(lk_path_format(&slashes, "%.*s", (int)strspn(pattern, "/"), pattern));
        pattern += strlen(slashes.text);
        lk_names directories = *found;
        *found = (lk_names){0};
        LK_EACH (directory, directories.items, directories.count)
            LK_TRY(match_in(region, *directory, part.text, slashes.text, found));
    }
    return LK_OK;
}

lk_status lk_match_files(lk_region *region, const char *name, lk_names *files)
{
    const char *separator = lk_source_separator(name);
    if (!separator || separator == name)
        return lk_fail(LK_INVALID, "a source is written FILE:/dataset%s%s%s",
                       *name ? ", not '" : "", name, *name ? "'" : "");
    char *path = lk_region_format(region, "%.*s", (int)(separator - name), name);
    if (!path || !strpbrk(path, wildcards) || access(path, F_OK) == 0)
        return path ? lk_names_add(region, files, path) : LK_NO_MEMORY;
    lk_names found = {0};
    LK_TRY(match_path(region, path, &found));
    LK_TRY(lk_names_extend(region, files, &found));
    lk_names_sort(files);
    return found.count ? LK_OK : lk_fail(LK_INVALID, "no file matches %s", path);
}

typedef struct search {
    lk_region *region;
    hid_t file;
    lk_names *paths;
    const char *name;
    bool wants_groups;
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
    const char *group = *s.group ? s.group : "/";
    lk_scoped_id object = H5Oopen(s.file, group, H5P_DEFAULT);
    bool is_group = object >= 0 && H5Iget_type(object) == H5I_GROUP;
    if (!*s.rest || object < 0) { /* opening a broken link will say what is wrong with it */
        bool matches =
            s.wants_groups ? is_group || object < 0 : lk_hdf5_could_be_dataset(s.file, s.group);
        return matches ? lk_names_add(s.region, s.paths, s.group) : LK_OK;
    }
    LK_TRY(lk_path_format(&part, "%.*s", (int)strcspn(s.rest, "/"), s.rest));
    s.part = part.text;
    s.rest += strlen(part.text);
    if (is_group && H5Literate_by_name(s.file, group, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, try_link,
                                       &s, H5P_DEFAULT) < 0)
        return lk_hdf5_fail(LK_INVALID, "cannot list the group %s for %s", group, s.name);
    return s.status;
}

lk_status lk_match_objects(lk_region *region, hid_t file, const char *name, bool are_groups,
                           lk_names *paths)
{
    const char *path = lk_source_separator(name) + 1;
    if (strpbrk(path, wildcards) && !lk_hdf5_exists(file, path))
        LK_TRY(descend((search){region, file, paths, name, are_groups, .group = "", .rest = path}));
    lk_names_sort(paths);
    return paths->count ? LK_OK : lk_names_add(region, paths, path);
}

#include "io/report/paths.h"

#include "io/fs/file.h"
#include "io/hdf5/pattern.h"

#include <stdlib.h>
#include <string.h>

/* NULL if it is elsewhere. Nothing counts as below the root, which would hide only one slash. */
static const char *below_working_directory(const char *path)
{
    lk_path here;
    size_t length = realpath(".", here.text) ? strlen(here.text) : 0;
    if (length < 2 || strncmp(path, here.text, length) != 0 || path[length] != '/')
        return NULL;
    path += length + strspn(path + length, "/");
    return *path ? path : NULL;
}

const char *lk_shorten_path(lk_short_paths *paths, const char *path)
{
    const char *relative = *path == '/' ? below_working_directory(path) : path;
    if (relative)
        return relative;
    const char *dataset = lk_source_separator(path);
    int length = (int)(dataset ? (size_t)(dataset - path) : strlen(path));
    while (length > 1 && path[length - 1] == '/')
        length--;
    const char *file = lk_region_format(&paths->region, "%.*s", length, path);
    if (!file || (lk_names_find(&paths->seen, file) < 0 &&
                  lk_names_add(&paths->region, &paths->seen, file) != LK_OK))
        return NULL;
    const char *name = strrchr(file, '/');
    int number = 1;
    for (const char *const *other = paths->seen.items; strcmp(*other, file) != 0; other++)
        number += strcmp(strrchr(*other, '/'), name) == 0;
    return lk_region_format(&paths->region, "…%s%s%s",
                            number > 1 ? lk_text_format("%d", number).text : "", name,
                            dataset ? dataset : "");
}

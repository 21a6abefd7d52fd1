/* A cache on disk. An entry is named by a hash of its key, begins with a hash of its bytes, and
 * appears by renaming, so any number of ranks and nodes can share the directory. */
#include "core/base/random.h"
#include "core/cuda/gpu.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t hash(uint64_t state, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, lk_imin(sizeof word, (int64_t)(size - at)));
        state = lk_philox(state, size, word);
    }
    return state;
}

/* NULL if the user has no directory for a cache. */
static char *entry_path(lk_region *region, const char *key)
{
    static const char *const roots[][2] = {
        {"LOCKSTEP_CACHE", ""}, {"XDG_CACHE_HOME", "/lockstep"}, {"HOME", "/.cache/lockstep"}};
    for (int i = 0; i < LK_COUNT(roots); i++) {
        const char *root = getenv(roots[i][0]);
        if (root && *root)
            return lk_region_format(region, "%s%s/" LK_VERSION "-%016" PRIx64 "%016" PRIx64, root,
                                    roots[i][1], hash(1, key, strlen(key)),
                                    hash(2, key, strlen(key)));
    }
    return NULL;
}

char *lk_gpu_cache_read(const lk_gpu *gpu, lk_region *region, const char *key)
{
    const char *path = gpu->debug.no_cache ? NULL : entry_path(region, key);
    FILE *file = path ? fopen(path, "rbe") : NULL;
    struct stat entry;
    uint64_t check = 0;
    char *bytes = NULL;
    if (!file)
        return NULL;
    if (fstat(fileno(file), &entry) == 0 && fread(&check, sizeof check, 1, file) == 1) {
        size_t size = entry.st_size - sizeof check;
        bytes = lk_region_alloc(region, size + 1, 1);
        if (bytes && (fread(bytes, size, 1, file) != 1 || hash(0, bytes, size) != check))
            bytes = NULL;
    }
    fclose(file);
    return bytes;
}

void lk_gpu_cache_remove(lk_region *region, const char *key)
{
    const char *path = entry_path(region, key);
    if (path)
        unlink(path);
}

static bool write_entry(char *path, const char *bytes, size_t size)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkstemp(draft);
    uint64_t check = hash(0, bytes, size);
    errno = descriptor < 0 ? errno : ENOSPC; /* which a short write does not set */
    bool written = descriptor >= 0 && write(descriptor, &check, sizeof check) == sizeof check &&
                   write(descriptor, bytes, size) == (ssize_t)size;
    written &= descriptor >= 0 && close(descriptor) == 0;
    if (written && rename(draft, path) == 0)
        return true;
    lk_set_message("cannot write to %.*s (%s); set LOCKSTEP_CACHE to another directory",
                   (int)(strrchr(path, '/') - path), path, strerror(errno));
    unlink(draft);
    return false;
}

lk_status lk_gpu_cache_write(lk_gpu *gpu, lk_region *region, const char *key, const char *bytes,
                             size_t size)
{
    if (gpu->debug.no_cache)
        return LK_OK;
    char *path = entry_path(region, key);
    if (!path)
        lk_set_message("neither LOCKSTEP_CACHE nor HOME is set");
    return path && write_entry(path, bytes, size) ? LK_OK
                                                  : lk_gpu_fall_back(gpu, LK_FALLBACK_CACHE);
}

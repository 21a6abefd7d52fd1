/* NVRTC, behind a cache on disk. An entry is named by a hash of all that its code depends on,
 * begins with a hash of that code, and appears by renaming, so any number of ranks and nodes can
 * share the folder. A cache that cannot be read or written only costs time. */
#include "core/cuda/gpu.h"
#include "core/random.h"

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
        memcpy(&word, bytes + at, lk_least(sizeof word, (int64_t)(size - at)));
        state = lk_philox(state, size, word);
    }
    return state;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* NULL if the user has no place for a cache. */
static char *entry_path(lk_region *region, const char *source, int architecture)
{
    const char *own = variable("LOCKSTEP_CACHE"), *caches = variable("XDG_CACHE_HOME"),
               *home = variable("HOME");
    int major = 0, minor = 0;
    lk_nvrtc.nvrtcVersion(&major, &minor);
    if (!own && !caches && !home)
        return NULL;
    return lk_region_format(region,
                            "%s%s/" LK_VERSION "-nvrtc%d.%d-sm_%d-%016" PRIx64 "%016" PRIx64,
                            own      ? own
                            : caches ? caches
                                     : home,
                            own      ? ""
                            : caches ? "/lockstep"
                                     : "/.cache/lockstep",
                            major, minor, architecture, hash(1, source, strlen(source)),
                            hash(2, source, strlen(source)));
}

static char *read_entry(lk_region *region, const char *path)
{
    FILE *file = fopen(path, "rbe");
    struct stat entry;
    uint64_t check = 0;
    char *binary = NULL;
    if (!file)
        return NULL;
    if (fstat(fileno(file), &entry) == 0 && fread(&check, sizeof check, 1, file) == 1) {
        size_t size = entry.st_size - sizeof check;
        binary = lk_region_alloc(region, size + 1, 1);
        if (binary && (fread(binary, size, 1, file) != 1 || hash(0, binary, size) != check))
            binary = NULL;
    }
    fclose(file);
    return binary;
}

static void write_entry(char *path, const char *binary, size_t size)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkstemp(draft);
    if (descriptor < 0)
        return;
    uint64_t check = hash(0, binary, size);
    bool written = write(descriptor, &check, sizeof check) == sizeof check &&
                   write(descriptor, binary, size) == (ssize_t)size;
    written &= close(descriptor) == 0;
    if (!written || rename(draft, path) != 0)
        unlink(draft);
}

static lk_status translate(nvrtcProgram program, int architecture, lk_region *region, char **binary,
                           size_t *size)
{
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    const char *options[] = {
        target,
        "--std=c++17",
        "--device-as-default-execution-space",
        "--disable-warnings",
        "--fmad=false", /* so that a value rounds alike in every kernel that computes it */
#if CUDA_VERSION >= 12040
        "--minimal", /* leaves out textures and the like, which take long to parse */
#endif
    };
    nvrtcResult result = lk_nvrtc.nvrtcCompileProgram(program, LK_COUNT(options), options);
    bool compiled = result == NVRTC_SUCCESS;
    (compiled ? lk_nvrtc.nvrtcGetCUBINSize : lk_nvrtc.nvrtcGetProgramLogSize)(program, size);
    char *output = lk_region_alloc(region, *size + 1, 1);
    if (!output)
        return LK_NO_MEMORY;
    nvrtcResult fetched =
        (compiled ? lk_nvrtc.nvrtcGetCUBIN : lk_nvrtc.nvrtcGetProgramLog)(program, output);
    if (!compiled || fetched != NVRTC_SUCCESS)
        return lk_fail(LK_FAILED, "NVRTC cannot compile for sm_%d: %s %s", architecture,
                       lk_nvrtc.nvrtcGetErrorString(compiled ? fetched : result),
                       compiled ? "" : output);
    *binary = output;
    return LK_OK;
}

lk_status lk_gpu_compile(const lk_gpu *gpu, const char *source, lk_region *region, char **binary)
{
    char *path = entry_path(region, source, gpu->architecture);
    *binary = path ? read_entry(region, path) : NULL;
    if (*binary)
        return LK_OK;

    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult created =
        lk_nvrtc.nvrtcCreateProgram(&program, source, "lockstep.cu", 0, NULL, NULL);
    if (created != NVRTC_SUCCESS)
        return lk_fail(LK_FAILED, "NVRTC: %s", lk_nvrtc.nvrtcGetErrorString(created));
    lk_status status = translate(program, gpu->architecture, region, binary, &size);
    lk_nvrtc.nvrtcDestroyProgram(&program);
    if (status == LK_OK && path)
        write_entry(path, *binary, size);
    return status;
}

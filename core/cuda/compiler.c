/* NVRTC, behind the cache. */
#include "core/cuda/gpu.h"

static const char *const fixed_options[] = {
    "--std=c++17",  "--device-as-default-execution-space", "--disable-warnings",
    "--fmad=false", /* so that a value rounds alike in every kernel that computes it */
#if CUDA_VERSION >= 12040
    "--minimal", /* leaves out textures and the like, which take long to parse */
#endif
};

enum { OPTIONS = 1 + LK_COUNT(fixed_options) };

static char *cache_key(lk_region *region, const char *source, const char *const *options)
{
    int major = 0, minor = 0;
    lk_nvrtc.nvrtcVersion(&major, &minor);
    char *key = lk_region_format(region, "NVRTC %d.%d in %s", major, minor,
                                 lk_library_path(lk_nvrtc.nvrtcGetCUBIN).text);
    for (int i = 0; key && i < OPTIONS; i++)
        key = lk_region_format(region, "%s %s", key, options[i]);
    return key ? lk_region_format(region, "%s\n%s", key, source) : NULL;
}

static lk_status translate(nvrtcProgram program, const char *const *options, lk_region *region,
                           char **binary, size_t *size)
{
    nvrtcResult result = lk_nvrtc.nvrtcCompileProgram(program, OPTIONS, options);
    bool compiled = result == NVRTC_SUCCESS;
    (compiled ? lk_nvrtc.nvrtcGetCUBINSize : lk_nvrtc.nvrtcGetProgramLogSize)(program, size);
    char *output = lk_region_alloc(region, *size + 1, 1);
    if (!output)
        return LK_NO_MEMORY;
    nvrtcResult fetched =
        (compiled ? lk_nvrtc.nvrtcGetCUBIN : lk_nvrtc.nvrtcGetProgramLog)(program, output);
    if (!compiled || fetched != NVRTC_SUCCESS)
        return lk_fail(LK_FAILED, "NVRTC cannot compile with %s: %s %s", options[0],
                       lk_nvrtc.nvrtcGetErrorString(compiled ? fetched : result),
                       compiled ? "" : output);
    *binary = output;
    return LK_OK;
}

lk_status lk_gpu_compile(lk_gpu *gpu, const char *source, lk_region *region, CUmodule *module)
{
    lk_text target = lk_text_format("--gpu-architecture=sm_%d", gpu->architecture);
    const char *options[OPTIONS] = {target.text};
    for (int i = 1; i < OPTIONS; i++)
        options[i] = fixed_options[i - 1];
    char *key = cache_key(region, source, options);
    if (!key)
        return LK_NO_MEMORY;
    char *binary = lk_gpu_cache_read(gpu, region, key);
    if (binary && LK_DRIVER(cuModuleLoadData, module, binary) == LK_OK)
        return LK_OK;

    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcResult created =
        lk_nvrtc.nvrtcCreateProgram(&program, source, "lockstep.cu", 0, NULL, NULL);
    if (created != NVRTC_SUCCESS)
        return lk_fail(LK_FAILED, "NVRTC: %s", lk_nvrtc.nvrtcGetErrorString(created));
    lk_status status = translate(program, options, region, &binary, &size);
    lk_nvrtc.nvrtcDestroyProgram(&program);
    LK_TRY(status);
    LK_TRY(LK_DRIVER(cuModuleLoadData, module, binary));
    return lk_gpu_cache_write(gpu, region, key, binary, size);
}

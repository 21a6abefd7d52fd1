#include "core/cuda/libraries.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

struct lk_driver lk_driver;
struct lk_nvrtc lk_nvrtc;
struct lk_cublas lk_cublas;
struct lk_cudnn lk_cudnn;

#define NAMES(functions) ((const char *const[]){functions(LK_FUNCTION_NAME) NULL})

/* Each in the major version whose headers this was built with. */
lk_library lk_driver_library = {"NVIDIA's driver", "libcuda.so.1", NAMES(LK_DRIVER_FUNCTIONS),
                                &lk_driver, NULL};
lk_library lk_cublas_library = {"cuBLASLt", "libcublasLt.so." LK_STRING(CUBLAS_VER_MAJOR),
                                NAMES(LK_CUBLAS_FUNCTIONS), &lk_cublas, NULL};
lk_library lk_cudnn_library = {"cuDNN", "libcudnn.so." LK_STRING(CUDNN_MAJOR),
                               NAMES(LK_CUDNN_FUNCTIONS), &lk_cudnn, NULL};

/* NVRTC opens its builtins by name alone, which fails unless the system knows its directory. */
lk_status lk_nvrtc_load(void)
{
    static const char *const names[] = {LK_NVRTC_FUNCTIONS(LK_FUNCTION_NAME) NULL};
    static lk_library library = {"NVRTC", "libnvrtc.so." LK_STRING(LK_CUDA_MAJOR), names, &lk_nvrtc,
                                 NULL};
    LK_TRY(lk_library_load(&library));
    int major = 0, minor = 0;
    lk_nvrtc.nvrtcVersion(&major, &minor);
    lk_text nvrtc = lk_library_path(lk_nvrtc.nvrtcVersion);
    char builtins[PATH_MAX];
    snprintf(builtins, sizeof builtins, "%s/libnvrtc-builtins.so.%d.%d", dirname(nvrtc.text), major,
             minor);
    dlopen(builtins, RTLD_NOW | RTLD_LOCAL);
    return LK_OK;
}

lk_status lk_cudart_load(void)
{
    static const char *const names[] = {NULL};
    static lk_library library = {"the CUDA runtime", "libcudart.so." LK_STRING(LK_CUDA_MAJOR),
                                 names, NULL, NULL};
    return lk_library_load(&library);
}

lk_status lk_driver_status(CUresult result, const char *call)
{
    const char *reason = NULL;
    if (result == CUDA_SUCCESS)
        return LK_OK;
    lk_driver.cuGetErrorString(result, &reason);
    return lk_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? LK_NO_MEMORY : LK_FAILED, "CUDA: %s: %s",
                   call, reason ? reason : "unknown error");
}

lk_status lk_cublas_status(cublasStatus_t result, const char *call)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return LK_OK;
    return lk_fail(LK_FAILED, "cuBLASLt: %s: %s", call, lk_cublas.cublasLtGetStatusString(result));
}

lk_status lk_cudnn_status(cudnnStatus_t result, const char *call)
{
    if (result == CUDNN_STATUS_SUCCESS)
        return LK_OK;
    return lk_fail(LK_FAILED, "cuDNN: %s: %s", call, lk_cudnn.cudnnGetErrorString(result));
}

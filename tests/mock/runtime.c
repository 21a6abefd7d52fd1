/* What the real cuDNN and NVRTC ask of the driver, and cuDNN's front end of the CUDA runtime. */
#include "tests/mock/mock.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

/* cuDNN looks these up under their plain names, and refuses a driver that lacks one. */
#define NEVER_CALLED(name)                                   \
    void never_called_##name(void) __asm__(#name);           \
    void never_called_##name(void)                           \
    {                                                        \
        mock_abort("no call of " #name, __FILE__, __LINE__); \
    }

NEVER_CALLED(cuGetErrorName)
NEVER_CALLED(cuCtxGetLimit)
NEVER_CALLED(cuCtxPushCurrent)
NEVER_CALLED(cuCtxPopCurrent)
NEVER_CALLED(cuStreamGetCtx)
NEVER_CALLED(cuLinkCreate)
NEVER_CALLED(cuLinkAddData)
NEVER_CALLED(cuLinkComplete)
NEVER_CALLED(cuLinkDestroy)
NEVER_CALLED(cuLibraryLoadFromFile)
NEVER_CALLED(cuKernelGetAttribute)
NEVER_CALLED(cuOccupancyMaxPotentialClusterSize)
NEVER_CALLED(cuLaunchCooperativeKernel)
NEVER_CALLED(cuLaunchKernelEx)

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters): the signatures are NVIDIA's */

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *options,
                           void **values, unsigned count, CUlibraryOption *library_options,
                           void **library_values, unsigned library_count)
{
    REQUIRE(code && !is_capturing(NULL));
    *library = zeroed(1);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    *kernel = (CUkernel)library;
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute name, int value, CUkernel kernel, CUdevice gpu)
{
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    free(library);
    return CUDA_SUCCESS;
}

/* NVRTC asks for the driver's private functions, to use its cache. A table begins with its size. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    static const size_t empty[64];
    *table = empty;
    return CUDA_ERROR_NOT_SUPPORTED;
}

__attribute__((constructor)) static void replace_runtime(void)
{
    setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", "libcuda.so.1", 1);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream)
{
    return (cudaError_t)cuMemsetD8Async((CUdeviceptr)to, value, bytes, stream);
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* Given a graph, the front end would only make it keep the plan alive. */
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **ends, const cudaGraphEdgeData **edges,
                                     size_t *count)
{
    *status = is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    *graph = NULL;
    return cudaSuccess;
}
/* NOLINTEND(misc-unused-parameters) */

/* NVIDIA's libraries, as tables of functions. A table may be used once its library has loaded. */
#ifndef LK_CORE_CUDA_LIBRARIES_H
#define LK_CORE_CUDA_LIBRARIES_H

#include "core/base/library.h"

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

/* clang-format off */
#define LK_DRIVER_FUNCTIONS(X)                                                                    \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString)                                           \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid)                      \
    X(cuDeviceGetAttribute) X(cuDeviceTotalMem)                                                   \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                                      \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent)                                                        \
    X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemHostAlloc) X(cuMemFreeHost)                 \
    X(cuMemsetD8Async) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)             \
    X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamWaitEvent)                         \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery)                           \
    X(cuEventElapsedTime)                                                                         \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)                \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags)                  \
    X(cuStreamUpdateCaptureDependencies_v2) X(cuStreamGetCaptureInfo_v3)                          \
    X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuGraphDestroy)

#define LK_NVRTC_FUNCTIONS(X)                                                                     \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram)           \
    X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)                        \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)

#define LK_CUBLAS_FUNCTIONS(X)                                                                    \
    X(cublasLtGetVersion) X(cublasLtGetStatusString) X(cublasLtCreate) X(cublasLtDestroy)         \
    X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescSetAttribute) X(cublasLtMatmulDescDestroy)    \
    X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutSetAttribute)                             \
    X(cublasLtMatrixLayoutDestroy) X(cublasLtMatmulPreferenceCreate)                              \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulPreferenceDestroy)                    \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)

#define LK_CUDNN_FUNCTIONS(X)                                                                     \
    X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream)    \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendFinalize)      \
    X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendExecute)

extern struct lk_driver { LK_DRIVER_FUNCTIONS(LK_FUNCTION_MEMBER) } lk_driver;
extern struct lk_nvrtc { LK_NVRTC_FUNCTIONS(LK_FUNCTION_MEMBER) } lk_nvrtc;
extern struct lk_cublas { LK_CUBLAS_FUNCTIONS(LK_FUNCTION_MEMBER) } lk_cublas;
extern struct lk_cudnn { LK_CUDNN_FUNCTIONS(LK_FUNCTION_MEMBER) } lk_cudnn;
/* clang-format on */

extern lk_library lk_driver_library, lk_cublas_library, lk_cudnn_library;

lk_status lk_nvrtc_load(void);
lk_status lk_cudart_load(void); /* for cuDNN's front end, which looks only where the system does */

lk_status lk_driver_status(CUresult result, const char *call);
lk_status lk_cublas_status(cublasStatus_t result, const char *call);
lk_status lk_cudnn_status(cudnnStatus_t result, const char *call);

/* Each calls a function of its library, and gives a status whose message names it. */
#define LK_DRIVER(function, ...) lk_driver_status(lk_driver.function(__VA_ARGS__), #function)
#define LK_CUBLAS(function, ...) lk_cublas_status(lk_cublas.function(__VA_ARGS__), #function)
#define LK_CUDNN(function, ...) lk_cudnn_status(lk_cudnn.function(__VA_ARGS__), #function)

#endif

/* Finding, opening and closing a GPU, and its memory. */
#include "core/cuda/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static lk_status count_gpus(int *count)
{
    LK_TRY(lk_library_load(&lk_driver_library));
    CUresult result = lk_driver.cuInit(0);
    if (result != CUDA_ERROR_NO_DEVICE)
        LK_TRY(lk_driver_status(result, "cuInit"));
    if (result == CUDA_SUCCESS)
        LK_TRY(LK_DRIVER(cuDeviceGetCount, count));
    return *count > 0
               ? LK_OK
               : lk_fail(LK_INVALID, "NVIDIA's driver sees no GPU; is CUDA_VISIBLE_DEVICES empty?");
}

/* By one function alone, since a driver that lacks others still has its GPUs. */
bool lk_cuda_sees_gpu(void)
{
    static const char *const names[] = {"cuInit", NULL};
    static __typeof__(cuInit) *initialize;
    static lk_library library = {"NVIDIA's driver", "libcuda.so.1", names, (void *)&initialize,
                                 NULL};
    if (lk_library_load(&library) != LK_OK)
        return false;
    CUresult result = initialize(0);
    return result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY;
}

bool lk_cuda_enter(const void *device)
{
    const lk_gpu *gpu = device;
    return lk_driver.cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS;
}

void lk_cuda_leave(const bool *entered)
{
    if (*entered)
        lk_driver.cuCtxPopCurrent(&(CUcontext){NULL});
}

static int64_t free_bytes(lk_device *device)
{
    size_t available = 0, total = 0;
    LK_ENTER_CONTEXT(device);
    return lk_driver.cuMemGetInfo(&available, &total) == CUDA_SUCCESS ? (int64_t)available : 0;
}

static lk_status allocate(lk_device *device, int64_t bytes, void **memory)
{
    LK_ENTER_CONTEXT(device);
    CUdeviceptr address = 0;
    lk_status status = LK_DRIVER(cuMemAlloc, &address, bytes);
    *memory = lk_device_pointer(address);
    if (status == LK_NO_MEMORY)
        return lk_fail(status,
                       "out of GPU memory: %" PRId64 " bytes are free, but %" PRId64 " are needed",
                       free_bytes(device), bytes);
    LK_TRY(status);
    return LK_DRIVER(cuMemsetD8Async, address, 0, bytes, ((lk_gpu *)device)->compute);
}

static void release(lk_device *device, void *memory)
{
    if (!memory)
        return;
    LK_ENTER_CONTEXT(device);
    lk_gpu_settle((lk_gpu *)device);
    lk_driver.cuMemFree((CUdeviceptr)memory);
}

static lk_status copy(lk_device *device, void *to, const void *from, int64_t bytes)
{
    LK_ENTER_CONTEXT(device);
    return LK_DRIVER(cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes,
                     ((lk_gpu *)device)->compute);
}

static void close_gpu(lk_device *device)
{
    lk_gpu *gpu = (lk_gpu *)device;
    if (gpu->context) {
        LK_ENTER_CONTEXT(gpu);
        lk_gpu_settle(gpu);
        lk_gpu_forget_attentions(gpu);
        lk_gpu_forget_marks(gpu);
        if (gpu->cudnn)
            lk_cudnn.cudnnDestroy(gpu->cudnn);
        if (gpu->cublas)
            lk_cublas.cublasLtDestroy(gpu->cublas);
        lk_gpu_close_transfers(gpu);
    }
    if (gpu->context)
        lk_driver.cuDevicePrimaryCtxRelease(gpu->id);
    free(gpu);
}

static const lk_backend backend = {
    .close = close_gpu,
    .allocate = allocate,
    .release = release,
    .free_bytes = free_bytes,
    .self_test = lk_gpu_self_test,
    .copy = copy,
    .upload = lk_gpu_upload,
    .download = lk_gpu_download,
    .start_readback = lk_gpu_start_readback,
    .finish_readback = lk_gpu_finish_readback,
    .instruction_bytes = 0.12,
    .overtaken = LK_OVERTAKEN,
    .takes_rows = lk_gpu_takes_rows,
    .prepare = lk_gpu_prepare,
    .finish = lk_gpu_finish,
    .run = lk_gpu_run,
    .discard = lk_gpu_discard,
};

/* The description names those that are on. */
static void read_switch(lk_gpu *gpu, const char *name, bool *is_on)
{
    *is_on = lk_debugging(name);
    if (*is_on)
        gpu->device.description = lk_text_format("%s [%s]", gpu->device.description.text, name);
}

static lk_status identify(int number, lk_gpu *gpu)
{
    char name[256] = "";
    int major = 0, minor = 0;
    size_t bytes = 0;
    CUuuid uuid;
    LK_TRY(LK_DRIVER(cuDeviceGet, &gpu->id, number));
    LK_TRY(LK_DRIVER(cuDeviceGetName, name, sizeof name, gpu->id));
    LK_TRY(LK_DRIVER(cuDeviceGetUuid, &uuid, gpu->id));
    LK_TRY(LK_DRIVER(cuDeviceTotalMem, &bytes, gpu->id));
    LK_TRY(LK_DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                     gpu->id));
    LK_TRY(LK_DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                     gpu->id));
    LK_TRY(LK_DRIVER(cuDeviceGetAttribute, &gpu->processors,
                     CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->id));
    gpu->number = number;
    gpu->architecture = 10 * major + minor;
    memcpy(gpu->device.identity, uuid.bytes, sizeof gpu->device.identity);
    gpu->device.description =
        lk_text_format("%s (sm_%d, %zu GiB)", name, gpu->architecture, bytes >> 30);
    gpu->device.kind = lk_text_format("sm_%d with %zu GiB", gpu->architecture, bytes >> 30);
    return LK_OK;
}

static lk_status start(int number, lk_gpu *gpu)
{
    int count = 0, version = 0;
    LK_TRY(lk_device_init(&gpu->device, &backend));
    LK_TRY(count_gpus(&count));
    LK_TRY(LK_DRIVER(cuDriverGetVersion, &version));
    if (version / 1000 < LK_CUDA_MAJOR)
        return lk_fail(LK_INVALID,
                       "NVIDIA's driver runs CUDA %d, but this Lockstep was built with CUDA %d",
                       version / 1000, LK_CUDA_MAJOR);
    LK_TRY(lk_nvrtc_load());
    LK_TRY(lk_library_load(&lk_cublas_library));
    LK_TRY(identify(number % count, gpu));
#define READ_SWITCH(name) read_switch(gpu, #name, &gpu->debug.name);
    LK_GPU_SWITCHES(READ_SWITCH)

    /* The primary context, because that is the one that NVIDIA's libraries and a host program use.
     */
    LK_TRY(LK_DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->id));
    LK_ENTER_CONTEXT(gpu);
    LK_TRY(lk_gpu_open_transfers(gpu));
    gpu->device.collective_stream = gpu->exchange;
    gpu->device.timer = lk_gpu_timer(gpu);
    return LK_CUBLAS(cublasLtCreate, &gpu->cublas);
}

lk_status lk_cuda_open(int number, lk_device **device)
{
    lk_gpu *gpu = lk_alloc(1, sizeof *gpu);
    if (!gpu)
        return LK_NO_MEMORY;
    gpu->device.attention = (lk_attention_kernels){lk_gpu_fuses_attention, gpu};
    lk_status status = start(number, gpu);
    if (status == LK_OK)
        *device = &gpu->device;
    else
        close_gpu(&gpu->device);
    return status;
}

static lk_text version_text(size_t version, size_t per_major, size_t per_minor)
{
    return lk_text_format("%zu.%zu", version / per_major, version % per_major / per_minor);
}

void lk_cuda_describe(lk_line_sink *sink, void *context)
{
    int count = 0, version = 0, minor = 0;
    bool found = count_gpus(&count) == LK_OK && LK_DRIVER(cuDriverGetVersion, &version) == LK_OK;
    sink(context, "CUDA driver", found ? version_text(version, 1000, 10).text : lk_error_message());
    for (int number = 0; number < count; number++) {
        lk_gpu gpu = {0};
        sink(context, "GPU",
             identify(number, &gpu) == LK_OK ? gpu.device.description.text : lk_error_message());
    }
    found = lk_nvrtc_load() == LK_OK && lk_nvrtc.nvrtcVersion(&version, &minor) == NVRTC_SUCCESS;
    sink(context, "NVRTC",
         found ? lk_text_format("%d.%d", version, minor).text : lk_error_message());
    found = lk_library_load(&lk_cublas_library) == LK_OK;
    sink(context, "cuBLASLt",
         found ? version_text(lk_cublas.cublasLtGetVersion(), 10000, 100).text
               : lk_error_message());
    found = lk_library_load(&lk_cudnn_library) == LK_OK;
    sink(context, "cuDNN",
         found ? version_text(lk_cudnn.cudnnGetVersion(), 10000, 100).text : lk_error_message());
#ifdef LK_HAVE_CUDNN_FRONTEND
    sink(context, "Attention", lk_cudart_load() == LK_OK ? "fused by cuDNN" : lk_error_message());
#else
    sink(context, "Attention", "cuDNN's fused attention is not built in");
#endif
}

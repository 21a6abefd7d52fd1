/* The driver's contexts: a primary one for each GPU, and for each thread a stack of current ones.
 */
#include "tests/mock/mock.h"

enum { MOST_GPUS = 16, MOST_PUSHED = 16 };

static struct CUctx_st {
    int retained;
} primaries[MOST_GPUS];

static _Thread_local CUcontext stack[MOST_PUSHED];
static _Thread_local int depth;

CUcontext current_context(void)
{
    REQUIRE(depth > 0 && stack[depth - 1]->retained > 0);
    return stack[depth - 1];
}

CUdevice current_gpu(void)
{
    return (CUdevice)(current_context() - primaries);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu)
{
    if (gpu >= setting("MOCK_GPUS", 1))
        return CUDA_ERROR_INVALID_DEVICE;
    *context = &primaries[gpu];
    primaries[gpu].retained++;
    counts.gpu = gpu;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu)
{
    REQUIRE(primaries[gpu].retained-- > 0);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE(depth < MOST_PUSHED && context->retained > 0);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    REQUIRE(depth > 0);
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

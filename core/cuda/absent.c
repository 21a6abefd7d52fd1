/* What a build without the CUDA toolkit has in place of the rest of this directory. */
#include "core/cuda/open.h"

static const char reason[] = "this Lockstep was built without the CUDA toolkit and cuDNN";

bool lk_cuda_sees_gpu(void)
{
    return false;
}

lk_status lk_cuda_open(int number, lk_device **device)
{
    (void)number;
    (void)device;
    return lk_fail(LK_INVALID, "%s", reason);
}

bool lk_cuda_enter(const void *device)
{
    (void)device;
    return false;
}

void lk_cuda_leave(const bool *entered)
{
    (void)entered;
}

void lk_cuda_describe(lk_line_sink *sink, void *context)
{
    sink(context, "CUDA", reason);
}

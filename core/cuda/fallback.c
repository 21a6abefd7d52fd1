/* No slower way is taken in silence. */
#include "core/base/warning.h"
#include "core/cuda/gpu.h"

static const struct {
    const char *outcome;
    bool is_expected;
} fallbacks[LK_FALLBACK_COUNT] = {
    [LK_FALLBACK_MATMUL] = {"a matmul runs as a plain kernel, which is slow", false},
    [LK_FALLBACK_CONV] = {"a convolution runs as a plain kernel, which is slow", false},
    [LK_FALLBACK_ATTENTION] = {"attention is not fused, which is slow", false},
    [LK_FALLBACK_GRAPH] = {"kernels are launched one by one instead of as a CUDA graph", false},
    [LK_FALLBACK_CACHE] = {"every start will compile its kernels again", false},
    [LK_FALLBACK_CONV_TYPE] = {"convolutions run as plain kernels, which are slow", true},
    [LK_FALLBACK_ATTENTION_FORM] = {"attention is not fused, so its memory is quadratic", true},
};

lk_status lk_gpu_fall_back(lk_gpu *gpu, lk_fallback kind)
{
    lk_device *device = &gpu->device;
    lk_text *warning = &device->fallbacks[kind];
    if (gpu->debug.strict && !fallbacks[kind].is_expected)
        return lk_fail(LK_FAILED, "%s; LOCKSTEP_DEBUG=strict forbids a fall-back",
                       lk_error_message());
    if (!*warning->text) {
        *warning = lk_text_format("%s: %.400s", fallbacks[kind].outcome, lk_error_message());
        lk_report_line(device->warn, device->warn_context, "%s", warning->text);
    }
    return LK_OK;
}

#include "core/device/device.h"

lk_status lk_device_init(lk_device *device, const lk_backend *backend)
{
    device->backend = backend;
    device->unfused = lk_debugging("unfused");
    device->interprets = device->unfused || lk_debugging("interpreted");
    device->poison = lk_debugging("poison");
    return lk_check_debug_switches();
}

void lk_device_close(lk_device *device)
{
    if (!device)
        return;
    lk_device_release(device, device->arena);
    device->backend->close(device);
}

lk_status lk_device_allocate(lk_device *device, int64_t bytes, void **memory)
{
    return device->backend->allocate(device, lk_round_up(lk_imax(bytes, 1), LK_ALIGNMENT), memory);
}

void lk_device_release(lk_device *device, void *memory)
{
    device->backend->release(device, memory);
}

lk_status lk_device_upload(lk_device *device, void *to, const void *host, int64_t bytes)
{
    return bytes ? device->backend->upload(device, to, host, bytes) : LK_OK;
}

lk_status lk_device_download(lk_device *device, void *host, const void *from, int64_t bytes)
{
    return bytes ? device->backend->download(device, host, from, bytes) : LK_OK;
}

static void move_operands(lk_kernel *kernel, int64_t iterations)
{
    for (int o = 0; iterations != 0 && o < kernel->operand_count; o++)
        if (kernel->advances[o])
            kernel->operands[o].data =
                (char *)kernel->operands[o].data + iterations * kernel->advances[o];
}

lk_status lk_compiled_plan_walk(lk_device *device, const lk_compiled_plan *compiled, int first,
                                int end, lk_kernel_runner *run)
{
    for (lk_kernel *kernels = compiled->kernels; first < end; first = kernels[first].loop_end)
        for (int64_t iteration = 0; iteration < kernels[first].iterations; iteration++)
            for (int i = first; i < kernels[first].loop_end; i++) {
                kernels[i].iteration = iteration;
                move_operands(&kernels[i], iteration);
                lk_status status = run(device, &kernels[i]);
                move_operands(&kernels[i], -iteration);
                LK_TRY(status);
            }
    return LK_OK;
}

/* Streams, and moving bytes between host and GPU without either waiting for the other.
 *
 * An upload goes from pinned memory to the ring's twin on the copy stream, beside the step that is
 * still running. Only the short hop from there to its target takes its turn on the compute stream.
 */
#include "core/cuda/gpu.h"

#include <sched.h>
#include <string.h>

enum {
    SEGMENT_BYTES = 8 << 20,
    RING_BYTES = LK_RING_SEGMENTS * SEGMENT_BYTES,
    SMALL_BYTES = 1024, /* arrive sooner than two streams can be put in order */
};

lk_status lk_gpu_order(lk_gpu *gpu, CUstream earlier, CUstream later)
{
    LK_TRY(LK_DRIVER(cuEventRecord, gpu->handover, earlier));
    return LK_DRIVER(cuStreamWaitEvent, later, gpu->handover, 0);
}

/* Polls, because a collective whose peer has died never finishes, and says so only when asked. */
static lk_status await(lk_gpu *gpu, CUevent event)
{
    const lk_collective *collective = &gpu->device.collective;
    for (;;) {
        CUresult result = lk_driver.cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY)
            return lk_driver_status(result, "a kernel");
        if (collective->poll)
            LK_TRY(collective->poll(collective->context));
        sched_yield();
    }
}

lk_status lk_gpu_drain(lk_gpu *gpu)
{
    LK_TRY(LK_DRIVER(cuEventRecord, gpu->handover, gpu->compute));
    return await(gpu, gpu->handover);
}

void lk_gpu_settle(lk_gpu *gpu)
{
    lk_saved_error pending;
    lk_save_error(&pending, LK_FAILED);
    if (gpu->handover && gpu->compute && lk_gpu_drain(gpu) != LK_OK)
        lk_restore_error(&pending);
}

/* Room in the ring. The host waits only if the GPU is a whole ring behind. */
static lk_status take_room(lk_gpu *gpu, int64_t bytes, int64_t *offset)
{
    int64_t segment = lk_imax(gpu->ring_used - 1, 0) / SEGMENT_BYTES;
    if (gpu->ring_used + bytes > (segment + 1) * SEGMENT_BYTES) {
        LK_TRY(LK_DRIVER(cuEventRecord, gpu->segment_done[segment], gpu->compute));
        segment = (segment + 1) % LK_RING_SEGMENTS;
        LK_TRY(await(gpu, gpu->segment_done[segment]));
        gpu->ring_used = segment * SEGMENT_BYTES;
    }
    *offset = gpu->ring_used;
    gpu->ring_used += lk_round_up(bytes, LK_ALIGNMENT);
    return LK_OK;
}

lk_status lk_gpu_upload(lk_device *device, void *to, const void *host, int64_t bytes)
{
    lk_gpu *gpu = (lk_gpu *)device;
    LK_ENTER_CONTEXT(gpu);
    for (int64_t done = 0; done < bytes; done += SEGMENT_BYTES) {
        int64_t size = lk_imin(SEGMENT_BYTES, bytes - done), offset = 0;
        LK_TRY(take_room(gpu, size, &offset));
        const void *pinned = memcpy(gpu->pinned + offset, (const char *)host + done, size);
        CUdeviceptr target = (CUdeviceptr)to + done,
                    device_ring = (CUdeviceptr)gpu->device_ring + offset;
        if (size <= SMALL_BYTES) {
            LK_TRY(LK_DRIVER(cuMemcpyHtoDAsync, target, pinned, size, gpu->compute));
            continue;
        }
        LK_TRY(LK_DRIVER(cuMemcpyHtoDAsync, device_ring, pinned, size, gpu->copy));
        LK_TRY(lk_gpu_order(gpu, gpu->copy, gpu->compute));
        LK_TRY(LK_DRIVER(cuMemcpyDtoDAsync, target, device_ring, size, gpu->compute));
    }
    return LK_OK;
}

lk_status lk_gpu_download(lk_device *device, void *host, const void *from, int64_t bytes)
{
    lk_gpu *gpu = (lk_gpu *)device;
    LK_ENTER_CONTEXT(gpu);
    for (int64_t done = 0; done < bytes; done += SEGMENT_BYTES) {
        int64_t size = lk_imin(SEGMENT_BYTES, bytes - done), offset = 0;
        LK_TRY(take_room(gpu, size, &offset));
        LK_TRY(LK_DRIVER(cuMemcpyDtoHAsync, gpu->pinned + offset, (CUdeviceptr)from + done, size,
                         gpu->compute));
        LK_TRY(lk_gpu_drain(gpu));
        memcpy((char *)host + done, gpu->pinned + offset, size);
    }
    return LK_OK;
}

lk_status lk_gpu_start_readback(lk_device *device, int slot, const void *from, int64_t bytes)
{
    lk_gpu *gpu = (lk_gpu *)device;
    LK_ENTER_CONTEXT(gpu);
    LK_TRY(LK_DRIVER(cuMemcpyDtoHAsync, gpu->readback_slots[slot], (CUdeviceptr)from, bytes,
                     gpu->compute));
    return LK_DRIVER(cuEventRecord, gpu->readback_done[slot], gpu->compute);
}

lk_status lk_gpu_finish_readback(lk_device *device, int slot, void *host, int64_t bytes)
{
    lk_gpu *gpu = (lk_gpu *)device;
    LK_ENTER_CONTEXT(gpu);
    LK_TRY(await(gpu, gpu->readback_done[slot]));
    memcpy(host, gpu->readback_slots[slot], bytes);
    return LK_OK;
}

enum { EVENTS = 1 + LK_RING_SEGMENTS + LK_READBACK_SLOTS };

static CUevent *event_at(lk_gpu *gpu, int index)
{
    if (index < LK_RING_SEGMENTS)
        return &gpu->segment_done[index];
    return index < EVENTS - 1 ? &gpu->readback_done[index - LK_RING_SEGMENTS] : &gpu->handover;
}

lk_status lk_gpu_open_transfers(lk_gpu *gpu)
{
    enum {
        ORDINARY = 0,
        URGENT = -1
    }; /* a sum must not queue behind the kernels that it hides behind */
    LK_TRY(LK_DRIVER(cuStreamCreateWithPriority, &gpu->compute, CU_STREAM_NON_BLOCKING, ORDINARY));
    LK_TRY(LK_DRIVER(cuStreamCreateWithPriority, &gpu->copy, CU_STREAM_NON_BLOCKING, ORDINARY));
    LK_TRY(LK_DRIVER(cuStreamCreateWithPriority, &gpu->exchange, CU_STREAM_NON_BLOCKING, URGENT));
    for (int i = 0; i < EVENTS; i++)
        LK_TRY(LK_DRIVER(cuEventCreate, event_at(gpu, i), CU_EVENT_DISABLE_TIMING));
    LK_TRY(LK_DRIVER(cuMemHostAlloc, (void **)&gpu->pinned,
                     RING_BYTES + LK_READBACK_SLOTS * LK_READBACK_BYTES, 0));
    gpu->readback_slots = (char(*)[LK_READBACK_BYTES])(gpu->pinned + RING_BYTES);
    CUdeviceptr device_ring = 0;
    LK_TRY(LK_DRIVER(cuMemAlloc, &device_ring, RING_BYTES));
    gpu->device_ring = lk_device_pointer(device_ring);
    return LK_OK;
}

void lk_gpu_close_transfers(lk_gpu *gpu)
{
    if (gpu->device_ring)
        lk_driver.cuMemFree((CUdeviceptr)gpu->device_ring);
    if (gpu->pinned)
        lk_driver.cuMemFreeHost(gpu->pinned);
    for (int i = 0; i < EVENTS; i++)
        if (*event_at(gpu, i))
            lk_driver.cuEventDestroy(*event_at(gpu, i));
    CUstream streams[] = {gpu->compute, gpu->copy, gpu->exchange};
    for (int i = 0; i < 3; i++)
        if (streams[i])
            lk_driver.cuStreamDestroy(streams[i]);
}

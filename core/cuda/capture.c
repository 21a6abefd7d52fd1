/* Captures kernels as a CUDA graph in which each waits only for those whose memory it meets, so
 * that short kernels run beside long ones. A kernel may overtake only the last LK_OVERTAKEN. */
#include "core/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

enum { KEPT = 2 * LK_OVERTAKEN, MOST_ENDS = 8 };
_Static_assert(KEPT <= 64, "each kernel that is kept has a bit");

typedef struct access {
    uintptr_t start, end;
    bool writes;
} access;

typedef struct footprint {
    access accesses[LK_MAX_OPERANDS + 2];
    int access_count;
    uint64_t follows; /* bit n: it starts after the kernel n + 1 before it has ended */
    CUgraphNode ends[MOST_ENDS];
    size_t end_count;
} footprint;

struct lk_capture {
    footprint recent[KEPT];
    int64_t count;
};

static void find_accesses(const lk_gpu *gpu, const lk_kernel *kernel, footprint *f)
{
    for (int o = 0; o < kernel->operand_count; o++) {
        const lk_tensor *x = &kernel->operands[o];
        uintptr_t start = (uintptr_t)x->data;
        bool writes = lk_is_result(kernel, o);
        f->accesses[o] = (access){start, start + lk_span_of(x) * lk_dtypes[x->dtype].size, writes};
    }
    for (int i = 0; i < kernel->program.length; i++)
        if (lk_writes_operand(&kernel->program.code[i]))
            f->accesses[kernel->program.code[i].operand].writes = true;
    f->access_count = kernel->operand_count;
    uintptr_t workspace = (uintptr_t)kernel->workspace, handle = (uintptr_t)gpu->cudnn;
    if (kernel->workspace_bytes > 0)
        f->accesses[f->access_count++] =
            (access){workspace, workspace + kernel->workspace_bytes, true};
    /* The handle owns memory and streams, which any of its calls may use. */
    if (((const lk_gpu_task *)kernel->state)->uses_cudnn)
        f->accesses[f->access_count++] = (access){handle, handle + 1, true};
}

static bool conflict(const footprint *one, const footprint *other)
{
    for (const access *a = one->accesses; a < one->accesses + one->access_count; a++)
        for (const access *b = other->accesses; b < other->accesses + other->access_count; b++)
            if ((a->writes || b->writes) && a->start < b->end && b->start < a->end)
                return true;
    return false;
}

/* Makes what is captured next wait for the kernels that it must follow, and for no others. */
static lk_status await_conflicts(lk_gpu *gpu, footprint *own)
{
    const struct lk_capture *c = gpu->capture;
    CUgraphNode awaited[KEPT * MOST_ENDS];
    size_t count = 0;
    int overtaken = gpu->debug.in_order ? 0 : LK_OVERTAKEN;
    for (int back = 0; back < lk_imin(c->count, KEPT); back++) {
        const footprint *earlier = &c->recent[(c->count - 1 - back) % KEPT];
        if (own->follows >> back & 1 || (back < overtaken && !conflict(own, earlier)))
            continue;
        own->follows |= (earlier->follows << 1 | 1) << back;
        for (size_t i = 0; i < earlier->end_count; i++)
            awaited[count++] = earlier->ends[i];
    }
    return LK_DRIVER(cuStreamUpdateCaptureDependencies_v2, gpu->compute, count ? awaited : NULL,
                     NULL, count, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static lk_status capture_kernel(lk_device *device, const lk_kernel *kernel)
{
    lk_gpu *gpu = (lk_gpu *)device;
    struct lk_capture *c = gpu->capture;
    if (lk_op_is(kernel->op, LK_COLLECTIVE)) /* of one rank */
        return LK_OK;
    footprint own = {0};
    find_accesses(gpu, kernel, &own);
    LK_TRY(await_conflicts(gpu, &own));
    LK_TRY(lk_gpu_queue(device, kernel));

    const CUgraphNode *ends = NULL;
    LK_TRY(LK_DRIVER(cuStreamGetCaptureInfo_v3, gpu->compute, &(CUstreamCaptureStatus){0}, NULL,
                     NULL, &ends, &(const CUgraphEdgeData *){NULL}, &own.end_count));
    if (own.end_count > MOST_ENDS)
        return lk_fail(LK_FAILED, "a library's call ends in %zu branches", own.end_count);
    memcpy((void *)own.ends, (const void *)ends, own.end_count * sizeof(CUgraphNode));
    c->recent[c->count++ % KEPT] = own;
    return LK_OK;
}

static lk_status record(lk_gpu *gpu, const lk_compiled_plan *compiled, int first, int end,
                        CUgraph *graph)
{
    LK_TRY(LK_DRIVER(cuStreamBeginCapture, gpu->compute, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    lk_status status = lk_compiled_plan_walk(&gpu->device, compiled, first, end, capture_kernel);
    if (status == LK_OK) /* a capture must end with its branches joined */
        status = await_conflicts(gpu, &(footprint){{{0, UINTPTR_MAX, true}}, .access_count = 1});
    CUresult ended = lk_driver.cuStreamEndCapture(gpu->compute, graph);
    return status == LK_OK ? lk_driver_status(ended, "cuStreamEndCapture") : status;
}

lk_status lk_gpu_capture(lk_gpu *gpu, const lk_compiled_plan *compiled, int first, int end,
                         CUgraphExec *replayable)
{
    CUgraph graph = NULL;
    gpu->capture = lk_alloc(1, sizeof *gpu->capture);
    lk_status status = gpu->capture ? record(gpu, compiled, first, end, &graph) : LK_NO_MEMORY;
    free(gpu->capture);
    if (status == LK_OK)
        status = LK_DRIVER(cuGraphInstantiateWithFlags, replayable, graph, 0);
    if (graph)
        lk_driver.cuGraphDestroy(graph);
    return status;
}

/* Streams, events, copies and graphs. Nothing runs until the host asks about an event, and then
 * only what that event depends on, so a dependency that was not declared gives a wrong result.
 * Likewise, a graph runs its last nodes first wherever its edges allow. */
#include "tests/mock/mock.h"

#include <stdlib.h>
#include <string.h>

struct CUevent_st {
    CUstream stream;
    long position; /* it is reached when so many of the stream's operations are done */
    bool asked;
};

typedef struct nodes {
    CUgraphNode items[64];
    size_t count;
} nodes;

typedef struct operation {
    void (*work)(void *argument); /* NULL for a wait */
    struct CUevent_st awaited;
    size_t bytes;
    struct operation *next;
    nodes follows; /* in a graph */
    bool is_replayed;
    max_align_t argument[];
} operation;

struct CUstream_st {
    operation *first, *last;
    long queued, done;
    CUstream capture; /* a graph is a stream that never runs */
    nodes ends;       /* that its next node follows */
    bool is_compute, sum_is_pending;
};

bool is_stuck;
static CUstream capturing, exchange;

bool is_capturing(CUstream stream)
{
    return capturing && (!stream || stream == capturing);
}

static operation *append(CUstream stream, void (*work)(void *), const void *argument, size_t bytes)
{
    REQUIRE(stream);
    bool captured = stream->capture;
    stream = captured ? stream->capture : stream;
    operation *op = zeroed(sizeof *op + bytes);
    *op = (operation){.work = work, .bytes = bytes, .follows = stream->ends};
    if (captured)
        stream->ends = (nodes){{(CUgraphNode)op}, 1};
    if (bytes)
        memcpy(op->argument, argument, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = op;
    stream->last = op;
    stream->queued++;
    return op;
}

void enqueue(CUstream stream, void (*work)(void *argument), const void *argument, size_t bytes)
{
    append(stream, work, argument, bytes);
    stream->is_compute |= stream != exchange && bytes > 4 * sizeof(void *); /* more than a copy */
    if (stream == exchange) {
        exchange->sum_is_pending = true;
    } else if (stream->is_compute && exchange && exchange->sum_is_pending) {
        counts.overlapped_sums++;
        exchange->sum_is_pending = false;
    }
}

static void run_until(CUstream stream, long position)
{
    while (stream && stream->done < position && !is_stuck) {
        operation *op = stream->first;
        if (op->work)
            op->work(op->argument);
        else
            run_until(op->awaited.stream, op->awaited.position);
        stream->first = op->next;
        stream->done++;
        free(op);
    }
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = zeroed(sizeof **stream);
    exchange = priority < 0 ? *stream : exchange;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    for (operation *op = stream->first, *next = NULL; op; op = next) {
        next = op->next;
        free(op);
    }
    exchange = stream == exchange ? NULL : exchange;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    REQUIRE(flags == 0 && !is_capturing(stream));
    append(stream, NULL, NULL, 0)->awaited = *event;
    if (exchange && event->stream == exchange)
        exchange->sum_is_pending = false;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    *event = zeroed(sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    REQUIRE(!is_capturing(stream));
    *event = (struct CUevent_st){stream, stream->queued, false};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    REQUIRE(!is_capturing(NULL));
    if (!event->stream || (event->stream->done >= event->position && !is_stuck))
        return CUDA_SUCCESS;
    if (event->asked) { /* never at once, so that the caller's polling runs */
        set_device_memory_open(true);
        run_until(event->stream, event->position);
        set_device_memory_open(false);
        counts.idle_waits += !event->stream->first;
    }
    event->asked = true;
    return CUDA_ERROR_NOT_READY;
}

/* Every operation takes a millisecond. */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    REQUIRE(start->stream == end->stream && end->stream->done >= end->position);
    *milliseconds = (float)(end->position - start->position);
    return CUDA_SUCCESS;
}

typedef struct copy {
    void *to;
    const void *from; /* NULL sets bytes */
    size_t bytes;
    int value;
} copy;

static void run_copy(void *argument)
{
    const copy *c = argument;
    if (c->from)
        memcpy(c->to, c->from, c->bytes);
    else
        memset(c->to, c->value, c->bytes);
}

static CUresult queue_copy(CUstream stream, copy c, bool to_device, bool from_device)
{
    REQUIRE(is_device_memory(c.to, c.bytes) == to_device &&
            is_device_memory(c.from, c.bytes) == from_device);
    enqueue(stream, run_copy, &c, sizeof c);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    return queue_copy(stream, (copy){(void *)to, NULL, bytes, value}, true, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    counts.copy_stream_uploads += !stream->is_compute;
    return queue_copy(stream, (copy){(void *)to, from, bytes, 0}, true, false);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return queue_copy(stream, (copy){to, (void *)from, bytes, 0}, false, true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return queue_copy(stream, (copy){(void *)to, (void *)from, bytes, 0}, true, true);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    REQUIRE(!capturing && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    capturing = stream;
    stream->capture = zeroed(sizeof *stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    REQUIRE(capturing == stream);
    *graph = (CUgraph)stream->capture;
    capturing = stream->capture = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *ends,
                                           const CUgraphEdgeData *edges, size_t count,
                                           unsigned flags)
{
    REQUIRE(is_capturing(stream) && !edges && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    nodes *own = &stream->capture->ends;
    REQUIRE(count * sizeof *ends <= sizeof own->items);
    for (own->count = 0; own->count < count; own->count++)
        own->items[own->count] = ends[own->count];
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **ends,
                                const CUgraphEdgeData **edges, size_t *count)
{
    REQUIRE(is_capturing(stream) && status && !id && !graph && edges);
    *ends = stream->capture->ends.items;
    *count = stream->capture->ends.count;
    return CUDA_SUCCESS;
}

static void replay_after(const nodes *awaited, CUstream stream)
{
    for (size_t i = 0; i < awaited->count; i++) {
        operation *op = (operation *)awaited->items[i];
        if (op->is_replayed)
            continue;
        replay_after(&op->follows, stream);
        op->is_replayed = true;
        counts.overtakings += op->next && op->next->is_replayed;
        append(stream, op->work, op->argument, op->bytes);
    }
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    CUstream captured = (CUstream)graph, order = zeroed(sizeof *order);
    replay_after(&captured->ends, order);
    REQUIRE(flags == 0 && order->queued == captured->queued);
    *executable = (CUgraphExec)order;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    counts.graph_launches++;
    for (const operation *op = ((CUstream)executable)->first; op; op = op->next)
        enqueue(stream, op->work, op->argument, op->bytes);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return cuStreamDestroy((CUstream)graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return cuStreamDestroy((CUstream)executable);
}

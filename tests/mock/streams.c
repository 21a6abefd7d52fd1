/* Streams, events, copies and graphs. Nothing runs until the host asks about an event, and then
 * only what that event depends on, so a dependency that was not declared gives a wrong result.
 * Likewise, a graph runs its last nodes first wherever its edges allow. */
#include "tests/mock/mock.h"

#include <stdlib.h>
#include <string.h>

struct CUevent_st {
    CUcontext context;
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
    long searched; /* by which search for an ancestor */
    max_align_t argument[];
} operation;

struct CUstream_st {
    CUcontext context;
    operation *first, *last;
    long queued, done;
    CUstream capture; /* a graph is a stream that never runs */
    nodes ends;       /* that its next node follows */
    bool is_compute, sum_is_pending;
};

bool is_stuck;
static CUstream capturing, exchange;
static long captures;

bool is_capturing(CUstream stream)
{
    return capturing && (!stream || stream == capturing);
}

static operation *append(CUstream stream, void (*work)(void *), const void *argument, size_t bytes)
{
    bool captured = stream->capture;
    stream = captured ? stream->capture : stream;
    operation *op = zeroed(sizeof *op + bytes);
    *op = (operation){.work = work, .bytes = bytes, .follows = stream->ends};
    if (captured)
        stream->ends = (nodes){{(CUgraphNode)op}, 1};
    if (bytes)
        memcpy(op->argument, argument, bytes);
    if (stream->first)
        stream->last->next = op;
    else
        stream->first = op;
    stream->last = op;
    stream->queued++;
    return op;
}

void enqueue(CUstream stream, void (*work)(void *argument), const void *argument, size_t bytes)
{
    REQUIRE(stream->context == current_context());
    append(stream, work, argument, bytes);
    stream->is_compute |= stream != exchange && bytes > 4 * sizeof(void *); /* more than a copy */
    if (stream == exchange) {
        exchange->sum_is_pending = true;
    } else if (stream->is_compute && exchange && exchange->sum_is_pending) {
        counts.overlapped_sums++;
        exchange->sum_is_pending = false;
    }
}

static bool descends_from(const nodes *ends, CUgraphNode ancestor, long search)
{
    for (size_t i = 0; i < ends->count; i++) {
        operation *op = (operation *)ends->items[i];
        if (op->searched == search)
            continue;
        op->searched = search;
        if (ends->items[i] == ancestor || descends_from(&op->follows, ancestor, search))
            return true;
    }
    return false;
}

void follow_last_use(CUstream stream, last_use *last)
{
    static long searches;
    if (!is_capturing(stream))
        return;
    const nodes *ends = &stream->capture->ends;
    REQUIRE(last->capture != captures || descends_from(ends, last->node, ++searches));
    *last = (last_use){captures, ends->items[0]};
}

static void run_copy(void *argument);

static void run_until(CUstream stream, long position)
{
    while (stream && stream->done < position && !is_stuck) {
        operation *op = stream->first;
        if (!op->work)
            run_until(op->awaited.stream, op->awaited.position);
        else if (!is_dry() || op->work == run_copy)
            op->work(op->argument);
        stream->first = op->next;
        stream->done++;
        free(op);
    }
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = zeroed(sizeof **stream);
    (*stream)->context = current_context();
    exchange = priority < 0 ? *stream : exchange;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    REQUIRE(stream->context == current_context());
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
    REQUIRE(stream->context == current_context() && flags == 0 && !is_capturing(stream));
    append(stream, NULL, NULL, 0)->awaited = *event;
    if (exchange && event->stream == exchange)
        exchange->sum_is_pending = false;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    *event = zeroed(sizeof **event);
    (*event)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    REQUIRE(event->context == current_context());
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    REQUIRE(event->context == current_context() && stream->context == event->context);
    REQUIRE(!is_capturing(stream));
    *event = (struct CUevent_st){event->context, stream, stream->queued, false};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    REQUIRE(event->context == current_context() && !is_capturing(NULL));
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
    REQUIRE(start->context == current_context());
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
    if (is_dry())
        c = (copy){c.to, NULL, to_device ? 0 : c.bytes, 0};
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
    captures++;
    stream->capture = zeroed(sizeof *stream);
    stream->capture->context = current_context();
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
        if (op->next || error_in("graphs") == 1)
            append(stream, op->work, op->argument, op->bytes);
    }
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    if (getenv("MOCK_DECLINES"))
        return CUDA_ERROR_NOT_SUPPORTED;
    CUstream captured = (CUstream)graph, order = zeroed(sizeof *order);
    order->context = current_context();
    replay_after(&captured->ends, order);
    REQUIRE(flags == 0 && (order->queued == captured->queued || error_in("graphs") != 1));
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

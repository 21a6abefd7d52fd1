/* cuDNN. Every descriptor goes to the real library, with a description of an H100 in place of the
 * handle, so its own heuristics choose the engines and it builds the plans. Only running a plan is
 * done here. */
#include "tests/mock/descriptor.h"

#include <stdlib.h>
#include <string.h>

static const char h100[] =
    "{\"deviceName\": \"NVIDIA H100 80GB HBM3\", \"deviceVer\": 900, \"driverVer\": 13000,"
    " \"cudaDeviceId\": 0, \"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1,"
    " \"multiProcessorCount\": 132, \"smClockRateKHz\": 1980000, \"memClockRateKHz\": 2619000,"
    " \"totalGlobalMem\": 85017493504, \"l2CacheSize\": 52428800, \"warpSize\": 32,"
    " \"maxSharedMemoryPerBlock\": 49152, \"maxSharedMemoryPerBlockOptin\": 232448,"
    " \"reservedSharedMemoryPerBlock\": 1024, \"maxRegistersPerSM\": 65536,"
    " \"regsPerBlock\": 65536, \"maxCtasPerSM\": 32, \"maxThreadsPerSM\": 2048,"
    " \"maxThreadsPerBlock\": 1024, \"maxBlockSize\": [1024, 1024, 64],"
    " \"maxGridSize\": [2147483647, 65535, 65535]}";

struct cudnnContext {
    CUcontext context;
    cudaStream_t stream;
    last_use last;
};

static cudnnBackendDescriptor_t absent_card(void)
{
    static cudnnBackendDescriptor_t card;
    if (!card)
        REQUIRE(!REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card) &&
                !REAL(cudnnBackendSetAttribute)(card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                CUDNN_TYPE_CHAR, sizeof h100 - 1, h100) &&
                !REAL(cudnnBackendFinalize)(card));
    return card;
}

const attribute *attribute_of(const descriptor *d, cudnnBackendAttributeName_t name)
{
    const attribute *a = d->attributes;
    while (a && a->name != name)
        a = a->next;
    REQUIRE(a);
    return a;
}

const descriptor *part_of(const descriptor *d, cudnnBackendAttributeName_t name)
{
    return attribute_of(d, name)->values->part;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    *handle = zeroed(sizeof **handle);
    (*handle)->context = current_context();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    REQUIRE(handle->context == current_context());
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream)
{
    *stream = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *created)
{
    descriptor *d = *created = zeroed(sizeof *d);
    d->type = type;
    return REAL(cudnnBackendCreateDescriptor)(type, &d->real);
}

/* The record stays, because a plan outlives the descriptors that it was made from. */
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t destroyed)
{
    return REAL(cudnnBackendDestroyDescriptor)(((descriptor *)destroyed)->real);
}

static void record(descriptor *d, const attribute *header, const void *values)
{
    attribute *a = zeroed(sizeof *a + header->count * sizeof *a->values);
    *a = *header;
    a->next = d->attributes;
    d->attributes = a;
    if (a->type == CUDNN_TYPE_INT64 || a->type == CUDNN_TYPE_VOID_PTR ||
        a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        memcpy(a->values, values, a->count * sizeof *a->values);
    if (a->type == CUDNN_TYPE_DATA_TYPE || a->type == CUDNN_TYPE_CONVOLUTION_MODE ||
        a->type == CUDNN_TYPE_POINTWISE_MODE)
        memcpy(a->values, values, sizeof(int));
}

enum { MOST_PARTS = 256 };

static void unwrap(descriptor *const *parts, int64_t count, cudnnBackendDescriptor_t *real)
{
    REQUIRE(count <= MOST_PARTS);
    for (int64_t i = 0; i < count; i++)
        real[i] = parts[i]->real;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values)
{
    descriptor *d = target;
    cudnnBackendDescriptor_t real[MOST_PARTS];
    record(d, &(attribute){name, type, count}, values);
    if (type == CUDNN_TYPE_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        unwrap(values, count, real);
        values = (const void *)real;
    }
    return REAL(cudnnBackendSetAttribute)(d->real, name, type, count, values);
}

static const descriptor *graph_of(const descriptor *plan)
{
    return part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)->graph;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target)
{
    descriptor *d = target;
    bool is_plan = d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    if (is_plan || d->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
        if (getenv("MOCK_DECLINES"))
            return CUDNN_STATUS_NOT_SUPPORTED;
        cudnnBackendDescriptor_t card = absent_card();
        REQUIRE(current_context() &&
                !REAL(cudnnBackendSetAttribute)(d->real,
                                                is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP
                                                        : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                                CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &card));
    }
    cudnnStatus_t status = REAL(cudnnBackendFinalize)(d->real);
    if (is_plan && status == CUDNN_STATUS_SUCCESS)
        ++*(is_convolution(graph_of(d)) ? &counts.convolution_plans : &counts.attention_plans);
    return status;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *values)
{
    const descriptor *d = source;
    cudnnBackendDescriptor_t real[MOST_PARTS];
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && values) {
        descriptor **parts = values;
        for (int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < room; i++)
            parts[i]->graph = part_of(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        unwrap(parts, room, real);
        values = (void *)real;
    }
    return REAL(cudnnBackendGetAttribute)(d->real, name, type, room, count, values);
}

void *address_of(const descriptor *tensor, const descriptor *pack)
{
    const attribute *ids = attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    int64_t id = attribute_of(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID)->values->integer, i = 0;
    while (i < ids->count && ids->values[i].integer != id)
        i++;
    REQUIRE(i < ids->count);
    return attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->values[i].pointer;
}

lk_tensor read_tensor(const descriptor *tensor, const descriptor *pack)
{
    const attribute *dims = attribute_of(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS);
    int type = attribute_of(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE)->values->enumeration;
    lk_tensor x = {.data = address_of(tensor, pack),
                   .dtype = type == CUDNN_DATA_FLOAT  ? LK_F32
                            : type == CUDNN_DATA_HALF ? LK_F16
                                                      : LK_BF16,
                   .shape.rank = (int)dims->count};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        x.shape.dims[axis] = dims->values[axis].integer;
        x.strides[axis] = attribute_of(tensor, CUDNN_ATTR_TENSOR_STRIDES)->values[axis].integer;
    }
    int64_t alignment = attribute_of(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->values->integer;
    REQUIRE(is_device_memory(x.data, lk_span_of(&x) * lk_dtypes[x.dtype].size));
    REQUIRE((uintptr_t)x.data % alignment == 0);
    return x;
}

static bool has_note(const descriptor *plan, cudnnBackendNumericalNote_t wanted)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendDescriptor_t engine = NULL;
    int64_t count = 0;
    REQUIRE(!REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
            !REAL(cudnnBackendGetAttribute)(
                part_of(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)->real,
                CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) &&
            !REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                            CUDNN_TYPE_NUMERICAL_NOTE,
                                            CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes));
    REAL(cudnnBackendDestroyDescriptor)(engine);
    while (count > 0 && notes[count - 1] != wanted)
        count--;
    return count > 0;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executed,
                                  cudnnBackendDescriptor_t pack)
{
    const descriptor *plan = executed;
    int64_t bytes = 0;
    REQUIRE(handle->context == current_context());
    REQUIRE(!has_note(plan, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
    REQUIRE(!REAL(cudnnBackendGetAttribute)(plan->real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                            CUDNN_TYPE_INT64, 1, &(int64_t){0}, &bytes));
    if (bytes > 0)
        cuMemsetD8Async(attribute_of(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE)->values->integer,
                        0xFF, bytes, handle->stream);
    if (is_convolution(graph_of(plan)))
        queue_convolution(handle->stream, graph_of(plan), pack,
                          has_note(plan, CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
    else
        queue_attention(handle->stream, graph_of(plan), pack);
    follow_last_use(handle->stream, &handle->last); /* a handle owns memory and streams */
    return CUDNN_STATUS_SUCCESS;
}

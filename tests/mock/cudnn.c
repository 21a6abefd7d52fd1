/* cuDNN's convolutions by their definition. Tensors, windows, operations and variant packs also go
 * through the real library, which checks them without a GPU. Of the three engines that the
 * heuristic proposes, the first is not deterministic and the second uses tensor cores. For
 * attention it proposes none. */
#include "tests/mock/mock.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum { MOST_ATTRIBUTES = 32, MOST_VALUES = 64, WORKSPACE_BYTES = 4096 };
enum { ERRATIC, TENSOR_CORES, PLAIN, ENGINES };
enum { X, W, Y };

typedef struct descriptor {
    cudnnBackendDescriptorType_t type;
    cudnnBackendDescriptor_t real;
    bool final;
    int engine, count;
    struct descriptor *graph;
    struct attribute {
        cudnnBackendAttributeName_t name;
        int64_t count;
        union {
            int64_t integers[MOST_VALUES];
            void *pointers[MOST_VALUES];
            int enumeration;
        };
    } attributes[MOST_ATTRIBUTES];
} descriptor;

struct cudnnContext {
    cudaStream_t stream;
};

static const struct attribute *get(const descriptor *d, cudnnBackendAttributeName_t name)
{
    int i = 0;
    while (i < d->count && d->attributes[i].name != name)
        i++;
    REQUIRE(i < d->count);
    return &d->attributes[i];
}

static descriptor *part(const descriptor *d, cudnnBackendAttributeName_t name)
{
    return get(d, name)->pointers[0];
}

static bool is_convolution(const descriptor *graph)
{
    cudnnBackendDescriptorType_t type = part(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->type;
    return type >= CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR &&
           type <= CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    *handle = zeroed(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *created)
{
    descriptor *d = *created = zeroed(sizeof *d);
    d->type = type;
    bool needs_gpu = type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR ||
                     type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR ||
                     type == CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR ||
                     type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR ||
                     type == CUDNN_BACKEND_ENGINE_DESCRIPTOR ||
                     type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    return needs_gpu ? CUDNN_STATUS_SUCCESS : REAL(cudnnBackendCreateDescriptor)(type, &d->real);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t destroyed)
{
    descriptor *d = destroyed;
    cudnnStatus_t status =
        d->real ? REAL(cudnnBackendDestroyDescriptor)(d->real) : CUDNN_STATUS_SUCCESS;
    free(d);
    return status;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values)
{
    descriptor *d = target;
    REQUIRE(!d->final && d->count < MOST_ATTRIBUTES && count <= MOST_VALUES);
    struct attribute *a = &d->attributes[d->count++];
    bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    bool enumerated = type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_CONVOLUTION_MODE;
    *a = (struct attribute){.name = name, .count = count};
    memcpy(a->integers, values, count * (wide ? sizeof(int64_t) : enumerated ? sizeof(int) : 0));
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        REQUIRE((count == 1 || !d->real) && part(d, name)->final);
        values = &part(d, name)->real;
    }
    return d->real ? REAL(cudnnBackendSetAttribute)(d->real, name, type, count, values)
                   : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target)
{
    descriptor *d = target;
    d->final = true;
    counts.attention_graphs +=
        d->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && !is_convolution(d);
    return d->real ? REAL(cudnnBackendFinalize)(d->real) : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *values)
{
    const descriptor *d = source;
    descriptor **parts = values;
    if (d->real)
        return REAL(cudnnBackendGetAttribute)(d->real, name, type, room, count, values);
    REQUIRE(d->final);
    *count = 1;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        descriptor *graph = part(d, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        *count = getenv("MOCK_DECLINES") || !is_convolution(graph) ? 0 : ENGINES;
        REQUIRE(type == CUDNN_TYPE_BACKEND_DESCRIPTOR && room >= *count);
        for (int i = 0; i < *count; i++)
            *parts[i] = (descriptor){parts[i]->type, .final = true, .engine = i, .graph = graph};
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
        *parts[0] = (descriptor){parts[0]->type, .final = true, .engine = d->engine};
    } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *count = d->engine != PLAIN;
        *(cudnnBackendNumericalNote_t *)values = d->engine == ERRATIC
                                                     ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
                                                     : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    } else {
        REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64);
        *(int64_t *)values = WORKSPACE_BYTES;
    }
    return CUDNN_STATUS_SUCCESS;
}

/* With three axes of places, however many it was given with. */
typedef struct convolution {
    lk_tensor tensors[3];
    int64_t stride[3], dilation[3], before[3];
    int result;
    bool tf32;
} convolution;

static void right_align(int64_t *to, const int64_t *from, int64_t count, int64_t filler)
{
    for (int64_t i = 0; i < 3; i++)
        to[i] = i < 3 - count ? filler : from[i - (3 - count)];
}

static lk_tensor read_tensor(const descriptor *d, const descriptor *pack)
{
    const struct attribute *dims = get(d, CUDNN_ATTR_TENSOR_DIMENSIONS),
                           *strides = get(d, CUDNN_ATTR_TENSOR_STRIDES);
    int type = get(d, CUDNN_ATTR_TENSOR_DATA_TYPE)->enumeration;
    lk_tensor x = {.dtype = type == CUDNN_DATA_FLOAT  ? LK_F32
                            : type == CUDNN_DATA_HALF ? LK_F16
                                                      : LK_BF16,
                   .shape = {5, {dims->integers[0], dims->integers[1]}},
                   .strides = {strides->integers[0], strides->integers[1]}};
    right_align(x.shape.dims + 2, dims->integers + 2, dims->count - 2, 1);
    right_align(x.strides + 2, strides->integers + 2, dims->count - 2, 0);
    for (int i = 0; i < 3; i++)
        if (get(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->integers[i] ==
            get(d, CUDNN_ATTR_TENSOR_UNIQUE_ID)->integers[0])
            x.data = get(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->pointers[i];
    REQUIRE(is_device_memory(x.data, lk_shape_size(&x.shape) * lk_dtypes[x.dtype].size));
    REQUIRE((uintptr_t)x.data % get(d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->integers[0] == 0);
    return x;
}

/* The coordinates of an element, counted in C order, and its offset. */
static int64_t locate(const lk_tensor *x, int64_t element, int64_t *at)
{
    int64_t offset = 0;
    for (int axis = 4; axis >= 0; element /= x->shape.dims[axis--]) {
        at[axis] = element % x->shape.dims[axis];
        offset += at[axis] * x->strides[axis];
    }
    return offset;
}

/* Every term y += x * w of the forward pass is also a term of each gradient. */
static void convolve(void *argument)
{
    const convolution *c = argument;
    const lk_tensor *t = c->tensors, *result = &t[c->result];
    int64_t size = lk_shape_size(&result->shape),
            terms = lk_shape_size(&t[W].shape) / t[W].shape.dims[0];
    int64_t groups = t[X].shape.dims[1] / t[W].shape.dims[1], y[5], w[5], offsets[3];
    double *sums = zeroed(size * sizeof *sums);
    for (int64_t element = 0; element < lk_shape_size(&t[Y].shape); element++) {
        offsets[Y] = locate(&t[Y], element, y);
        for (int64_t term = 0; term < terms; term++) {
            offsets[W] = locate(&t[W], y[1] * terms + term, w);
            int64_t channel = y[1] / (t[Y].shape.dims[1] / groups) * t[W].shape.dims[1] + w[1];
            offsets[X] = y[0] * t[X].strides[0] + channel * t[X].strides[1];
            bool inside = true;
            for (int i = 0; i < 3; i++) {
                int64_t at = y[2 + i] * c->stride[i] + w[2 + i] * c->dilation[i] - c->before[i];
                inside &= at >= 0 && at < t[X].shape.dims[2 + i];
                offsets[X] += at * t[X].strides[2 + i];
            }
            int a = (c->result + 1) % 3, b = (c->result + 2) % 3;
            if (inside)
                sums[offsets[c->result]] += read_real(t[a].data, t[a].dtype, offsets[a], c->tf32) *
                                            read_real(t[b].data, t[b].dtype, offsets[b], c->tf32);
        }
    }
    for (int64_t i = 0; i < size; i++)
        write_real(result->data, result->dtype, i, sums[i]);
    free(sums);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack)
{
#define NAMES(prefix, x, w, y)                             \
    {                                                      \
        prefix##x, prefix##w, prefix##y, prefix##CONV_DESC \
    }
    static const cudnnBackendAttributeName_t names[][4] = {
        [X] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
        [W] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
        [Y] = NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
    };
    const descriptor *configuration = part(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const descriptor *operation = part(configuration->graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    REQUIRE(configuration->engine != ERRATIC && ((descriptor *)plan)->final &&
            ((descriptor *)pack)->final);
    convolution c = {
        .tf32 = configuration->engine == TENSOR_CORES,
        .result = operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? Y
                  : operation->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                      ? X
                      : W};
    for (int i = X; i <= Y; i++)
        c.tensors[i] = read_tensor(part(operation, names[c.result][i]), pack);
    const descriptor *window = part(operation, names[c.result][3]);
    int64_t rank = get(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)->integers[0];
    REQUIRE(get(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE)->enumeration == CUDNN_CROSS_CORRELATION);
    right_align(c.stride, get(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->integers, rank, 1);
    right_align(c.dilation, get(window, CUDNN_ATTR_CONVOLUTION_DILATIONS)->integers, rank, 1);
    right_align(c.before, get(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->integers, rank, 0);
    counts.convolutions++;
    cuMemsetD8Async(get(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE)->integers[0], 0xFF,
                    WORKSPACE_BYTES, handle->stream);
    enqueue(handle->stream, convolve, &c, sizeof c);
    return CUDNN_STATUS_SUCCESS;
}

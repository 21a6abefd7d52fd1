/* Convolutions through cuDNN's graph API. Tensors are described as it orders their axes, [batch,
 * channels, positions...], with the strides of channels last, which is what tensor cores want. */
#include "core/cuda/gpu.h"

enum { ENGINES_TRIED = 64, MOST_DESCRIPTORS = 8 + 2 * (1 + 3 * ENGINES_TRIED) };

typedef cudnnBackendDescriptor_t descriptor;

/* Builds descriptors one attribute at a time, and keeps the first failure. */
typedef struct builder {
    descriptor made[MOST_DESCRIPTORS];
    int count;
    lk_status status;
    descriptor plan;
} builder;

/* The names under which one of the three ops knows the kernel's operands, and its other attributes.
 */
typedef struct operation_form {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t operands[3], convolution, alpha, beta;
} operation_form;

#define FORM(type, prefix, result, first, second)                                              \
    {                                                                                          \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR,                               \
            {prefix##result, prefix##first, prefix##second}, prefix##CONV_DESC, prefix##ALPHA, \
            prefix##BETA                                                                       \
    }

static const operation_form forms[LK_OP_COUNT] = {
    [LK_OP_CONV] = FORM(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, Y, X, W),
    [LK_OP_CONV_INPUT_GRADIENT] =
        FORM(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, DY, W),
    [LK_OP_CONV_WEIGHT_GRADIENT] =
        FORM(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, DW, X, DY),
};

static const int64_t operand_ids[] = {1, 2, 3};

static descriptor create(builder *b, cudnnBackendDescriptorType_t type)
{
    if (b->status == LK_OK)
        b->status = LK_CUDNN(cudnnBackendCreateDescriptor, type, &b->made[b->count]);
    return b->status == LK_OK ? b->made[b->count++] : NULL;
}

static void set(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (b->status == LK_OK)
        b->status = LK_CUDNN(cudnnBackendSetAttribute, d, name, type, count, values);
}

static void attach(builder *b, descriptor d, cudnnBackendAttributeName_t name, descriptor part)
{
    set(b, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

static descriptor finalize(builder *b, descriptor d)
{
    if (b->status == LK_OK)
        b->status = LK_CUDNN(cudnnBackendFinalize, d);
    return d;
}

/* For the descriptors whose refusal only means "not supported". */
static bool is_accepted(const builder *b, descriptor d)
{
    return b->status == LK_OK && lk_cudnn.cudnnBackendFinalize(d) == CUDNN_STATUS_SUCCESS;
}

/* Returns how many values there were. */
static int64_t get(builder *b, descriptor d, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t room, void *values)
{
    int64_t count = 0;
    if (b->status == LK_OK)
        b->status = LK_CUDNN(cudnnBackendGetAttribute, d, name, type, room, &count, values);
    return b->status == LK_OK ? lk_imin(count, room) : 0;
}

static void release(void *descriptors)
{
    builder *b = descriptors;
    while (b->count > 0)
        lk_cudnn.cudnnBackendDestroyDescriptor(b->made[--b->count]);
}

static cudnnDataType_t data_type(lk_dtype dtype)
{
    return dtype == LK_F32   ? CUDNN_DATA_FLOAT
           : dtype == LK_F16 ? CUDNN_DATA_HALF
                             : CUDNN_DATA_BFLOAT16;
}

/* cuDNN has more and faster engines for two spatial axes than for three. */
static int first_place(const lk_kernel *kernel)
{
    for (int o = 0; o < 3; o++)
        if (kernel->operands[o].shape.dims[1] != 1)
            return 0;
    return kernel->attributes.window.before[0] == 0 && kernel->attributes.window.after[0] == 0;
}

static descriptor describe_tensor(builder *b, const lk_kernel *kernel, int operand)
{
    const lk_tensor *x = &kernel->operands[operand];
    int64_t contiguous[LK_MAX_RANK]; /* a view's own strides are arbitrary along axes of size 1 */
    lk_contiguous_strides(&x->shape, contiguous);
    int64_t dims[LK_MAX_RANK] = {x->shape.dims[0], x->shape.dims[4]},
            strides[LK_MAX_RANK] = {contiguous[0], 1};
    int rank = 2;
    for (int axis = 1 + first_place(kernel); axis <= LK_WINDOW_RANK; axis++, rank++) {
        dims[rank] = x->shape.dims[axis];
        strides[rank] = contiguous[axis];
    }
    descriptor d = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(b, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){data_type(x->dtype)});
    set(b, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, dims);
    set(b, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, strides);
    set(b, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &operand_ids[operand]);
    set(b, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
        &(int64_t){lk_alignment_of((uintptr_t)x->data, 32)});
    return finalize(b, d);
}

/* The groups follow from the weight having fewer channels than the input. */
static descriptor describe_window(builder *b, const lk_kernel *kernel)
{
    const lk_window *w = &kernel->attributes.window;
    int first = first_place(kernel);
    int64_t rank = LK_WINDOW_RANK - first;
    descriptor d = create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(b, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    set(b, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(b, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &rank);
    set(b, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank, w->before + first);
    set(b, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank, w->after + first);
    set(b, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, w->dilation + first);
    set(b, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, w->stride + first);
    return finalize(b, d);
}

/* NULL if cuDNN does not take it. */
static descriptor describe_graph(builder *b, const lk_gpu *gpu, const lk_kernel *kernel)
{
    const operation_form *form = &forms[kernel->op];
    descriptor operation = create(b, form->type);
    for (int o = 0; o < 3; o++)
        attach(b, operation, form->operands[o], describe_tensor(b, kernel, o));
    attach(b, operation, form->convolution, describe_window(b, kernel));
    set(b, operation, form->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    set(b, operation, form->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    if (!is_accepted(b, operation))
        return NULL;
    descriptor graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    attach(b, graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set(b, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->cudnn);
    return is_accepted(b, graph) ? graph : NULL;
}

/* On f32 data, tensor cores mean TF32. */
static bool is_faithful(builder *b, descriptor configuration, bool allows_tensor_cores)
{
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    descriptor engine = create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(b, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    int64_t count = get(b, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        LK_COUNT(notes), notes);
    for (int i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allows_tensor_cores))
            return false;
    return true;
}

static int64_t workspace_limit(const lk_kernel *kernel)
{
    int64_t bytes = 256 << 20;
    for (int o = 0; o < 3; o++)
        bytes += 2 * lk_tensor_bytes(&kernel->operands[o]);
    return bytes;
}

/* Takes the first engine that the heuristic proposes and that will do. */
static void choose_plan(builder *b, const lk_gpu *gpu, lk_kernel *kernel, descriptor graph,
                        cudnnBackendHeurMode_t mode)
{
    descriptor heuristic = create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR),
               configurations[ENGINES_TRIED];
    attach(b, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(b, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (!is_accepted(b, heuristic))
        return;
    for (int i = 0; i < ENGINES_TRIED; i++)
        configurations[i] = create(b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = get(b, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                        ENGINES_TRIED, configurations);
    for (int i = 0; i < count && !b->plan; i++) {
        if (!is_faithful(b, configurations[i],
                         kernel->operands->dtype != LK_F32 || gpu->device.tf32))
            continue;
        int64_t bytes = 0;
        descriptor plan = create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(b, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &gpu->cudnn);
        attach(b, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configurations[i]);
        if (is_accepted(b, plan) &&
            get(b, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) &&
            bytes <= workspace_limit(kernel)) {
            b->plan = plan;
            kernel->workspace_bytes = bytes;
        }
    }
}

static lk_status convolve(lk_gpu *gpu, const lk_kernel *kernel, void *descriptors)
{
    void *pointers[] = {kernel->operands[0].data, kernel->operands[1].data,
                        kernel->operands[2].data};
    builder b = {0};
    descriptor pack = create(&b, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, operand_ids);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, pointers);
    set(&b, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &kernel->workspace);
    finalize(&b, pack);
    if (b.status == LK_OK)
        b.status = LK_CUDNN(cudnnBackendExecute, gpu->cudnn, ((builder *)descriptors)->plan, pack);
    release(&b);
    return b.status;
}

lk_status lk_gpu_start_cudnn(lk_gpu *gpu)
{
    if (gpu->cudnn)
        return LK_OK;
    LK_TRY(lk_library_load(&lk_cudnn_library));
    LK_TRY(LK_CUDNN(cudnnCreate, &gpu->cudnn));
    return LK_CUDNN(cudnnSetStream, gpu->cudnn, gpu->compute);
}

lk_status lk_gpu_prepare_conv(lk_gpu *gpu, lk_region *region, lk_kernel *kernel)
{
    LK_TRY(lk_gpu_start_cudnn(gpu));
    lk_gpu_task *task = kernel->state;
    builder *b = task->descriptors = lk_region_alloc(region, 1, sizeof *b);
    if (!b)
        return LK_NO_MEMORY;
    task->release = release;
    descriptor graph = describe_graph(b, gpu, kernel);
    if (graph)
        choose_plan(b, gpu, kernel, graph, CUDNN_HEUR_MODE_A);
    if (graph && !b->plan)
        choose_plan(b, gpu, kernel, graph, CUDNN_HEUR_MODE_FALLBACK);
    task->call = b->plan ? convolve : NULL;
    task->uses_cudnn = b->plan;
    return b->status;
}

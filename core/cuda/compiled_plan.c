/* Prepares and runs a plan. From its second run on, each stretch of kernels between two collectives
 * is one CUDA graph. The collectives stay outside: NCCL wants all ranks to capture alike, and ranks
 * with different numbers of examples run different plans. */
#include "core/cuda/gpu.h"

#include "core/device/profile.h"

typedef struct replay {
    lk_gpu_module module;
    lk_gpu_task *tasks;
    CUgraphExec *graphs; /* by the first kernel of their stretch */
    bool warm;           /* libraries load code in their first call, which cannot be captured */
    bool refuses_capture;
} replay;

static lk_status offer_to_library(lk_gpu *gpu, lk_region *region, lk_kernel *kernel)
{
    bool is_matmul = kernel->op == LK_OP_MATMUL;
    const lk_tensor *x = kernel->operands;
    if (is_matmul ? gpu->debug.no_cublas : gpu->debug.no_cudnn)
        return LK_OK;
    if (!is_matmul && x->dtype == LK_F64) {
        lk_set_message("cuDNN has none in f64 with channels last");
        return lk_gpu_fall_back(gpu, LK_FALLBACK_CONV_TYPE);
    }
    if (is_matmul)
        LK_TRY(lk_gpu_prepare_matmul(gpu, region, kernel));
    else
        LK_TRY(lk_gpu_prepare_conv(gpu, region, kernel));
    if (((lk_gpu_task *)kernel->state)->call)
        return LK_OK;
    lk_set_message("%s declines %s %s from %s and %s", is_matmul ? "cuBLASLt" : "cuDNN",
                   lk_dtypes[x->dtype].name, lk_shape_text(x[0].shape).text,
                   lk_shape_text(x[1].shape).text, lk_shape_text(x[2].shape).text);
    return lk_gpu_fall_back(gpu, is_matmul ? LK_FALLBACK_MATMUL : LK_FALLBACK_CONV);
}

static lk_status prepare_task(lk_gpu *gpu, lk_gpu_module *module, lk_kernel *kernel)
{
    switch (kernel->op) {
    case LK_OP_MAP: return lk_gpu_print_program(gpu, module, kernel);
    case LK_OP_SCATTER_ADD: return lk_gpu_print_scatter(module, kernel);
    case LK_OP_ATTENTION:
    case LK_OP_ATTENTION_GRADIENT: return lk_gpu_prepare_attention(gpu, kernel);
    case LK_OP_MATMUL:
    case LK_OP_CONV:
    case LK_OP_CONV_INPUT_GRADIENT:
    case LK_OP_CONV_WEIGHT_GRADIENT:
        LK_TRY(offer_to_library(gpu, module->region, kernel));
        return ((lk_gpu_task *)kernel->state)->call ? LK_OK : lk_gpu_print_plain(module, kernel);
    default: return lk_gpu_print_plain(module, kernel);
    }
}

lk_status lk_gpu_prepare(lk_device *device, lk_compiled_plan *compiled, lk_kernel *kernel)
{
    LK_ENTER_CONTEXT(device);
    if (!compiled->state)
        compiled->state = lk_region_alloc(&compiled->region, 1, sizeof(replay));
    replay *r = compiled->state;
    lk_gpu_task *task = kernel->state = lk_region_alloc(&compiled->region, 1, sizeof *task);
    if (!r || !task)
        return LK_NO_MEMORY;
    r->module.region = &compiled->region;
    task->next = r->tasks;
    r->tasks = task;
    return lk_op_is(kernel->op, LK_COLLECTIVE) ? LK_OK
                                               : prepare_task((lk_gpu *)device, &r->module, kernel);
}

lk_status lk_gpu_finish(lk_device *device, lk_compiled_plan *compiled)
{
    replay *r = compiled->state;
    if (!r)
        return LK_OK;
    LK_ENTER_CONTEXT(device);
    r->graphs = lk_region_alloc(&compiled->region, compiled->count, sizeof(CUgraphExec));
    return r->graphs ? lk_module_load((lk_gpu *)device, &r->module) : LK_NO_MEMORY;
}

lk_status lk_gpu_queue(lk_device *device, const lk_kernel *kernel)
{
    lk_gpu *gpu = (lk_gpu *)device;
    const lk_gpu_task *task = kernel->state;
    if (lk_op_is(kernel->op, LK_COLLECTIVE) && device->collective.all_reduce)
        LK_TRY(lk_gpu_run_collective(gpu, kernel));
    if (task->call)
        LK_TRY(task->call(gpu, kernel, task->descriptors));
    for (const lk_gpu_launch *launch = task->launches; launch; launch = launch->next)
        LK_TRY(lk_module_launch(gpu, kernel, launch));
    return kernel->timing ? lk_gpu_mark(gpu, kernel->timing) : LK_OK;
}

static lk_status run_stretch(lk_gpu *gpu, const lk_compiled_plan *compiled, int first, int end)
{
    replay *r = compiled->state;
    CUgraphExec *graph = &r->graphs[first];
    if (!*graph && r->warm && !r->refuses_capture && !gpu->debug.no_graphs &&
        !lk_is_profiled(compiled)) {
        r->refuses_capture = lk_gpu_capture(gpu, compiled, first, end, graph) != LK_OK;
        if (r->refuses_capture)
            LK_TRY(lk_gpu_fall_back(gpu, LK_FALLBACK_GRAPH));
    }
    return *graph ? LK_DRIVER(cuGraphLaunch, *graph, gpu->compute)
                  : lk_compiled_plan_walk(&gpu->device, compiled, first, end, lk_gpu_queue);
}

static void forget_graphs(lk_gpu *gpu, const lk_compiled_plan *compiled)
{
    const replay *r = compiled->state;
    lk_gpu_settle(gpu);
    for (int i = 0; r->graphs && i < compiled->count; i++) {
        if (r->graphs[i])
            lk_driver.cuGraphExecDestroy(r->graphs[i]);
        r->graphs[i] = NULL;
    }
}

lk_status lk_gpu_run(lk_device *device, lk_compiled_plan *compiled)
{
    lk_gpu *gpu = (lk_gpu *)device;
    replay *r = compiled->state;

    if (!r)
        return LK_OK;
    LK_ENTER_CONTEXT(gpu);
    if (compiled->moved && r->warm)
        forget_graphs(gpu, compiled);
    if (lk_is_profiled(compiled))
        LK_TRY(lk_gpu_mark(gpu, NULL));
    for (int first = 0, end = 0; first < compiled->count; first = end + 1) {
        end = first;
        while (end < compiled->count && !(device->collective.all_reduce &&
                                          lk_op_is(compiled->kernels[end].op, LK_COLLECTIVE)))
            end++;
        if (end > first)
            LK_TRY(run_stretch(gpu, compiled, first, end));
        if (end < compiled->count)
            LK_TRY(lk_gpu_queue(device, &compiled->kernels[end]));
    }
    r->warm = true;
    LK_TRY(lk_gpu_finish_collectives(gpu));
    return lk_is_profiled(compiled) ? lk_gpu_read_marks(gpu) : LK_OK;
}

void lk_gpu_discard(lk_device *device, lk_compiled_plan *compiled)
{
    const replay *r = compiled->state;
    if (!r)
        return;
    LK_ENTER_CONTEXT(device);
    forget_graphs((lk_gpu *)device, compiled);
    for (const lk_gpu_task *task = r->tasks; task; task = task->next)
        if (task->release)
            task->release(task->descriptors);
    if (r->module.handle)
        lk_driver.cuModuleUnload(r->module.handle);
}

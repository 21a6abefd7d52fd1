/* Gathers a plan's generated functions into one module, and launches them. */
#include "core/cuda/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

extern const char lk_cuda_prelude[]; /* the build makes it from core/cuda/kernels/ */

static lk_status out_of_memory(void)
{
    return lk_fail(LK_NO_MEMORY, "out of memory: cannot print a CUDA kernel");
}

static lk_status open_text(lk_gpu_module *module)
{
    module->body = open_memstream(&module->text, &module->size);
    return module->body ? LK_OK : out_of_memory();
}

static bool close_text(lk_gpu_module *module)
{
    bool printed = !ferror(module->body);
    return fclose(module->body) == 0 && printed;
}

lk_status lk_module_begin(lk_gpu_module *module, int64_t threads)
{
    LK_TRY(open_text(module));
    module->threads = threads;
    fprintf(module->body,
            "{\n    const i64 t = THREAD;\n    if (t >= %" PRId64 ")\n        return;\n", threads);
    return LK_OK;
}

static const lk_gpu_function *intern(lk_gpu_module *module, int pointers)
{
    for (const lk_gpu_function *known = module->functions; known; known = known->next)
        if (known->pointers == pointers && strcmp(known->body, module->text) == 0)
            return known;
    lk_gpu_function *new = lk_region_alloc(module->region, 1, sizeof *new);
    const char *body = lk_region_copy(module->region, module->text, module->size + 1, 1);
    if (!new || !body)
        return NULL;
    *new = (lk_gpu_function){.body = body, .pointers = pointers, .next = module->functions};
    snprintf(new->name, sizeof new->name, "lk%d", module->function_count++);
    return module->functions = new;
}

lk_status lk_module_end(lk_gpu_module *module, const lk_kernel *kernel)
{
    fprintf(module->body, "}\n");
    bool printed = close_text(module);
    lk_gpu_launch launch = {printed ? intern(module, kernel->operand_count + 1) : NULL,
                            module->threads, NULL};
    free(module->text);
    lk_gpu_launch **last = &((lk_gpu_task *)kernel->state)->launches;
    while (*last)
        last = &(*last)->next;
    *last = launch.function ? lk_region_copy(module->region, &launch, 1, sizeof launch) : NULL;
    return *last ? LK_OK : out_of_memory();
}

static lk_status load_source(lk_gpu *gpu, lk_gpu_module *module, lk_region *scratch)
{
    char *binary = NULL;
    LK_TRY(lk_gpu_compile(gpu, module->text, scratch, &binary));
    LK_TRY(LK_DRIVER(cuModuleLoadData, &module->handle, binary));
    for (lk_gpu_function *function = module->functions; function; function = function->next)
        LK_TRY(LK_DRIVER(cuModuleGetFunction, &function->handle, module->handle, function->name));
    return LK_OK;
}

lk_status lk_module_load(lk_gpu *gpu, lk_gpu_module *module)
{
    if (!module->functions)
        return LK_OK;
    LK_TRY(open_text(module));
    fprintf(module->body, "#define BLOCK_THREADS %d\n%s", LK_BLOCK_THREADS, lk_cuda_prelude);
    for (const lk_gpu_function *function = module->functions; function; function = function->next)
        fprintf(module->body, "\nKERNEL(%s, %d)\n%s", function->name, function->pointers,
                function->body);
    bool printed = close_text(module);
    lk_region scratch = {0};
    lk_status status = printed ? load_source(gpu, module, &scratch) : out_of_memory();
    lk_region_free(&scratch);
    free(module->text);
    return status;
}

lk_status lk_module_launch(lk_gpu *gpu, const lk_kernel *kernel, const lk_gpu_launch *launch)
{
    void *pointers[LK_MAX_OPERANDS + 1], *arguments[] = {pointers};
    for (int o = 0; o < kernel->operand_count; o++)
        pointers[o] = kernel->operands[o].data;
    pointers[kernel->operand_count] = kernel->workspace;
    unsigned blocks = (unsigned)lk_ceil_div(launch->threads, LK_BLOCK_THREADS);
    return LK_DRIVER(cuLaunchKernel, launch->function->handle, blocks, 1, 1, LK_BLOCK_THREADS, 1, 1,
                     0, gpu->compute, arguments, NULL);
}

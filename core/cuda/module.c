/* Gathers a plan's generated functions into one module, and launches them. */
#include "core/cuda/gpu.h"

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

lk_status lk_module_begin(lk_gpu_module *module, const char *kind, lk_gpu_grid grid)
{
    module->kind = kind;
    module->grid = grid;
    return open_text(module);
}

static const lk_gpu_function *intern(lk_gpu_module *module, int pointers)
{
    const char *text = lk_region_format(module->region, "%d, %d, %d)\n{\n%s}\n", pointers,
                                        module->grid.threads, module->grid.resident, module->text);
    for (const lk_gpu_function *known = module->functions; text && known; known = known->next)
        if (strcmp(known->text, text) == 0)
            return known;
    lk_gpu_function *new = lk_region_alloc(module->region, 1, sizeof *new);
    if (!new || !text)
        return NULL;
    *new = (lk_gpu_function){.text = text, .next = module->functions};
    snprintf(new->name, sizeof new->name, "lk_%s_%d", module->kind, module->function_count++);
    return module->functions = new;
}

lk_status lk_module_end(lk_gpu_module *module, const lk_kernel *kernel)
{
    bool printed = close_text(module);
    lk_gpu_launch launch = {printed ? intern(module, kernel->operand_count + 1) : NULL,
                            module->grid, NULL};
    free(module->text);
    lk_gpu_launch **last = &((lk_gpu_task *)kernel->state)->launches;
    while (*last)
        last = &(*last)->next;
    *last = launch.function ? lk_region_copy(module->region, &launch, 1, sizeof launch) : NULL;
    return *last ? LK_OK : out_of_memory();
}

static lk_status load_source(lk_gpu *gpu, lk_gpu_module *module)
{
    lk_scoped_region scratch = {0};
    LK_TRY(lk_gpu_compile(gpu, module->text, &scratch, &module->handle));
    for (lk_gpu_function *function = module->functions; function; function = function->next)
        LK_TRY(LK_DRIVER(cuModuleGetFunction, &function->handle, module->handle, function->name));
    return LK_OK;
}

lk_status lk_module_load(lk_gpu *gpu, lk_gpu_module *module)
{
    if (!module->functions)
        return LK_OK;
    LK_TRY(open_text(module));
    fprintf(module->body, "#define ROUGH %d\n#define PTX %d\n%s", module->is_rough,
            !gpu->debug.no_ptx, lk_cuda_prelude);
    for (const lk_gpu_function *function = module->functions; function; function = function->next)
        fprintf(module->body, "\nKERNEL(%s, %s", function->name, function->text);
    lk_status status = close_text(module) ? load_source(gpu, module) : out_of_memory();
    free(module->text);
    return status;
}

lk_status lk_module_launch(lk_gpu *gpu, const lk_kernel *kernel, const lk_gpu_launch *launch)
{
    void *pointers[LK_MAX_OPERANDS + 1], *arguments[] = {pointers};
    for (int o = 0; o < kernel->operand_count; o++)
        pointers[o] = kernel->operands[o].data;
    pointers[kernel->operand_count] = kernel->workspace;
    return LK_DRIVER(cuLaunchKernel, launch->function->handle, (unsigned)launch->grid.blocks, 1, 1,
                     launch->grid.threads, 1, 1, 0, gpu->compute, arguments, NULL);
}

/* The CPU back end's table of functions. */
#include "core/cpu/cpu.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Denormal numbers cost a hundred cycles each, and decaying moments produce them by the million. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
#define get_float_mode _mm_getcsr
#define set_float_mode _mm_setcsr
#elif defined(__aarch64__) && !defined(__clang__)
enum { FLUSH_DENORMALS = 1 << 24 };
#define get_float_mode __builtin_aarch64_get_fpcr
#define set_float_mode __builtin_aarch64_set_fpcr
#else
enum { FLUSH_DENORMALS = 0 };
#define get_float_mode() 0U
#define set_float_mode(mode) (void)(mode)
#endif

static void flush_denormals(void)
{
    set_float_mode(get_float_mode() | FLUSH_DENORMALS);
}

static lk_status allocate(lk_device *device, int64_t bytes, void **memory)
{
    enum { HUGE_PAGE = 2 << 20 };
    (void)device;
    if (posix_memalign(memory, bytes < HUGE_PAGE ? LK_ALIGNMENT : HUGE_PAGE, bytes) != 0) {
        *memory = NULL;
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
    }
    if (bytes >= HUGE_PAGE)
        madvise(*memory, bytes, MADV_HUGEPAGE);
    memset(*memory, 0, bytes);
    return LK_OK;
}

static void release(lk_device *device, void *memory)
{
    (void)device;
    free(memory);
}

static lk_status copy(lk_device *device, void *to, const void *from, int64_t bytes)
{
    (void)device;
    memcpy(to, from, bytes);
    return LK_OK;
}

lk_status lk_cpu_reserve_scratch(lk_cpu *cpu, int64_t bytes)
{
    if (bytes <= cpu->scratch_bytes)
        return LK_OK;
    bytes = lk_round_up(bytes, LK_ALIGNMENT);
    void *larger = NULL;
    LK_TRY(allocate(&cpu->device, bytes * cpu->threads, &larger));
    free(cpu->scratch);
    cpu->scratch = larger;
    cpu->scratch_bytes = bytes;
    return LK_OK;
}

static void pool_example(const void *context, int64_t example, int thread)
{
    const lk_launch *launch = context;
    (void)thread;
    lk_cpu_simd(launch->cpu, launch->kernel->operands[0].dtype)->pool(launch->kernel, example);
}

static void run_pool(const lk_launch *launch)
{
    lk_team_run(launch->cpu->team, launch->kernel->operands[0].shape.dims[0], pool_example, launch);
}

static const struct {
    lk_status (*prepare)(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
    void (*run)(const lk_launch *launch);
} drivers[LK_OP_COUNT] = {
    [LK_OP_MAP] = {lk_cpu_prepare_program, lk_cpu_run_program},
    [LK_OP_MATMUL] = {lk_cpu_prepare_matmul, lk_cpu_run_matmul},
    [LK_OP_CONV] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_CONV_INPUT_GRADIENT] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_CONV_WEIGHT_GRADIENT] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_POOL] = {NULL, run_pool},
    [LK_OP_POOL_GRADIENT] = {NULL, run_pool},
};

static lk_status prepare(lk_device *device, lk_kernel *kernel, lk_region *region)
{
    if (!drivers[kernel->op].prepare)
        return LK_OK;
    return drivers[kernel->op].prepare((lk_cpu *)device, kernel, region);
}

static lk_status run(lk_device *device, const lk_kernel *kernels, int count)
{
    unsigned hosts_mode = get_float_mode();
    int hosts_blas_threads = lk_cpu_set_blas_threads(1);
    flush_denormals();
    lk_status status = LK_OK;
    for (const lk_kernel *kernel = kernels; kernel < kernels + count && status == LK_OK; kernel++) {
        const lk_tensor *x = kernel->operands;
        if (kernel->op == LK_OP_ALL_SUM)
            status = lk_device_all_sum(device, x->data, x->dtype, lk_shape_size(&x->shape));
        else
            drivers[kernel->op].run(&(lk_launch){(lk_cpu *)device, kernel});
    }
    set_float_mode(hosts_mode);
    lk_cpu_set_blas_threads(hosts_blas_threads);
    return status;
}

static void close_cpu(lk_device *device)
{
    lk_cpu *cpu = (lk_cpu *)device;
    lk_team_free(cpu->team);
    free(cpu->scratch);
    free(cpu);
}

static const lk_backend backend = {.name = "cpu",
                                   .close = close_cpu,
                                   .allocate = allocate,
                                   .release = release,
                                   .upload = copy,
                                   .download = copy,
                                   .prepare = prepare,
                                   .run = run};

lk_status lk_cpu_open(int threads, lk_device **device)
{
    const lk_instruction_set *instructions = NULL;
    LK_TRY(lk_instruction_set_choose(&instructions));
    lk_cpu *cpu = lk_alloc(1, sizeof *cpu);
    if (!cpu)
        return LK_NO_MEMORY;
    *cpu = (lk_cpu){.device.backend = &backend,
                    .instructions = instructions,
                    .threads = threads,
                    .blas_is_fit = lk_cpu_blas_is_fit(instructions)};
    snprintf(cpu->device.description.text, sizeof(lk_text), "%d CPU thread%s (%s)", threads,
             threads == 1 ? "" : "s", instructions->name);
    lk_status status = lk_team_create(threads, flush_denormals, &cpu->team);
    if (status == LK_OK)
        *device = &cpu->device;
    else
        free(cpu);
    return status;
}

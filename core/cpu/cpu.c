/* The CPU back end's table of functions. */
#include "core/cpu/cpu.h"

#include "core/base/clock.h"
#include "core/device/profile.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Kernels round to nearest and never trap, whatever their host has set. They flush denormal
 * numbers, which cost a hundred cycles each, and which decaying moments produce by the million. */
#if defined(__x86_64__)
enum { KERNELS_MODE = 0x9FC0 };
#define get_float_mode _mm_getcsr
#define set_float_mode _mm_setcsr
#elif defined(__aarch64__)
enum { KERNELS_MODE = 1 << 24 };

static unsigned get_float_mode(void)
{
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (unsigned)mode;
}

static void set_float_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
enum { KERNELS_MODE = 0 };
#define get_float_mode() 0U
#define set_float_mode(mode) (void)(mode)
#endif

static void set_kernels_mode(void)
{
    set_float_mode(KERNELS_MODE);
}

/* BLAS has one thread while any of the host's threads runs kernels. */
static void count_blas_user(int change)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int users, hosts_threads;
    pthread_mutex_lock(&lock);
    if (users == 0)
        hosts_threads = lk_cpu_set_blas_threads(1);
    users += change;
    if (users == 0)
        lk_cpu_set_blas_threads(hosts_threads);
    pthread_mutex_unlock(&lock);
}

static int64_t free_bytes(lk_device *device)
{
    (void)device;
    return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

static lk_status allocate(lk_device *device, int64_t bytes, void **memory)
{
    enum { HUGE_PAGE = 2 << 20 };
    /* The system may promise more than it has, and kill the process that then touches it. */
    if (bytes / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) ||
        posix_memalign(memory, bytes < HUGE_PAGE ? LK_ALIGNMENT : HUGE_PAGE, bytes) != 0) {
        *memory = NULL;
        return lk_fail(LK_NO_MEMORY, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
    }
    if (bytes >= HUGE_PAGE)
        madvise(*memory, bytes, MADV_HUGEPAGE);
    lk_cpu_touch((lk_cpu *)device, *memory, bytes);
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

static lk_status start_readback(lk_device *device, int slot, const void *from, int64_t bytes)
{
    return copy(device, ((lk_cpu *)device)->readback_slots[slot], from, bytes);
}

static lk_status finish_readback(lk_device *device, int slot, void *host, int64_t bytes)
{
    return copy(device, host, ((lk_cpu *)device)->readback_slots[slot], bytes);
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

static bool works_in_place(const lk_kernel *kernel)
{
    return kernel->op == LK_OP_POOL_GRADIENT && lk_pool_partitions(kernel);
}

typedef struct driver {
    lk_status (*prepare)(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
    void (*run)(const lk_launch *launch);
} driver;

static const driver drivers[LK_OP_COUNT] = {
    [LK_OP_MAP] = {lk_cpu_prepare_program, lk_cpu_run_program},
    [LK_OP_MATMUL] = {lk_cpu_prepare_matmul, lk_cpu_run_matmul},
    [LK_OP_GATHER] = {NULL, lk_cpu_run_gather},
    [LK_OP_SCATTER_ADD] = {NULL, lk_cpu_run_gather},
    [LK_OP_CONV] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_CONV_INPUT_GRADIENT] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_CONV_WEIGHT_GRADIENT] = {lk_cpu_prepare_conv, lk_cpu_run_conv},
    [LK_OP_POOL] = {lk_cpu_prepare_pool, lk_cpu_run_pool},
    [LK_OP_POOL_GRADIENT] = {lk_cpu_prepare_pool, lk_cpu_run_pool},
    [LK_OP_ATTENTION] = {lk_cpu_prepare_attention, lk_cpu_run_attention},
    [LK_OP_ATTENTION_GRADIENT] = {lk_cpu_prepare_attention, lk_cpu_run_attention},
};

static const lk_bf16_driver *bf16_driver_of(const lk_cpu *cpu, const lk_kernel *kernel)
{
    static const lk_bf16_driver *const by_op[LK_OP_COUNT] = {
        [LK_OP_MATMUL] = &lk_bf16_matmul,
        [LK_OP_CONV] = &lk_bf16_conv,
        [LK_OP_CONV_INPUT_GRADIENT] = &lk_bf16_conv,
        [LK_OP_CONV_WEIGHT_GRADIENT] = &lk_bf16_conv,
        [LK_OP_ATTENTION] = &lk_bf16_attention,
        [LK_OP_ATTENTION_GRADIENT] = &lk_bf16_attention,
    };
    const lk_bf16_driver *its = cpu->bf16 ? by_op[kernel->op] : NULL;
    const lk_tensor *x = kernel->operands;
    bool is_bf16 = its && x[1].dtype == LK_BF16 && x[2].dtype == LK_BF16 &&
                   (x[0].dtype == LK_BF16 || x[0].dtype == LK_F32);
    return is_bf16 && its->takes(cpu->bf16, kernel) ? its : NULL;
}

static driver driver_of(const lk_cpu *cpu, const lk_kernel *kernel)
{
    const lk_bf16_driver *bf16 = bf16_driver_of(cpu, kernel);
    if (bf16)
        return (driver){bf16->prepare, bf16->run};
    if (kernel->matmul_operands)
        return (driver){lk_cpu_prepare_epilogue, lk_cpu_run_epilogue};
    if (lk_cpu_must_widen(kernel))
        return (driver){lk_cpu_prepare_widened, lk_cpu_run_widened};
    if (lk_op_is(kernel->op, LK_CONVOLUTION) && kernel->operands->dtype != LK_F64 &&
        lk_cpu_suits_winograd(kernel))
        return kernel->op == LK_OP_CONV_WEIGHT_GRADIENT
                   ? (driver){lk_cpu_prepare_winograd_weight, lk_cpu_run_winograd_weight}
                   : (driver){lk_cpu_prepare_winograd, lk_cpu_run_winograd};
    return drivers[kernel->op];
}

lk_status lk_cpu_prepare(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    /* Not before they are needed: AMX makes the signal frames of the host's threads larger. */
    if (!cpu->bf16_is_started && bf16_driver_of(cpu, kernel)) {
        LK_TRY(lk_bf16_start(cpu->bf16));
        cpu->bf16_is_started = true;
    }
    driver its = driver_of(cpu, kernel);
    return its.prepare ? its.prepare(cpu, kernel, region) : LK_OK;
}

void lk_cpu_run(const lk_launch *launch)
{
    driver_of(launch->cpu, launch->kernel).run(launch);
}

static lk_status prepare(lk_device *device, lk_compiled_plan *compiled, lk_kernel *kernel)
{
    return lk_op_is(kernel->op, LK_COLLECTIVE)
               ? LK_OK
               : lk_cpu_prepare((lk_cpu *)device, kernel, &compiled->region);
}

static lk_status run_kernel(lk_device *device, const lk_kernel *kernel)
{
    if (lk_op_is(kernel->op, LK_COLLECTIVE))
        return lk_cpu_run_collective(device, kernel);
    lk_cpu_run(&(lk_launch){(lk_cpu *)device, kernel});
    return LK_OK;
}

static lk_status time_kernel(lk_device *device, const lk_kernel *kernel)
{
    double started = lk_now();
    LK_TRY(run_kernel(device, kernel));
    kernel->timing->seconds += lk_now() - started;
    kernel->timing->calls++;
    return LK_OK;
}

lk_status lk_cpu_call_as_kernel(lk_status (*function)(void *context), void *context)
{
    unsigned hosts_mode = get_float_mode();
    set_float_mode(KERNELS_MODE);
    lk_status status = function(context);
    set_float_mode(hosts_mode);
    return status;
}

static lk_status run(lk_device *device, lk_compiled_plan *compiled)
{
    unsigned hosts_mode = get_float_mode();
    count_blas_user(1);
    set_kernels_mode();
    lk_status status = lk_compiled_plan_walk(device, compiled, 0, compiled->count,
                                             lk_is_profiled(compiled) ? time_kernel : run_kernel);
    set_float_mode(hosts_mode);
    count_blas_user(-1);
    return lk_cpu_finish_collectives(device, status);
}

static void close_cpu(lk_device *device)
{
    lk_cpu *cpu = (lk_cpu *)device;
    lk_thread_pool_free(cpu->pool);
    free(cpu->scratch);
    free(cpu);
}

static const lk_backend backend = {.close = close_cpu,
                                   .allocate = allocate,
                                   .release = release,
                                   .upload = copy,
                                   .download = copy,
                                   .copy = copy,
                                   .free_bytes = free_bytes,
                                   .start_readback = start_readback,
                                   .finish_readback = finish_readback,
                                   .instruction_bytes = 0.5,
                                   .takes_rows = lk_cpu_takes_rows,
                                   .works_in_place = works_in_place,
                                   .takes_epilogue = lk_cpu_takes_epilogue,
                                   .prepare = prepare,
                                   .finish = lk_cpu_compile,
                                   .discard = lk_cpu_discard_code,
                                   .run = run};

lk_status lk_cpu_open(int threads, lk_device **device)
{
    const lk_instruction_set *instructions = NULL;
    LK_TRY(lk_instruction_set_choose(&instructions));
    lk_cpu *cpu = lk_alloc(1, sizeof *cpu);
    if (!cpu)
        return LK_NO_MEMORY;
    /* With the widest vectors OpenBLAS is never faster, so its kernel is no part of the kind. */
    const lk_simd *simd = instructions->by_type[LK_F32];
    *cpu = (lk_cpu){.instructions = instructions,
                    .bf16 = lk_bf16_kernels_of(instructions),
                    .threads = threads,
                    .blas_is_fit = simd->width < 16 && lk_cpu_blas_is_fit(instructions)};
    bool lacks_blas = simd->width < 8 && !cpu->blas_is_fit; /* which matters to narrow vectors */
    cpu->device.description = lk_text_format(
        "%d CPU thread%s (%s%s)", threads, threads == 1 ? "" : "s", instructions->name,
        lacks_blas ? ", without OpenBLAS: see lockstep doctor" : "");
    cpu->device.kind = lk_cpu_kind(cpu);
    lk_status status = lk_device_init(&cpu->device, &backend);
    if (status == LK_OK)
        status = lk_thread_pool_create(threads, set_kernels_mode, &cpu->pool);
    if (status == LK_OK)
        *device = &cpu->device;
    else
        free(cpu);
    return status;
}

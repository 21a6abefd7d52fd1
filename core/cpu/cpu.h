/* The CPU back end. Each sum is added up in an order that follows from shapes alone, so its bits do
 * not depend on the number of threads. */
#ifndef LK_CORE_CPU_CPU_H
#define LK_CORE_CPU_CPU_H

#include "core/base/thread_pool.h"
#include "core/cpu/open.h"
#include "core/cpu/simd.h"

typedef struct lk_cpu {
    lk_device device;
    const lk_instruction_set *instructions;
    const lk_bf16_kernels *bf16; /* if the processor has instructions for it */
    bool bf16_is_started, jit_is_checked;
    bool blas_is_fit;
    bool uses_blas; /* since some plan does */
    lk_thread_pool *pool;
    int threads;
    bool spans_numa_nodes; /* and its threads are bound to them */
    char *scratch;         /* scratch_bytes for each thread */
    int64_t scratch_bytes;
    char readback_slots[LK_READBACK_SLOTS][LK_READBACK_BYTES];
} lk_cpu;

/* Zeroes new memory. A page lands on the NUMA node of the thread that touches it first. */
void lk_cpu_touch(const lk_cpu *cpu, void *memory, int64_t bytes);

/* Makes sure, while a kernel is prepared, that each thread will have so much memory of its own. */
lk_status lk_cpu_reserve_scratch(lk_cpu *cpu, int64_t bytes);

static inline char *lk_cpu_scratch(const lk_cpu *cpu, int thread)
{
    return cpu->scratch + thread * cpu->scratch_bytes;
}

static inline const lk_simd *lk_cpu_simd(const lk_cpu *cpu, lk_dtype dtype)
{
    return cpu->instructions->by_type[lk_dtypes[dtype].compute_type];
}

static inline char *lk_element_at(const lk_tensor *tensor, int64_t offset)
{
    return (char *)tensor->data + offset * lk_dtypes[tensor->dtype].size;
}

/* Combines two or more `rows` of x, each of the result's size, pairwise. Spoils x. */
void lk_cpu_fold(const lk_cpu *cpu, lk_scalar_op op, const lk_tensor *result, void *x,
                 int64_t rows);

/* What most tasks are given. */
typedef struct lk_launch {
    const lk_cpu *cpu;
    const lk_kernel *kernel;
} lk_launch;

/* Any kernel but a collective, through its driver. */
lk_status lk_cpu_prepare(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
void lk_cpu_run(const lk_launch *launch);

/* Makes machine code for a plan's programs, where it can. */
lk_status lk_cpu_compile(lk_device *device, lk_compiled_plan *plan);
void lk_cpu_discard_code(lk_device *device, lk_compiled_plan *plan);

lk_status lk_cpu_run_collective(lk_device *device, const lk_kernel *kernel);

/* Ends each run, whose status it is given. */
lk_status lk_cpu_finish_collectives(lk_device *device, lk_status status);

/* It takes the kernels that gain by it. The others are widened, which is the definition. */
typedef struct lk_bf16_driver {
    bool (*takes)(const lk_bf16_kernels *bf16, const lk_kernel *kernel);
    lk_status (*prepare)(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
    void (*run)(const lk_launch *launch);
} lk_bf16_driver;

extern const lk_bf16_driver lk_bf16_matmul, lk_bf16_conv, lk_bf16_attention;

bool lk_cpu_takes_rows(const lk_shape *shape, int64_t length, bool columns);
bool lk_cpu_takes_epilogue(const lk_kernel *matmul);
bool lk_cpu_must_widen(const lk_kernel *kernel);
bool lk_cpu_pool_fits_scratch(const lk_kernel *kernel);
bool lk_cpu_suits_winograd(const lk_kernel *kernel);
lk_status lk_cpu_prepare_widened(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_program(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_matmul(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_epilogue(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_attention(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_conv(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_winograd(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_winograd_weight(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
lk_status lk_cpu_prepare_pool(lk_cpu *cpu, lk_kernel *kernel, lk_region *region);
void lk_cpu_run_pool(const lk_launch *launch);
void lk_cpu_run_program(const lk_launch *launch);
void lk_cpu_run_matmul(const lk_launch *launch);
void lk_cpu_run_epilogue(const lk_launch *launch);
void lk_cpu_run_attention(const lk_launch *launch);
void lk_cpu_run_conv(const lk_launch *launch);
void lk_cpu_run_winograd(const lk_launch *launch);
void lk_cpu_run_winograd_weight(const lk_launch *launch);
void lk_cpu_run_gather(const lk_launch *launch);
void lk_cpu_run_widened(const lk_launch *launch);

/* Into how many blocks of whole rows a prepared matmul may be cut, or 0 if that is slower. */
int64_t lk_cpu_matmul_row_blocks(const lk_cpu *cpu, const lk_kernel *kernel);

/* One such block, with the rows of all batches counted together. It also fetches a list that ends
 * with an empty part. */
void lk_cpu_multiply_rows(const lk_launch *launch, int64_t first, int64_t end, lk_upcoming *also,
                          int thread);

/* All that the bits of its results depend on. */
lk_text lk_cpu_kind(const lk_cpu *cpu);

/* Whether OpenBLAS uses the processor's best instructions and may be called from many threads. */
bool lk_cpu_blas_is_fit(const lk_instruction_set *instructions);

/* Sets how many threads a call to OpenBLAS uses, and returns the number before. */
int lk_cpu_set_blas_threads(int threads);

#endif

/* A mock H100, so that the CUDA back end can run where there is no GPU. It replaces the calls of
 * NVIDIA's libraries that need a device, and leaves the rest to the real libraries: NVRTC checks
 * every kernel, and cuDNN plans every convolution and attention. It shows that we use them as they
 * are documented; only a GPU can show that they behave so.
 *
 *   MOCK_GPUS          how many it shows (1); "own" gives each rank a different single one
 *   MOCK_PROCESSORS    the multiprocessors of each (132)
 *   MOCK_BYTES         the memory of each
 *   MOCK_DRIVER        the driver's version, such as 13000
 *   MOCK_DRY           if set, no work is done and downloads give zeros, so any job is small enough
 *   MOCK_GENERATES     if set, or if dry, NVRTC also optimizes each kernel and generates its code
 *   MOCK_DECLINES      if set, cuBLASLt and cuDNN find no algorithm, and no graph is instantiated
 *   MOCK_SPOILS        what gives wrong values: matmul, convolution, attention, kernels or graphs
 *   MOCK_NCCL_FAILS    the collective, counted from 1, at which the last rank's network breaks
 *   MOCK_NCCL_FREEZES  the one at which that rank freezes, and for which the others wait
 *   MOCK_NCCL_HANGS    the call that the last rank freezes in: 1 initialises, and 2 connects
 *   MOCK_REPORT        a file to which each process adds a line of JSON with its counts */
#ifndef LK_TESTS_MOCK_H
#define LK_TESTS_MOCK_H

#include "core/base/tensor.h"

#include <cuda.h>
#include <dlfcn.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* For what a real library would refuse, or would get wrong in silence. */
#define REQUIRE(condition) ((condition) ? (void)0 : mock_abort(#condition, __FILE__, __LINE__))
_Noreturn void mock_abort(const char *condition, const char *file, int line);

void *zeroed(size_t bytes);
long setting(const char *name, long otherwise);
bool is_dry(void);

/* The factor that a kind of work is wrong by: 1, unless MOCK_SPOILS names it. */
double error_in(const char *work);

/* Of the calling thread, which must have one. */
CUcontext current_context(void);
CUdevice current_gpu(void);

/* Queues `work`, with a copy of its argument. It runs as late as the order of streams allows, and
 * only while it runs can device memory be touched. */
void enqueue(CUstream stream, void (*work)(void *argument), const void *argument, size_t bytes);
bool is_capturing(CUstream stream);

/* Requires that what was captured last follows the `last` use in the same graph, and replaces it.
 */
typedef struct last_use {
    long capture;
    CUgraphNode node;
} last_use;

void follow_last_use(CUstream stream, last_use *last);

/* As host.cuh has it. */
typedef struct thread_state {
    unsigned thread, block, size;
    void (*barrier)(void);
} thread_state;

typedef void kernel_function(void *const *pointers);
void run_blocks(kernel_function *function, void *const *pointers, thread_state *state,
                unsigned blocks, unsigned size);

void set_device_memory_open(bool open);
bool is_device_memory(const void *start, size_t bytes);
int current_gpu_identity(void);

/* As arithmetic on the device would read and round them. */
double read_real(const void *data, lk_dtype dtype, int64_t index, bool tf32);
void write_real(void *data, lk_dtype dtype, int64_t index, double value);

extern bool is_stuck; /* in a sum that will never end */

/* After an idle wait the compute stream had nothing left to do. After an overlapped sum it was
 * given more work before it had to wait for that sum. */
/* clang-format off */
#define COUNTS(X)                                                                                 \
    X(gpu) X(bytes_in_use) X(allocations) X(compilations) X(compiled_kernels)                     \
    X(convolution_plans) X(attention_plans) X(launches) X(graph_launches) X(products)             \
    X(convolutions) X(attentions) X(sums) X(copy_stream_uploads) X(idle_waits)                    \
    X(overlapped_sums) X(overtakings)
#define COUNT_MEMBER(name) long name;

extern struct counts { COUNTS(COUNT_MEMBER) } counts;
/* clang-format on */

#endif

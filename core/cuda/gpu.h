/* The CUDA back end. Matmuls go to cuBLASLt and convolutions to cuDNN. Everything else, and
 * whatever those decline, is printed as CUDA C++ and compiled by NVRTC, one module for each plan.
 *
 * Every choice follows from shapes alone, never from timing or free memory, and nothing adds
 * atomically, so a run repeats to the bit on one kind of GPU. */
#ifndef LK_CORE_CUDA_GPU_H
#define LK_CORE_CUDA_GPU_H

#include "core/cuda/libraries.h"
#include "core/cuda/open.h"

#include <stdio.h>

enum { LK_BLOCK_THREADS = 256, LK_RING_SEGMENTS = 8, LK_MARKS = 512, LK_OVERTAKEN = 32 };

typedef struct lk_gpu_timestamp {
    void *event;
    struct lk_timing *ended; /* of the kernel before it */
} lk_gpu_timestamp;

/* Each is a word in LOCKSTEP_DEBUG. All but `strict` turn a part off, to bisect a wrong value. */
#define LK_GPU_SWITCHES(X) \
    X(strict) X(no_graphs) X(in_order) X(no_flash) X(no_cudnn) X(no_cublas) X(no_ptx) X(no_cache)
#define LK_GPU_SWITCH_MEMBER(name) bool name;

typedef struct lk_gpu {
    lk_device device;
    int number;
    CUdevice id;
    CUcontext context;
    int architecture; /* 90 for sm_90 */
    int processors;
    struct {
        LK_GPU_SWITCHES(LK_GPU_SWITCH_MEMBER)
    } debug;
    cublasLtHandle_t cublas;
    cudnnHandle_t cudnn; /* from its first use on */

    struct lk_known_attention *attentions;
    struct lk_capture *capture; /* while there is one */

    CUstream compute, copy, exchange;
    CUevent handover; /* from one stream to another, or to the host */

    /* Transfers pass through a ring of pinned memory, and uploads through a second one on the
     * device.
     */
    char *pinned, *device_ring;
    int64_t ring_used;
    CUevent segment_done[LK_RING_SEGMENTS];

    char (*readback_slots)[LK_READBACK_BYTES]; /* pinned */
    CUevent readback_done[LK_READBACK_SLOTS];

    lk_gpu_timestamp marks[LK_MARKS];
    int mark_count;
} lk_gpu;

/* fallback.c. Warns, once for each kind, that the work takes a slower way for the reason in the
 * thread's message. Under `strict` that is an error, unless it is a known limit of a library. */
lk_status lk_gpu_fall_back(lk_gpu *gpu, lk_fallback kind);

/* self_test.c */
lk_status lk_gpu_self_test(lk_device *device, lk_dtype dtype, bool trusts_cache);

/* cache.c keeps bytes on disk under a text that says all that they depend on. NULL is a miss. */
char *lk_gpu_cache_read(const lk_gpu *gpu, lk_region *region, const char *key);
void lk_gpu_cache_remove(lk_region *region, const char *key);
lk_status lk_gpu_cache_write(lk_gpu *gpu, lk_region *region, const char *key, const char *bytes,
                             size_t size);

/* transfer.c */
lk_status lk_gpu_open_transfers(lk_gpu *gpu);
void lk_gpu_close_transfers(lk_gpu *gpu);
lk_status lk_gpu_upload(lk_device *device, void *to, const void *host, int64_t bytes);
lk_status lk_gpu_download(lk_device *device, void *host, const void *from, int64_t bytes);
lk_status lk_gpu_start_readback(lk_device *device, int slot, const void *from, int64_t bytes);
lk_status lk_gpu_finish_readback(lk_device *device, int slot, void *host, int64_t bytes);

/* What is queued on `later` from now on waits for what has been queued on `earlier`. */
lk_status lk_gpu_order(lk_gpu *gpu, CUstream earlier, CUstream later);

/* Waits for the compute stream. */
lk_status lk_gpu_drain(lk_gpu *gpu);

/* Drains it before something is freed, and leaves the thread's message as it is. */
void lk_gpu_settle(lk_gpu *gpu);

/* collective.c */
lk_status lk_gpu_run_collective(lk_gpu *gpu, const lk_kernel *kernel);
lk_status lk_gpu_finish_collectives(lk_gpu *gpu); /* ends each run */

/* events.c */
lk_timer lk_gpu_timer(lk_gpu *gpu);
/* For a profile: a mark before the first kernel and after each. Reading waits for them all. */
lk_status lk_gpu_mark(lk_gpu *gpu, struct lk_timing *ended);
lk_status lk_gpu_read_marks(lk_gpu *gpu);
void lk_gpu_forget_marks(lk_gpu *gpu);

typedef struct lk_gpu_grid {
    int64_t blocks;
    int threads;  /* in a block */
    int resident; /* blocks that a multiprocessor must have registers for; 0 leaves that open */
} lk_gpu_grid;

/* One launch of a generated function, which takes the kernel's operands and then its workspace. */
typedef struct lk_gpu_launch {
    const struct lk_gpu_function *function;
    lk_gpu_grid grid;
    struct lk_gpu_launch *next;
} lk_gpu_launch;

/* A kernel's state: a call into a library, or else launches. */
typedef struct lk_gpu_task {
    lk_status (*call)(lk_gpu *gpu, const lk_kernel *kernel, void *descriptors);
    void (*release)(void *descriptors);
    void *descriptors;
    bool uses_cudnn;
    lk_gpu_launch *launches;
    struct lk_gpu_task *next;
} lk_gpu_task;

typedef struct lk_gpu_function {
    char name[32];
    const char *text; /* all that follows its name */
    CUfunction handle;
    struct lk_gpu_function *next;
} lk_gpu_function;

/* The generated functions of one plan. */
typedef struct lk_gpu_module {
    lk_region *region;
    lk_gpu_function *functions;
    int function_count;
    CUmodule handle;
    bool is_rough; /* it has 16-bit operands, so exp and tanh may lose a few bits of f32 */

    FILE *body; /* being printed */
    char *text;
    size_t size;
    const char *kind;
    lk_gpu_grid grid;
} lk_gpu_module;

/* module.c: print a function's body, in which `p` are the pointers, to module->body between these
 * two. Ending adds a launch to the kernel; equal bodies share a function. */
lk_status lk_module_begin(lk_gpu_module *module, const char *kind, lk_gpu_grid grid);
lk_status lk_module_end(lk_gpu_module *module, const lk_kernel *kernel);
lk_status lk_module_load(lk_gpu *gpu, lk_gpu_module *module);
lk_status lk_module_launch(lk_gpu *gpu, const lk_kernel *kernel, const lk_gpu_launch *launch);

/* compiler.c: compiles and loads `source`, or loads its machine code from the cache. */
lk_status lk_gpu_compile(lk_gpu *gpu, const char *source, lk_region *region, CUmodule *module);

/* launch_config.c, plain.c and scatter.c print a kernel. */
bool lk_gpu_takes_rows(const lk_shape *shape, int64_t length, bool columns);
lk_status lk_gpu_print_program(lk_gpu *gpu, lk_gpu_module *module, lk_kernel *kernel);
lk_status lk_gpu_print_plain(lk_gpu_module *module, lk_kernel *kernel);
lk_status lk_gpu_print_scatter(lk_gpu_module *module, lk_kernel *kernel);

/* Begins a function in which each `t` below `threads` runs the statement that is printed next. T is
 * the type of the kernel's result, and L the type that it is summed in. */
lk_status lk_gpu_begin_plain(lk_gpu_module *module, const char *kind, const lk_kernel *kernel,
                             int64_t threads);

/* matmul.c and conv.c set the task's `call`, unless the library has no way to do the kernel. */
lk_status lk_gpu_prepare_matmul(lk_gpu *gpu, lk_region *region, lk_kernel *kernel);
lk_status lk_gpu_prepare_conv(lk_gpu *gpu, lk_region *region, lk_kernel *kernel);

lk_status lk_gpu_start_cudnn(lk_gpu *gpu);

/* attention.c */
bool lk_gpu_fuses_attention(void *device, const lk_attention_form *form);
lk_status lk_gpu_prepare_attention(lk_gpu *gpu, lk_kernel *kernel);
void lk_gpu_forget_attentions(lk_gpu *gpu);

/* capture.c */
lk_status lk_gpu_capture(lk_gpu *gpu, const lk_compiled_plan *compiled, int first, int end,
                         CUgraphExec *replayable);

/* compiled_plan.c */
lk_status lk_gpu_queue(lk_device *device, const lk_kernel *kernel);
lk_status lk_gpu_prepare(lk_device *device, lk_compiled_plan *compiled, lk_kernel *kernel);
lk_status lk_gpu_finish(lk_device *device, lk_compiled_plan *compiled);
lk_status lk_gpu_run(lk_device *device, lk_compiled_plan *compiled);
void lk_gpu_discard(lk_device *device, lk_compiled_plan *compiled);

static inline void *lk_device_pointer(CUdeviceptr address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): the driver deals in integers */
}

/* The largest power of two, up to `most`, that divides an address or a distance in bytes. */
static inline int64_t lk_alignment_of(uintptr_t bytes, int64_t most)
{
    return (int64_t)1 << __builtin_ctzll(bytes | most);
}

#endif

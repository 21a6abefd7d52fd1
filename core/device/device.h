/* A device: memory, and a back end that runs kernels in it. Work is queued, and runs in the order
 * that it was queued; only downloads wait for it. */
#ifndef LK_CORE_DEVICE_DEVICE_H
#define LK_CORE_DEVICE_DEVICE_H

#include "core/base/debug.h"
#include "core/device/collective.h"
#include "core/device/kernel.h"
#include "core/device/stopwatch.h"

enum {
    LK_ALIGNMENT = 256,
    LK_READBACK_SLOTS = 2,
    LK_READBACK_BYTES = 512,
};

typedef struct lk_device lk_device;

/* A plan, as its back end sees it. */
typedef struct lk_compiled_plan {
    lk_region region; /* for the back end's use as well */
    lk_kernel *kernels;
    int count;
    bool moved;  /* operands have other addresses than in the last run */
    void *state; /* the back end's */
} lk_compiled_plan;

/* Hands `run` the kernels from `first` up to `end`, those of a loop once for each iteration. */
typedef lk_status lk_kernel_runner(lk_device *device, const lk_kernel *kernel);
lk_status lk_compiled_plan_walk(lk_device *device, const lk_compiled_plan *compiled, int first,
                                int end, lk_kernel_runner *run);

/* The slower ways that a device may have to take. */
typedef enum lk_fallback {
    LK_FALLBACK_MATMUL,
    LK_FALLBACK_CONV,
    LK_FALLBACK_ATTENTION,
    LK_FALLBACK_GRAPH,
    LK_FALLBACK_CACHE,
    LK_FALLBACK_CONV_TYPE,
    LK_FALLBACK_ATTENTION_FORM,
    LK_FALLBACK_COUNT
} lk_fallback;

typedef struct lk_backend {
    void (*close)(lk_device *device);

    /* Zeroed, and aligned to LK_ALIGNMENT. `release` accepts NULL. */
    lk_status (*allocate)(lk_device *device, int64_t bytes, void **memory);
    void (*release)(lk_device *device, void *memory);
    int64_t (*free_bytes)(lk_device *device);

    /* The host's memory is free for other use as soon as these return. */
    lk_status (*upload)(lk_device *device, void *to, const void *host, int64_t bytes);
    lk_status (*download)(lk_device *device, void *host, const void *from, int64_t bytes);

    /* Optional: fails unless it computes as the CPU does, in a training type. A pass is cached. */
    lk_status (*self_test)(lk_device *device, lk_dtype dtype, bool trusts_cache);

    /* Within the device. */
    lk_status (*copy)(lk_device *device, void *to, const void *from, int64_t bytes);

    /* A small download in two halves. Finishing waits only for what was queued before the start. */
    lk_status (*start_readback)(lk_device *device, int slot, const void *from, int64_t bytes);
    lk_status (*finish_readback)(lk_device *device, int slot, void *host, int64_t bytes);

    /* What one cheap instruction costs, as bytes of memory traffic that take as long. */
    double instruction_bytes;

    /* How many kernels one may overtake. Small temporaries stay out of the memory of those. */
    int overtaken;

    /* Optional: whether it runs programs by rows of this length, and with sums of columns. */
    bool (*takes_rows)(const lk_shape *shape, int64_t length, bool columns);

    /* Optional: whether a kernel other than a program may have its result where operand 1 is. */
    bool (*works_in_place)(const lk_kernel *kernel);

    /* Optional: whether the matmul may become one kernel with a program that reads its rows. */
    bool (*takes_epilogue)(const lk_kernel *matmul);

    /* Sets the kernel's state and workspace_bytes. Its operands' addresses are not yet real, but
     * are aligned as the real ones will be, up to LK_ALIGNMENT. */
    lk_status (*prepare)(lk_device *device, lk_compiled_plan *compiled, lk_kernel *kernel);
    lk_status (*finish)(lk_device *device,
                        lk_compiled_plan *compiled); /* after the last; optional */
    lk_status (*run)(lk_device *device, lk_compiled_plan *compiled);
    void (*discard)(lk_device *device, lk_compiled_plan *compiled); /* optional */
} lk_backend;

/* A back end's own device type begins with this. */
struct lk_device {
    const lk_backend *backend;
    lk_text description;
    lk_text kind;      /* devices of one kind compute the same bits */
    char identity[16]; /* the same for all who share a GPU; zeros for a CPU */
    bool tf32;         /* f32 matmuls may round their operands to 10 bits */
    lk_attention_kernels attention;
    struct lk_profile *profile;

    lk_text fallbacks[LK_FALLBACK_COUNT];          /* why it first took each, or "" */
    void (*warn)(void *context, const char *text); /* optional; gets each of those once */
    void *warn_context;

    lk_collective collective;
    void *collective_stream; /* NULL for a device that has no streams */
    bool is_exchanging;      /* and the plan has not waited for it */

    lk_timer timer;
    lk_stopwatch *stopwatch; /* of the step that is being queued, if it is timed */

    /* The temporaries of all plans, of which one runs at a time. */
    void *arena;
    int64_t arena_bytes;

    /* For tests, since sanitizers cannot see into the arena; LOCKSTEP_DEBUG names them. */
    bool unfused;    /* a kernel for each node, and no memory used twice */
    bool interprets; /* the CPU makes no machine code */
    bool poison;     /* dead values turn into NaN */
};

/* For a back end that opens a device. Fails if LOCKSTEP_DEBUG lists an unknown switch. */
lk_status lk_device_init(lk_device *device, const lk_backend *backend);
void lk_device_close(lk_device *device);

lk_status lk_device_allocate(lk_device *device, int64_t bytes, void **memory);
void lk_device_release(lk_device *device, void *memory);
lk_status lk_device_upload(lk_device *device, void *to, const void *host, int64_t bytes);
lk_status lk_device_download(lk_device *device, void *host, const void *from, int64_t bytes);

#endif

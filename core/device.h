/* A device: memory, and a back end that runs kernels in it. */
#ifndef LK_CORE_DEVICE_H
#define LK_CORE_DEVICE_H

#include "core/kernel.h"

enum { LK_ALIGNMENT = 256 };

typedef struct lk_device lk_device;

typedef struct lk_backend {
    const char *name;
    void (*close)(lk_device *device);

    /* Zeroed, and aligned to LK_ALIGNMENT. `release` accepts NULL. */
    lk_status (*allocate)(lk_device *device, int64_t bytes, void **memory);
    void (*release)(lk_device *device, void *memory);
    lk_status (*upload)(lk_device *device, void *to, const void *host, int64_t bytes);
    lk_status (*download)(lk_device *device, void *host, const void *from, int64_t bytes);

    /* Sets the kernel's state and workspace_bytes, before its operands have addresses. */
    lk_status (*prepare)(lk_device *device, lk_kernel *kernel, lk_region *region);
    lk_status (*run)(lk_device *device, const lk_kernel *kernels, int count);
} lk_backend;

/* Sums device memory over all ranks, in place. dist/ fills it in; one rank needs none. */
typedef struct lk_collective {
    lk_status (*sum)(void *context, void *data, lk_dtype dtype, int64_t count);
    void *context;
} lk_collective;

/* A back end's own device type begins with this. */
struct lk_device {
    const lk_backend *backend;
    lk_text description;
    lk_collective collective;

    /* The temporaries of all plans, of which one runs at a time. */
    void *arena;
    int64_t arena_bytes;

    /* For tests, since sanitizers cannot see into the arena; LOCKSTEP_DEBUG names them. */
    bool unfused; /* a kernel for each node, and no memory used twice */
    bool poison;  /* dead values turn into NaN */
};

/* `kind` is auto, cpu or cuda. */
lk_status lk_device_open(const char *kind, int threads, lk_device **device);
void lk_device_close(lk_device *device);

lk_status lk_device_allocate(lk_device *device, int64_t bytes, void **memory);
void lk_device_release(lk_device *device, void *memory);
lk_status lk_device_upload(lk_device *device, void *to, const void *host, int64_t bytes);
lk_status lk_device_download(lk_device *device, void *host, const void *from, int64_t bytes);
lk_status lk_device_all_sum(lk_device *device, void *data, lk_dtype dtype, int64_t count);

#endif

/* What a rank works with: its world, its device, and the caller's listener. It knows no job. */
#ifndef LK_DIST_RUNTIME_RUNTIME_H
#define LK_DIST_RUNTIME_RUNTIME_H

#include "core/base/warning.h"
#include "core/device/device.h"
#include "dist/comm/mpi_queue.h"

typedef struct lk_runtime {
    lk_world *world;
    int rank, ranks;
    bool is_root;
    double created_at;
    int threads; /* that were asked for, or 0 */
    lk_listener listener;
    const volatile sig_atomic_t *interrupt;

    lk_device *device;
    bool is_on_gpu;
    struct lk_nccl *nccl; /* one of these two, or neither, is the device's collective */
    lk_mpi_queue *mpi_queue;
} lk_runtime;

/* It has no device yet. `resources` may be NULL, here and below. */
lk_runtime lk_runtime_of(lk_world *world, const lk_resources *resources);
void lk_runtime_close(lk_runtime *rt);

/* Collective. Gives each rank its device. */
lk_status lk_runtime_open_device(lk_runtime *rt, const lk_resources *resources);

/* Has a GPU test itself in this type. */
lk_status lk_runtime_self_test(const lk_runtime *rt, lk_dtype dtype);

/* Collective. Gives the devices their collective: NCCL between GPUs, and MPI otherwise. */
lk_status lk_runtime_connect(lk_runtime *rt, lk_mpi_queue_options options);

/* Call it before freeing device memory, which would wait for an all-reduce that may never end. */
void lk_runtime_disconnect(lk_runtime *rt);

/* Collective. Rank 0 warns of its own GPU's fall-backs at once, and here of those of the others. */
lk_status lk_runtime_share_warnings(const lk_runtime *rt);

/* Collective. From now on the caller's interrupt cancels any long loop. */
void lk_runtime_watch_interrupt(const lk_runtime *rt);

/* Collective. Ends that, and passes `status` on, but a cancelled loop counts as a failure. */
lk_status lk_runtime_ignore_interrupt(const lk_runtime *rt, lk_status status);

/* Gives rank 0's listener a warning. */
#define lk_warn(runtime, ...)                                              \
    lk_report_line((runtime)->is_root ? (runtime)->listener.notice : NULL, \
                   (runtime)->listener.context, __VA_ARGS__)

/* Tells it of progress. */
#define lk_inform(runtime, ...)                                            \
    lk_report_line((runtime)->is_root ? (runtime)->listener.inform : NULL, \
                   (runtime)->listener.context, __VA_ARGS__)

#endif

/* How a device works with those of other ranks. dist/ fills it in; one rank needs none. */
#ifndef LK_CORE_GRAPH_COLLECTIVE_H
#define LK_CORE_GRAPH_COLLECTIVE_H

#include "core/base/error.h"
#include "core/base/tensor.h"

/* An array is cut into equal slices, one for each rank. Its sum over the ranks has two halves. */
typedef enum lk_exchange_kind {
    LK_REDUCE_SCATTER =
        1, /* each rank gets the sum of its slice, and is left with debris in the others */
    LK_ALL_GATHER = 2, /* each rank's slice goes to all */
    LK_ALL_REDUCE = LK_REDUCE_SCATTER | LK_ALL_GATHER,
    LK_LOSSY = 4, /* beside those: the values may be rounded on their way */
} lk_exchange_kind;

/* Arrays are changed in place unless there is a `to`. Without `poll` they are in the host's memory.
 */
typedef struct lk_collective {
    lk_status (*sum)(void *context, void *data, lk_dtype dtype, int64_t count);
    void *context;

    /* Part i of `from`, of so many bytes, goes to rank i, where it becomes this rank's of `to`. */
    lk_status (*all_to_all)(void *context, void *to, const void *from, int64_t bytes);

    /* Goes on in the background, after those begun before it and until `finish` returns. */
    lk_status (*exchange)(void *context, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count);
    lk_status (*finish)(void *context);

    /* If set, the first three queue their work on the device's collective_stream, there is no
     * `finish`, and this says whether queued work has failed. */
    lk_status (*poll)(void *context);
} lk_collective;

/* Hands the kernel to its function, with operands that may be copies of the kernel's own. */
struct lk_kernel;
lk_status lk_collective_run(const lk_collective *collective, const struct lk_kernel *kernel,
                            void *result, const void *input);

#endif

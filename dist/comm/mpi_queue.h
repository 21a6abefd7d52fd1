/* The communication queue: a device's collectives over MPI. Between nodes a thread carries out
 * exchanges while the caller computes. Within one node there is no network to wait for, so the
 * caller does, when it must. */
#ifndef LK_DIST_COMM_MPI_QUEUE_H
#define LK_DIST_COMM_MPI_QUEUE_H

#include "core/device/collective.h"
#include "dist/comm/world.h"

typedef struct lk_mpi_queue lk_mpi_queue;

typedef struct lk_mpi_queue_options {
    lk_window_size shared; /* of the arrays that will be exchanged */
    bool compresses;
    bool overlaps; /* it has its thread within one node too, as there are many waits in a step */

    /* Optional. Told of each exchange afterwards, on the caller's thread. */
    void (*observe)(void *context, lk_exchange_kind kind, double start, double end);
    void *context;

    /* Optional. Told of what it does in a slower way than it could, and why. */
    void (*warn)(void *context, const char *text);
    void *warn_context;
} lk_mpi_queue_options;

/* Collective, as is closing. On failure the queue must still be closed. */
lk_status lk_mpi_queue_open(lk_world *world, lk_mpi_queue_options options, lk_mpi_queue **opened);
void lk_mpi_queue_close(lk_mpi_queue *queue);

lk_collective lk_mpi_queue_collective(lk_mpi_queue *queue);

/* Zeroed room for those arrays, in the node's window, or NULL if there is none. */
void *lk_mpi_queue_memory(const lk_mpi_queue *queue);
void *lk_mpi_queue_common_memory(const lk_mpi_queue *queue); /* it may only be all-gathered */

#endif

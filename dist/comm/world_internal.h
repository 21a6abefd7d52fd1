/* A world from the inside, for the files that call MPI themselves. */
#ifndef LK_DIST_COMM_WORLD_INTERNAL_H
#define LK_DIST_COMM_WORLD_INTERNAL_H

#include "dist/comm/cancel.h"
#include "dist/comm/watchdog.h"

#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    LK_TAG_TO_ROOT,
    LK_TAG_EXCHANGE,
    LK_TAG_HEARTBEAT,
    LK_TAG_LIVENESS,
    LK_TAG_STOP /* and up */
};
enum { LK_HEARTBEATS_IN_A_TIMEOUT = 4 };

/* Used by one thread at a time: the caller's, or the queue's while the caller waits for it. */
typedef struct lk_watchdog {
    double timeout; /* 0 for none */
    int64_t step;
    const char *activity;
    double progress_at, beat_at, watched_at, relayed_at;
    bool must_relay;    /* a heartbeat has come to rank 0 since it last told the others of one */
    bool *has_answered; /* for each rank */
    lk_text failure;    /* once it has given up */
} lk_watchdog;

typedef struct lk_heartbeat {
    bool is_running;
    pthread_t thread;
    int stop_event;         /* an eventfd */
    clockid_t clock;        /* the processor time of the thread that it vouches for */
    atomic_bool has_waited; /* for other ranks, since the last poll */
} lk_heartbeat;

typedef struct lk_cancellation {
    lk_stop_cause cause;
    bool is_armed;
    int64_t count;   /* of those armed so far, which is the same on all ranks */
    pthread_t owner; /* which alone polls for a cause */
    double next_poll;
    atomic_bool is_cancelled;
} lk_cancellation;

struct lk_world {
    bool started_mpi, has_left;
    bool has_threads; /* MPI may be called from any thread that holds the lock */
    pthread_mutex_t lock;
    MPI_Comm all, node;
    int rank, size, node_rank, node_size;
    int node_count, *node_of; /* nodes are numbered in the order of their lowest ranks */
    char (*hosts)[HOST_NAME_MAX + 1];
    lk_watchdog watchdog;
    lk_heartbeat heartbeat;
    lk_cancellation cancellation;
    struct {
        _Atomic int64_t announced;
        int64_t received; /* under the lock */
    } notifications;
};

/* Makes a call that does not block, under the lock, and gives its status. */
#define LK_MPI(world, call) (pthread_mutex_lock(&(world)->lock), lk_mpi_unlock(world, call))
lk_status lk_mpi_unlock(lk_world *world, int code);

/* Sends an empty message, which needs no answer and no buffer. */
void lk_world_notify(lk_world *world, int rank, int tag);

/* Rank 0 notifies all others. Any other rank notifies rank 0, which must pass the news on. */
void lk_world_announce(lk_world *world, int tag);

/* The sender of such a message, or -1 if none has come. */
int lk_world_poll_notification(lk_world *world, int tag);

/* Receives all that have come, and says whether there were any. */
bool lk_world_take_notifications(lk_world *world, int tag);

/* Collective. Receives those still under way, as MPI requires before a communicator is freed. */
lk_status lk_world_drain_notifications(lk_world *world);

/* On any thread. */
void lk_world_send_heartbeat(lk_world *world);

/* No rank blocks in MPI, which would spin for ever. Each wait is a loop around
 * lk_wait_more instead, which gives up the core and minds the timeout. */
typedef struct lk_wait {
    lk_world *world;
    const atomic_bool *is_early;     /* optional: while it is set, compute needs the core more */
    const atomic_bool *is_cancelled; /* optional */
    double active_at;                /* starts as 0 */
} lk_wait;

lk_status lk_wait_more(lk_wait *wait);
lk_status lk_wait_for(lk_wait wait, MPI_Request *requests, int count);

#endif

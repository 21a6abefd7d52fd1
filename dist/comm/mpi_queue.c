#include "dist/comm/mpi_queue.h"

#include "core/base/thread_pool.h"
#include "core/base/warning.h"
#include "dist/comm/all_reduce.h"

#include <stdlib.h>
#include <sys/prctl.h>

enum { QUEUE_LENGTH = 64 };
enum { NAP_SLACK_NANOSECONDS = 5000 }; /* Linux's own would more than triple a short nap */

typedef struct queued_exchange {
    lk_exchange_request request;
    double start, end;
} queued_exchange;

struct lk_mpi_queue {
    lk_world *world;
    lk_mpi_queue_options options;
    lk_shared_window *window;
    lk_all_reducer *reducer;

    pthread_t thread;
    bool has_thread;
    atomic_bool is_early; /* the caller still computes */
    atomic_bool is_closing;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    queued_exchange queue[QUEUE_LENGTH];
    int queued, done;
    lk_saved_error error;
};

/* Holds the lock, except while it works. */
static void run_next(lk_mpi_queue *q)
{
    queued_exchange *next = &q->queue[q->done];
    lk_status status = q->error.status;
    pthread_mutex_unlock(&q->lock);
    next->start = lk_now();
    if (status == LK_OK) {
        lk_wait wait = {q->world, .is_early = &q->is_early, .is_cancelled = &q->is_closing};
        status = lk_all_reducer_run(q->reducer, next->request, wait);
    }
    next->end = lk_now();
    pthread_mutex_lock(&q->lock);
    if (status != q->error.status)
        lk_save_error(&q->error, status);
    if (++q->done == q->queued)
        pthread_cond_signal(&q->changed);
}

static void *serve(void *context)
{
    lk_mpi_queue *q = context;
    prctl(PR_SET_TIMERSLACK, NAP_SLACK_NANOSECONDS);
    pthread_mutex_lock(&q->lock);
    while (!atomic_load(&q->is_closing))
        if (q->done < q->queued)
            run_next(q);
        else
            pthread_cond_wait(&q->changed, &q->lock);
    pthread_mutex_unlock(&q->lock);
    return NULL;
}

static lk_status finish(void *context)
{
    lk_mpi_queue *q = context;
    atomic_store(&q->is_early, false);
    pthread_mutex_lock(&q->lock);
    while (q->done < q->queued)
        if (q->has_thread)
            pthread_cond_wait(&q->changed, &q->lock);
        else
            run_next(q);
    for (const queued_exchange *e = q->queue; q->options.observe && e < q->queue + q->done; e++)
        q->options.observe(q->options.context, e->request.kind, e->start, e->end);
    q->queued = q->done = 0;
    pthread_mutex_unlock(&q->lock);
    return lk_restore_error(&q->error);
}

static lk_status exchange(void *context, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count)
{
    lk_mpi_queue *q = context;
    if (q->queued == QUEUE_LENGTH)
        LK_TRY(finish(q));
    atomic_store(&q->is_early, true);
    pthread_mutex_lock(&q->lock);
    q->queue[q->queued++].request = (lk_exchange_request){kind, data, dtype, count};
    pthread_mutex_unlock(&q->lock);
    pthread_cond_signal(&q->changed);
    return LK_OK;
}

/* Bypasses the queue, so that a batch norm does not wait for the buckets before it. */
static lk_status all_reduce(void *context, void *data, lk_dtype dtype, int64_t count)
{
    return lk_world_all_reduce(((lk_mpi_queue *)context)->world, data, dtype, count);
}

static lk_status start_thread(lk_mpi_queue *q)
{
    if (!q->world->has_threads)
        return lk_fail(LK_FAILED, "MPI grants no threads");
    LK_TRY(lk_thread_start(&q->thread, serve, q));
    q->has_thread = true;
    return LK_OK;
}

lk_status lk_mpi_queue_open(lk_world *world, lk_mpi_queue_options options, lk_mpi_queue **opened)
{
    lk_mpi_queue *q = *opened = lk_alloc(1, sizeof *q);
    if (q)
        *q = (lk_mpi_queue){world, options, .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    LK_TRY(lk_world_agree(world, q ? LK_OK : LK_NO_MEMORY));
    if (!q)
        return LK_NO_MEMORY;
    if (options.shared.own > 0 && world->node_count < world->size &&
        lk_shared_window_open(world, options.shared, &q->window) != LK_OK)
        lk_report_line(
            options.warn, options.warn_context,
            "ranks on one node exchange gradients by messages, not through shared memory: %s",
            lk_error_message());
    bool has_network = world->node_count > 1;
    if ((has_network || options.overlaps) && lk_world_agree(world, start_thread(q)) != LK_OK)
        lk_report_line(options.warn, options.warn_context,
                       "gradients are exchanged after the backward pass, not during it: %s",
                       lk_error_message());
    return lk_world_agree(
        world,
        lk_all_reducer_create(world, q->window, options.compresses && has_network, &q->reducer));
}

void lk_mpi_queue_close(lk_mpi_queue *q)
{
    if (!q)
        return;
    pthread_mutex_lock(&q->lock);
    atomic_store(&q->is_closing, true);
    pthread_mutex_unlock(&q->lock);
    pthread_cond_signal(&q->changed);
    if (q->has_thread)
        pthread_join(q->thread, NULL);
    lk_all_reducer_free(q->reducer);
    lk_shared_window_close(q->window);
    free(q);
}

lk_collective lk_mpi_queue_collective(lk_mpi_queue *q)
{
    return (lk_collective){all_reduce, q, NULL, exchange, finish, NULL};
}

void *lk_mpi_queue_memory(const lk_mpi_queue *q)
{
    return q && q->window ? lk_shared_window_own(q->window) : NULL;
}

void *lk_mpi_queue_common_memory(const lk_mpi_queue *q)
{
    return q && q->window ? lk_shared_window_common(q->window) : NULL;
}

#include "dist/comm/mpi_queue.h"

#include "core/base/thread_pool.h"
#include "dist/comm/all_reduce.h"

#include <stdio.h>
#include <stdlib.h>

enum { QUEUE_LENGTH = 64 };

typedef struct errand {
    lk_exchange_order order;
    double start, end;
} errand;

struct lk_mpi_queue {
    lk_world *world;
    lk_mpi_queue_options options;
    lk_shared_window *segments;
    lk_exchanger *exchanger;
    lk_text fallbacks[3];
    int fallback_count;

    pthread_t thread;
    bool has_thread;
    atomic_bool is_early; /* the caller still computes */
    atomic_bool is_closing;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    errand queue[QUEUE_LENGTH];
    int queued, done;
    lk_status status;
    char message[LK_MESSAGE_SIZE];
};

/* Holds the lock, except while it works. */
static void run_next(lk_mpi_queue *c)
{
    errand *next = &c->queue[c->done];
    lk_status status = c->status;
    pthread_mutex_unlock(&c->lock);
    next->start = lk_now();
    if (status == LK_OK) {
        lk_wait wait = {c->world, .is_early = &c->is_early, .is_cancelled = &c->is_closing};
        status = lk_exchanger_run(c->exchanger, next->order, wait);
    }
    next->end = lk_now();
    pthread_mutex_lock(&c->lock);
    if (status != c->status)
        snprintf(c->message, sizeof c->message, "%s", lk_error_message());
    c->status = status;
    if (++c->done == c->queued)
        pthread_cond_signal(&c->changed);
}

static void *serve(void *courier)
{
    lk_mpi_queue *c = courier;
    pthread_mutex_lock(&c->lock);
    while (!atomic_load(&c->is_closing))
        if (c->done < c->queued)
            run_next(c);
        else
            pthread_cond_wait(&c->changed, &c->lock);
    pthread_mutex_unlock(&c->lock);
    return NULL;
}

static lk_status finish(void *courier)
{
    lk_mpi_queue *c = courier;
    atomic_store(&c->is_early, false);
    pthread_mutex_lock(&c->lock);
    while (c->done < c->queued)
        if (c->has_thread)
            pthread_cond_wait(&c->changed, &c->lock);
        else
            run_next(c);
    for (const errand *e = c->queue; c->options.observe && e < c->queue + c->done; e++)
        c->options.observe(c->options.context, e->order.kind, e->start, e->end);
    c->queued = c->done = 0;
    pthread_mutex_unlock(&c->lock);
    return c->status == LK_OK ? LK_OK : lk_fail(c->status, "%s", c->message);
}

static lk_status exchange(void *courier, lk_exchange_kind kind, void *data, lk_dtype dtype,
                          int64_t count)
{
    lk_mpi_queue *c = courier;
    LK_TRY(c->queued == QUEUE_LENGTH ? finish(c) : LK_OK);
    atomic_store(&c->is_early, true);
    pthread_mutex_lock(&c->lock);
    c->queue[c->queued++].order = (lk_exchange_order){kind, data, dtype, count};
    pthread_mutex_unlock(&c->lock);
    pthread_cond_signal(&c->changed);
    return LK_OK;
}

/* These two go beside the queue, so that a batch norm does not wait for the buckets before it. */
static lk_status sum(void *courier, void *data, lk_dtype dtype, int64_t count)
{
    return lk_world_all_reduce(((lk_mpi_queue *)courier)->world, data, dtype, count);
}

static lk_status all_to_all(void *courier, void *to, const void *from, int64_t bytes)
{
    return lk_world_all_to_all(((lk_mpi_queue *)courier)->world, to, from, bytes);
}

static void fall_back(lk_mpi_queue *c, const char *what, const char *why)
{
    snprintf(c->fallbacks[c->fallback_count++].text, sizeof(lk_text), "%s: %s", what, why);
}

static lk_status start_thread(lk_mpi_queue *c)
{
    LK_TRY(c->world->has_threads ? lk_thread_start(&c->thread, serve, c)
                                 : lk_fail(LK_FAILED, "MPI grants no threads"));
    c->has_thread = true;
    return LK_OK;
}

lk_status lk_mpi_queue_open(lk_world *world, lk_mpi_queue_options options, lk_mpi_queue **opened)
{
    lk_mpi_queue *c = *opened = lk_alloc(1, sizeof *c);
    if (c)
        *c = (lk_mpi_queue){world, options, .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    LK_TRY(lk_world_agree(world, c ? LK_OK : LK_NO_MEMORY));
    if (!c)
        return LK_NO_MEMORY;
    if (options.shared_bytes > 0 && world->node_count < world->size &&
        lk_shared_window_open(world, options.shared_bytes, &c->segments) != LK_OK)
        fall_back(c, "ranks on one node exchange gradients by messages, not through shared memory",
                  lk_error_message());
    bool has_network = world->node_count > 1;
    if (has_network && lk_world_agree(world, start_thread(c)) != LK_OK)
        fall_back(c, "gradients are exchanged after the backward pass, not during it",
                  lk_error_message());
    return lk_world_agree(
        world,
        lk_exchanger_create(world, c->segments, options.compresses && has_network, &c->exchanger));
}

void lk_mpi_queue_close(lk_mpi_queue *c)
{
    if (!c)
        return;
    pthread_mutex_lock(&c->lock);
    atomic_store(&c->is_closing, true);
    pthread_mutex_unlock(&c->lock);
    pthread_cond_signal(&c->changed);
    if (c->has_thread)
        pthread_join(c->thread, NULL);
    lk_exchanger_free(c->exchanger);
    lk_shared_window_close(c->segments);
    free(c);
}

lk_collective lk_mpi_queue_collective(lk_mpi_queue *c)
{
    return (lk_collective){sum, c, all_to_all, exchange, finish, NULL};
}

void *lk_mpi_queue_memory(const lk_mpi_queue *c)
{
    return c && c->segments ? lk_shared_window_own(c->segments) : NULL;
}

const lk_text *lk_mpi_queue_fallbacks(const lk_mpi_queue *c)
{
    return c->fallbacks;
}

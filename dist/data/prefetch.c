#include "dist/data/prefetch.h"

#include "core/base/thread_pool.h"

#include <stdlib.h>

typedef struct slot_state {
    bool is_full;
    lk_saved_error error;
} slot_state;

struct lk_prefetcher {
    lk_prefetch_options options;
    pthread_t threads[LK_PREFETCH_THREADS];
    int started, numbered;

    pthread_mutex_t lock;
    pthread_cond_t has_room, has_filled;
    bool is_stopping;
    lk_batch_request last; /* that was asked for, which is batch number `last_number` */
    int64_t last_number;
    int64_t taken, claimed, end; /* by the caller, by the threads, and in all */
    int busy;
    slot_state slots[];
};

static int64_t epoch_end(const lk_prefetcher *p)
{
    return p->last.epoch_end ? p->last.epoch_end : p->options.examples;
}

/* Of its epoch, after the last request. */
static int64_t count_later_batches(const lk_prefetcher *p)
{
    int64_t left = epoch_end(p) - p->last.position - p->last.examples;
    return lk_ceil_div(lk_imax(left, 0), p->options.batch_size);
}

static lk_batch_request request_at(const lk_prefetcher *p, int64_t number)
{
    lk_batch_request request = p->last;
    int64_t between = number - p->last_number - 1, later = count_later_batches(p);
    if (between < 0)
        return request;
    request.position += request.examples + between * p->options.batch_size;
    if (between >= later) {
        request.sampler = request.next;
        request.position = (between - later) * p->options.batch_size;
    }
    request.examples = lk_imin(p->options.batch_size, epoch_end(p) - request.position);
    return request;
}

/* The caller still has the slot that it took last. */
static int64_t count_free_slots(const lk_prefetcher *p)
{
    return p->options.slots - 1 - (p->claimed - p->taken);
}

static void fill_next(lk_prefetcher *p, int thread)
{
    lk_batch_request request = request_at(p, p->claimed);
    int index = (int)(p->claimed++ % p->options.slots);
    slot_state *slot = &p->slots[index];
    p->busy++;
    pthread_mutex_unlock(&p->lock);
    lk_save_error(&slot->error, p->options.fill(p->options.context, &request, index, thread));
    pthread_mutex_lock(&p->lock);
    p->busy--;
    slot->is_full = true;
    pthread_cond_signal(&p->has_filled);
}

static void *serve(void *argument)
{
    lk_prefetcher *p = argument;
    pthread_mutex_lock(&p->lock);
    for (int thread = p->numbered++; !p->is_stopping;)
        if (p->claimed < p->end && count_free_slots(p) > 0)
            fill_next(p, thread);
        else
            pthread_cond_wait(&p->has_room, &p->lock);
    pthread_mutex_unlock(&p->lock);
    return NULL;
}

static void start_over(lk_prefetcher *p)
{
    p->end = 0;
    while (p->busy > 0)
        pthread_cond_wait(&p->has_filled, &p->lock);
    for (int i = 0; i < p->options.slots; i++)
        p->slots[i].is_full = false;
    p->taken = p->claimed = 0;
}

lk_status lk_prefetcher_take(lk_prefetcher *p, const lk_batch_request *request, int *slot)
{
    pthread_mutex_lock(&p->lock);
    lk_batch_request expected = request_at(p, p->taken);
    if (p->taken >= p->end || expected.position != request->position ||
        expected.examples != request->examples ||
        !lk_sampler_equal(&expected.sampler, &request->sampler) ||
        expected.epoch_end != request->epoch_end)
        start_over(p);
    p->last = *request;
    p->last_number = p->taken;
    p->end = p->taken + 1 + count_later_batches(p) +
             lk_ceil_div(request->epoch_end, p->options.batch_size);
    *slot = (int)(p->taken % p->options.slots);
    slot_state *state = &p->slots[*slot];

    /* Threads take a core from the step as they wake, so one wakes for half of the ring at a time,
     * and the others only if it falls behind. */
    if (!state->is_full)
        pthread_cond_broadcast(&p->has_room);
    while (!state->is_full)
        pthread_cond_wait(&p->has_filled, &p->lock);
    state->is_full = false;
    p->taken++;
    if (2 * count_free_slots(p) >= p->options.slots - 1)
        pthread_cond_signal(&p->has_room);
    pthread_mutex_unlock(&p->lock);
    return lk_restore_error(&state->error);
}

lk_status lk_prefetcher_start(const lk_prefetch_options *options, lk_prefetcher **prefetcher)
{
    lk_prefetcher *p = *prefetcher = lk_alloc(1, sizeof *p + options->slots * sizeof(slot_state));
    if (!p)
        return LK_NO_MEMORY;
    *p = (lk_prefetcher){*options, .lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_room = PTHREAD_COND_INITIALIZER,
                         .has_filled = PTHREAD_COND_INITIALIZER};
    for (; p->started < options->threads; p->started++)
        LK_TRY(lk_thread_start(&p->threads[p->started], serve, p));
    return LK_OK;
}

void lk_prefetcher_stop(lk_prefetcher *p)
{
    if (!p)
        return;
    pthread_mutex_lock(&p->lock);
    p->is_stopping = true;
    pthread_cond_broadcast(&p->has_room);
    pthread_mutex_unlock(&p->lock);
    for (int i = 0; i < p->started; i++)
        pthread_join(p->threads[i], NULL);
    free(p);
}

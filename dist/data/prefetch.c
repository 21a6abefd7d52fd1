#include "dist/data/prefetch.h"

#include "core/base/thread_pool.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct slot_state {
    bool is_full;
    lk_status status;
    char message[LK_MESSAGE_SIZE];
} slot_state;

struct lk_prefetcher {
    lk_reading reading;
    pthread_t *threads;
    int started, numbered;

    pthread_mutex_t lock;
    pthread_cond_t has_room, has_filled;
    bool is_stopping;
    lk_request first;            /* batches are numbered from it */
    int64_t taken, claimed, end; /* by the caller, by the threads, and in all */
    int busy;
    slot_state slots[];
};

static lk_request request_at(const lk_prefetcher *a, int64_t number)
{
    lk_request request = a->first;
    if (number > 0) {
        request.position += a->first.examples + (number - 1) * a->reading.batch_size;
        request.examples = lk_imin(a->reading.batch_size, a->reading.examples - request.position);
    }
    return request;
}

/* The caller still has the slot that it took last. */
static int64_t count_free_slots(const lk_prefetcher *a)
{
    return a->reading.slots - 1 - (a->claimed - a->taken);
}

static void fill_next(lk_prefetcher *a, int thread)
{
    lk_request request = request_at(a, a->claimed);
    int index = (int)(a->claimed++ % a->reading.slots);
    slot_state *slot = &a->slots[index];
    a->busy++;
    pthread_mutex_unlock(&a->lock);
    slot->status = a->reading.fill(a->reading.context, &request, index, thread);
    if (slot->status != LK_OK)
        snprintf(slot->message, sizeof slot->message, "%s", lk_error_message());
    pthread_mutex_lock(&a->lock);
    a->busy--;
    slot->is_full = true;
    pthread_cond_signal(&a->has_filled);
}

static void *serve(void *argument)
{
    lk_prefetcher *a = argument;
    pthread_mutex_lock(&a->lock);
    for (int thread = a->numbered++; !a->is_stopping;)
        if (a->claimed < a->end && count_free_slots(a) > 0)
            fill_next(a, thread);
        else
            pthread_cond_wait(&a->has_room, &a->lock);
    pthread_mutex_unlock(&a->lock);
    return NULL;
}

static void start_over(lk_prefetcher *a, const lk_request *request)
{
    a->end = 0;
    while (a->busy > 0)
        pthread_cond_wait(&a->has_filled, &a->lock);
    for (int i = 0; i < a->reading.slots; i++)
        a->slots[i].is_full = false;
    a->first = *request;
    a->taken = a->claimed = 0;
    a->end = 1 + lk_ceil_div(a->reading.examples - request->position - request->examples,
                             a->reading.batch_size);
}

lk_status lk_prefetcher_take(lk_prefetcher *a, const lk_request *request, int *slot)
{
    pthread_mutex_lock(&a->lock);
    lk_request expected = request_at(a, a->taken);
    if (a->taken >= a->end || expected.position != request->position ||
        expected.examples != request->examples || !lk_order_equal(&expected.order, &request->order))
        start_over(a, request);
    *slot = (int)(a->taken % a->reading.slots);
    slot_state *state = &a->slots[*slot];

    /* Threads take a core from the step as they wake, so one wakes for half of the ring at a time,
     * and the others only if it falls behind. */
    if (!state->is_full)
        pthread_cond_broadcast(&a->has_room);
    while (!state->is_full)
        pthread_cond_wait(&a->has_filled, &a->lock);
    state->is_full = false;
    a->taken++;
    if (2 * count_free_slots(a) >= a->reading.slots - 1)
        pthread_cond_signal(&a->has_room);
    pthread_mutex_unlock(&a->lock);
    return state->status == LK_OK ? LK_OK : lk_fail(state->status, "%s", state->message);
}

lk_status lk_prefetcher_start(const lk_reading *reading, lk_prefetcher **ahead)
{
    lk_prefetcher *a = *ahead = lk_alloc(1, sizeof *a + reading->slots * sizeof(slot_state));
    if (!a)
        return LK_NO_MEMORY;
    a->reading = *reading;
    pthread_mutex_init(&a->lock, NULL);
    pthread_cond_init(&a->has_room, NULL);
    pthread_cond_init(&a->has_filled, NULL);
    if (!(a->threads = lk_alloc(reading->threads, sizeof *a->threads)))
        return LK_NO_MEMORY;
    for (; a->started < reading->threads; a->started++)
        LK_TRY(lk_thread_start(&a->threads[a->started], serve, a));
    return LK_OK;
}

void lk_prefetcher_stop(lk_prefetcher *a)
{
    if (!a)
        return;
    pthread_mutex_lock(&a->lock);
    a->is_stopping = true;
    pthread_cond_broadcast(&a->has_room);
    pthread_mutex_unlock(&a->lock);
    for (int i = 0; i < a->started; i++)
        pthread_join(a->threads[i], NULL);
    pthread_cond_destroy(&a->has_filled);
    pthread_cond_destroy(&a->has_room);
    pthread_mutex_destroy(&a->lock);
    free(a->threads);
    free(a);
}

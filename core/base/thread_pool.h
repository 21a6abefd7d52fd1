/* The thread pool. Threads take whole tasks, so a result never depends on how many there are. */
#ifndef LK_CORE_BASE_THREAD_POOL_H
#define LK_CORE_BASE_THREAD_POOL_H

#include "core/base/memory.h"

#include <pthread.h>

/* The thread takes no signals, which belong to the host program's threads. */
lk_status lk_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

typedef struct lk_thread_pool lk_thread_pool;
typedef void lk_task(const void *context, int64_t task, int thread);

/* The caller counts as thread 0. Each of the others calls `on_start` once, unless it is NULL. */
lk_status lk_thread_pool_create(int threads, void (*on_start)(void), lk_thread_pool **pool);
void lk_thread_pool_free(lk_thread_pool *pool);

/* Returns when tasks 0 to count - 1 are done. */
void lk_thread_pool_run(lk_thread_pool *pool, int64_t count, lk_task *task, const void *context);

/* Runs task i on thread i, for each thread. */
void lk_thread_pool_run_on_each(lk_thread_pool *pool, lk_task *task, const void *context);

/* The schedule, which bench/threads.c simulates. A thread's stretch begins where the last ends. */
static inline int64_t lk_stretch_end(int threads, int thread, int64_t count)
{
    return lk_ceil_div(count * (thread + 1), threads);
}

/* A thread with tasks of its own goes on to a few others' stretches: those of its neighbours, which
 * share its memory, and one far away, in case all cores around that one are slow. */
enum { LK_STRETCHES_VISITED = 5 };

static inline int lk_stretch_visited(int threads, int thread, int turn)
{
    const int distances[LK_STRETCHES_VISITED] = {0, 1, threads - 1, 2, threads / 2};
    return (thread + distances[turn]) % threads;
}

#endif

#include "core/base/thread_pool.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Kernels follow each other within microseconds, so a waiting thread first spins, then yields in
 * case the core is shared, and only then sleeps. */
enum { SPINS = 2000, YIELDS = 2000, CACHE_LINE_PAIR = 128 };

typedef struct worker {
    _Atomic int64_t next; /* of its own stretch of the tasks */
    int64_t end;
    lk_thread_pool *pool;
    pthread_t thread;
    char apart[CACHE_LINE_PAIR];
} worker;

struct lk_thread_pool {
    int threads;
    void (*on_start)(void);
    lk_task *task; /* NULL tells the threads to end */
    const void *context;
    atomic_uint round;
    atomic_int busy, sleeping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    worker workers[];
};

static void relax(int64_t attempt)
{
    if (attempt >= SPINS)
        sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Its own stretch first, whose data the previous kernel left in this core's cache; then others'. */
static void work(lk_thread_pool *pool, int thread)
{
    for (int i = 0; i < pool->threads; i++) {
        worker *owner = &pool->workers[(thread + i) % pool->threads];
        while (atomic_load(&owner->next) < owner->end) {
            int64_t task = atomic_fetch_add(&owner->next, 1);
            if (task < owner->end)
                pool->task(pool->context, task, thread);
        }
    }
}

static void await_round(lk_thread_pool *pool, unsigned done)
{
    for (int attempt = 0; attempt < SPINS + YIELDS; attempt++) {
        if (atomic_load(&pool->round) != done)
            return;
        relax(attempt);
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleeping, 1);
    while (atomic_load(&pool->round) == done)
        pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleeping, 1);
    pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *argument)
{
    worker *self = argument;
    lk_thread_pool *pool = self->pool;
    if (pool->on_start)
        pool->on_start();
    for (unsigned done = 0;; done++) {
        await_round(pool, done);
        if (!pool->task)
            return NULL;
        work(pool, (int)(self - pool->workers));
        atomic_fetch_sub(&pool->busy, 1);
    }
}

static void start_round(lk_thread_pool *pool, lk_task *task, const void *context)
{
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->busy, pool->threads - 1);
    atomic_fetch_add(&pool->round, 1);
    if (atomic_load(&pool->sleeping) > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

void lk_thread_pool_run(lk_thread_pool *pool, int64_t count, lk_task *task, const void *context)
{
    if (count < 2 || pool->threads == 1) {
        for (int64_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    for (int i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->threads,
                              memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->threads;
    }
    start_round(pool, task, context);
    work(pool, 0);
    for (int64_t attempt = 0; atomic_load(&pool->busy) > 0; attempt++)
        relax(attempt);
}

lk_status lk_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    sigset_t all, hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    return error ? lk_fail(LK_FAILED, "%s", strerror(error)) : LK_OK;
}

lk_status lk_thread_pool_create(int threads, void (*on_start)(void), lk_thread_pool **pool)
{
    lk_thread_pool *new = lk_alloc(1, sizeof *new + threads * sizeof(worker));
    if (!new)
        return LK_NO_MEMORY;
    new->on_start = on_start;
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->wake, NULL);

    for (new->threads = 1; new->threads < threads; new->threads++) {
        worker *next = &new->workers[new->threads];
        next->pool = new;
        if (lk_thread_start(&next->thread, serve, next) != LK_OK) {
            lk_thread_pool_free(new);
            return lk_fail(LK_FAILED, "cannot start %d threads: %s", threads, lk_error_message());
        }
    }
    *pool = new;
    return LK_OK;
}

void lk_thread_pool_free(lk_thread_pool *pool)
{
    if (!pool)
        return;
    start_round(pool, NULL, NULL);
    for (int i = 1; i < pool->threads; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Each thread gets a stretch of a round's tasks, and waits on a cache line of its own. A round ends
 * when its tasks are done, not when all threads have seen it. So it costs a few cache misses for
 * each thread that has tasks, and a thread that has lost its core holds nobody up. */
#include "core/base/thread_pool.h"

#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Kernels follow each other within microseconds, so a waiting thread first spins, then yields in
 * case the core is shared, and only then sleeps. */
enum { SPINS = 2000, YIELDS = 2000, CACHE_LINE_PAIR = 128 };

enum { ONLY_OWNER = -1 }; /* as a stretch's `left`: one task, which no other thread may take */

typedef struct worker {
    _Atomic int64_t left; /* of its stretch */
    int64_t end;          /* which only those may read who have taken one of its tasks */
    atomic_bool sleeps;
    sem_t alarm;
    lk_thread_pool *pool;
    pthread_t thread;
    char apart[CACHE_LINE_PAIR];
} worker;

struct lk_thread_pool {
    int threads;
    void (*on_start)(void);
    lk_task *task; /* NULL tells the threads to end */
    const void *context;
    char before[CACHE_LINE_PAIR];
    _Atomic int64_t unfinished;
    atomic_int sleeping;
    char after[CACHE_LINE_PAIR];
    worker workers[];
};

static void relax(int64_t attempt)
{
    if (attempt >= SPINS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time on cores without SMT */
#endif
}

/* Runs what is left of a stretch. Returns how many tasks that was. */
static int64_t drain(lk_thread_pool *pool, int owner, int thread)
{
    worker *w = &pool->workers[owner];
    int64_t done = 0;
    for (int64_t left = atomic_load(&w->left); left > 0;)
        if (atomic_compare_exchange_weak(&w->left, &left, left - 1)) {
            pool->task(pool->context, w->end - left--, thread);
            done++;
        }
    return done;
}

/* Its own stretch comes first, whose data the previous kernel left in this core's cache. */
static void work(lk_thread_pool *pool, int thread)
{
    int64_t done = 0;
    for (int turn = 0; turn < LK_STRETCHES_VISITED; turn++)
        done += drain(pool, lk_stretch_visited(pool->threads, thread, turn), thread);
    if (done > 0)
        atomic_fetch_sub(&pool->unfinished, done);
}

static int64_t await_tasks(worker *self)
{
    for (int attempt = 0;; attempt++) {
        int64_t left = atomic_load(&self->left);
        if (left != 0)
            return left;
        if (attempt < SPINS + YIELDS) {
            relax(attempt);
            continue;
        }
        atomic_store(&self->sleeps, true);
        atomic_fetch_add(&self->pool->sleeping, 1);
        if (atomic_load(&self->left) == 0)
            sem_wait(&self->alarm);
        atomic_store(&self->sleeps, false);
        atomic_fetch_sub(&self->pool->sleeping, 1);
        attempt = 0;
    }
}

static void *serve(void *argument)
{
    worker *self = argument;
    lk_thread_pool *pool = self->pool;
    int thread = (int)(self - pool->workers);
    if (pool->on_start)
        pool->on_start();
    for (;;) {
        if (await_tasks(self) != ONLY_OWNER) {
            work(pool, thread);
            continue;
        }
        if (!pool->task)
            return NULL;
        atomic_store(&self->left, 0);
        pool->task(pool->context, thread, thread);
        atomic_fetch_sub(&pool->unfinished, 1);
    }
}

/* Adding 0 orders the stretches before this look: a thread that is missed here will see its own. */
static void wake_sleepers(lk_thread_pool *pool)
{
    if (atomic_fetch_add(&pool->sleeping, 0) == 0)
        return;
    for (worker *w = pool->workers + 1; w < pool->workers + pool->threads; w++)
        if (atomic_load(&w->left) != 0 && atomic_exchange(&w->sleeps, false))
            sem_post(&w->alarm);
}

static void begin_round(lk_thread_pool *pool, int64_t count, lk_task *task, const void *context)
{
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
}

static void await_end(lk_thread_pool *pool)
{
    for (int64_t attempt = 0; atomic_load(&pool->unfinished) > 0; attempt++)
        relax(attempt);
}

void lk_thread_pool_run(lk_thread_pool *pool, int64_t count, lk_task *task, const void *context)
{
    if (count < 2 || pool->threads == 1) {
        for (int64_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    begin_round(pool, count, task, context);
    int64_t start = 0;
    for (int i = 0; start < count; i++) {
        int64_t end = lk_stretch_end(pool->threads, i, count);
        if (end > start) {
            pool->workers[i].end = end;
            atomic_store_explicit(&pool->workers[i].left, end - start, memory_order_release);
        }
        start = end;
    }
    wake_sleepers(pool);
    work(pool, 0);

    /* The caller alone looks at all stretches, for those of absent threads. */
    for (int owner = 1; owner < pool->threads && atomic_load(&pool->unfinished) > 0; owner++) {
        int64_t done = drain(pool, owner, 0);
        if (done > 0)
            atomic_fetch_sub(&pool->unfinished, done);
    }
    await_end(pool);
}

static void give_each(lk_thread_pool *pool, lk_task *task, const void *context)
{
    begin_round(pool, pool->threads - 1, task, context);
    for (int i = 1; i < pool->threads; i++)
        atomic_store(&pool->workers[i].left, ONLY_OWNER);
    wake_sleepers(pool);
}

void lk_thread_pool_run_on_each(lk_thread_pool *pool, lk_task *task, const void *context)
{
    give_each(pool, task, context);
    task(context, 0, 0);
    await_end(pool);
}

lk_status lk_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    sigset_t all, hosts;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hosts);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &hosts, NULL);
    return error ? lk_fail(LK_FAILED, "cannot start a thread: %s; see ulimit -u, -v and -d",
                           strerror(error))
                 : LK_OK;
}

lk_status lk_thread_pool_create(int threads, void (*on_start)(void), lk_thread_pool **pool)
{
    lk_thread_pool *new = lk_alloc(1, sizeof *new + threads * sizeof(worker));
    if (!new)
        return LK_NO_MEMORY;
    new->on_start = on_start;
    for (new->threads = 1; new->threads < threads; new->threads++) {
        worker *next = &new->workers[new->threads];
        next->pool = new;
        sem_init(&next->alarm, false, 0);
        if (lk_thread_start(&next->thread, serve, next) != LK_OK) {
            lk_thread_pool_free(new);
            return lk_fail(LK_FAILED, "%s, or ask for fewer than %d threads", lk_error_message(),
                           threads);
        }
    }
    *pool = new;
    return LK_OK;
}

void lk_thread_pool_free(lk_thread_pool *pool)
{
    if (!pool)
        return;
    give_each(pool, NULL, NULL);
    for (int i = 1; i < pool->threads; i++) {
        pthread_join(pool->workers[i].thread, NULL);
        sem_destroy(&pool->workers[i].alarm);
    }
    free(pool);
}

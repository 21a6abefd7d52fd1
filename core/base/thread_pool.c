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

typedef struct member {
    _Atomic int64_t next; /* of its own stretch of the tasks */
    int64_t end;
    lk_thread_pool *team;
    pthread_t thread;
    char apart[CACHE_LINE_PAIR];
} member;

struct lk_thread_pool {
    int threads;
    void (*on_start)(void);
    lk_task *task; /* NULL tells the threads to end */
    const void *context;
    atomic_uint round;
    atomic_int busy, sleeping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    member members[];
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
static void work(lk_thread_pool *team, int thread)
{
    for (int i = 0; i < team->threads; i++) {
        member *owner = &team->members[(thread + i) % team->threads];
        while (atomic_load(&owner->next) < owner->end) {
            int64_t task = atomic_fetch_add(&owner->next, 1);
            if (task < owner->end)
                team->task(team->context, task, thread);
        }
    }
}

static void await_round(lk_thread_pool *team, unsigned done)
{
    for (int attempt = 0; attempt < SPINS + YIELDS; attempt++) {
        if (atomic_load(&team->round) != done)
            return;
        relax(attempt);
    }
    pthread_mutex_lock(&team->lock);
    atomic_fetch_add(&team->sleeping, 1);
    while (atomic_load(&team->round) == done)
        pthread_cond_wait(&team->wake, &team->lock);
    atomic_fetch_sub(&team->sleeping, 1);
    pthread_mutex_unlock(&team->lock);
}

static void *serve(void *argument)
{
    member *self = argument;
    lk_thread_pool *team = self->team;
    team->on_start();
    for (unsigned done = 0;; done++) {
        await_round(team, done);
        if (!team->task)
            return NULL;
        work(team, (int)(self - team->members));
        atomic_fetch_sub(&team->busy, 1);
    }
}

static void start_round(lk_thread_pool *team, lk_task *task, const void *context)
{
    team->task = task;
    team->context = context;
    atomic_store(&team->busy, team->threads - 1);
    atomic_fetch_add(&team->round, 1);
    if (atomic_load(&team->sleeping) > 0) {
        pthread_mutex_lock(&team->lock);
        pthread_cond_broadcast(&team->wake);
        pthread_mutex_unlock(&team->lock);
    }
}

void lk_thread_pool_run(lk_thread_pool *team, int64_t count, lk_task *task, const void *context)
{
    if (count < 2 || team->threads == 1) {
        for (int64_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    for (int i = 0; i < team->threads; i++) {
        atomic_store_explicit(&team->members[i].next, count * i / team->threads,
                              memory_order_relaxed);
        team->members[i].end = count * (i + 1) / team->threads;
    }
    start_round(team, task, context);
    work(team, 0);
    for (int64_t attempt = 0; atomic_load(&team->busy) > 0; attempt++)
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

lk_status lk_thread_pool_create(int threads, void (*on_start)(void), lk_thread_pool **team)
{
    lk_thread_pool *new = lk_alloc(1, sizeof *new + threads * sizeof(member));
    if (!new)
        return LK_NO_MEMORY;
    new->on_start = on_start;
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->wake, NULL);

    for (new->threads = 1; new->threads < threads; new->threads++) {
        member *next = &new->members[new->threads];
        next->team = new;
        if (lk_thread_start(&next->thread, serve, next) != LK_OK) {
            lk_thread_pool_free(new);
            return lk_fail(LK_FAILED, "cannot start %d threads: %s", threads, lk_error_message());
        }
    }
    *team = new;
    return LK_OK;
}

void lk_thread_pool_free(lk_thread_pool *team)
{
    if (!team)
        return;
    start_round(team, NULL, NULL);
    for (int i = 1; i < team->threads; i++)
        pthread_join(team->members[i].thread, NULL);
    pthread_cond_destroy(&team->wake);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

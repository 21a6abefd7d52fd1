/* Linked into a copy of the command, for bench/threads.py. It runs every round of the thread pool
 * serially, and times its tasks. At exit it prints each kernel's work, and its time on --threads
 * ideal cores under the pool's schedule. A task counts with its fastest step, which sheds noise. */
#include "core/base/clock.h"
#include "core/base/thread_pool.h"
#include "core/cpu/cpu.h"
#include "core/device/profile.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_CALLS = 1 << 16, MOST_ROUNDS = 64, MOST_THREADS = 1024 };

typedef struct round_times {
    int64_t count;
    double *seconds;
} round_times;

/* One iteration of one kernel. */
typedef struct call {
    const lk_kernel *kernel;
    int64_t iteration, steps, round_count;
    lk_text name;
    double serial_seconds; /* outside its rounds */
    round_times rounds[MOST_ROUNDS];
} call;

static call calls[MOST_CALLS], *current;
static int call_count, threads;
static double seconds_in_rounds;
static lk_kernel_runner *run_kernel;

/* NOLINTBEGIN(clang-diagnostic-reserved-*): the linker's names */
__typeof__(lk_thread_pool_run) __wrap_lk_thread_pool_run;
__typeof__(lk_compiled_plan_walk) __wrap_lk_compiled_plan_walk, __real_lk_compiled_plan_walk;

void __wrap_lk_thread_pool_run(lk_thread_pool *pool, int64_t count, lk_task *task,
                               const void *context)
{
    (void)pool;
    round_times *r = current ? &current->rounds[current->round_count++] : NULL;
    if (r && !r->seconds)
        *r = (round_times){count, calloc(count + 1, sizeof(double))};
    if (r && (current->round_count == MOST_ROUNDS || !r->seconds || r->count != count))
        abort();
    double started = lk_now(), last = started;
    for (int64_t i = 0; i < count; i++) {
        task(context, i, 0);
        double now = lk_now();
        if (r)
            r->seconds[i] = current->steps ? fmin(r->seconds[i], now - last) : now - last;
        last = now;
    }
    seconds_in_rounds += last - started;
}

static lk_status time_kernel(lk_device *device, const lk_kernel *kernel)
{
    static int at;
    for (int tried = 0; tried < call_count; tried++, at = (at + 1) % call_count)
        if (calls[at].kernel == kernel && calls[at].iteration == kernel->iteration) {
            current = &calls[at];
            break;
        }
    if (!current && call_count == MOST_CALLS)
        abort();
    if (!current) {
        current = &calls[call_count++];
        *current = (call){kernel, kernel->iteration, .serial_seconds = INFINITY,
                          .name = lk_text_format("%s", kernel->timing->name)};
    }
    threads = ((lk_cpu *)device)->threads;
    current->round_count = 0;
    seconds_in_rounds = 0;
    double started = lk_now();
    lk_status status = run_kernel(device, kernel);
    current->serial_seconds = fmin(current->serial_seconds, lk_now() - started - seconds_in_rounds);
    current->steps++;
    current = NULL;
    return status;
}

lk_status __wrap_lk_compiled_plan_walk(lk_device *device, const lk_compiled_plan *compiled,
                                       int first, int end, lk_kernel_runner *run)
{
    run_kernel = run;
    return __real_lk_compiled_plan_walk(device, compiled, first, end,
                                        lk_is_profiled(compiled) ? time_kernel : run);
}
/* NOLINTEND(clang-diagnostic-reserved-*) */

/* The thread that is free first takes the next task of the stretch that it is visiting. */
static double schedule(const round_times *r)
{
    int64_t next[MOST_THREADS] = {0}, ends[MOST_THREADS] = {0};
    int turns[MOST_THREADS] = {0};
    double free_at[MOST_THREADS] = {0}, last = 0;
    for (int t = 0; t < threads; t++) {
        next[t] = t ? ends[t - 1] : 0;
        ends[t] = lk_stretch_end(threads, t, r->count);
        free_at[t] = next[t] < ends[t] ? 0 : INFINITY;
    }
    for (int64_t left = r->count; left > 0;) {
        int t = 0;
        for (int other = 1; other < threads; other++)
            t = free_at[other] < free_at[t] ? other : t;
        int owner = turns[t] < LK_STRETCHES_VISITED ? lk_stretch_visited(threads, t, turns[t])
                                                    : turns[t] - LK_STRETCHES_VISITED;
        if (next[owner] < ends[owner]) {
            free_at[t] += r->seconds[next[owner]++];
            last = fmax(last, free_at[t]);
            left--;
        } else if (++turns[t] == LK_STRETCHES_VISITED + (t ? 0 : threads)) {
            free_at[t] = INFINITY;
        }
    }
    return last;
}

__attribute__((destructor)) static void report(void)
{
    for (const call *c = calls; c < calls + call_count; c++) {
        double work = c->serial_seconds, span = work;
        int64_t tasks = 0;
        for (const round_times *r = c->rounds; r < c->rounds + c->round_count; r++) {
            for (int64_t i = 0; i < r->count; i++)
                work += r->seconds[i];
            span += schedule(r);
            tasks = lk_imax(tasks, r->count);
        }
        printf("kernel\t%s\t%d\t%d\t%d\t%g\t%g\n", c->name.text, (int)c->steps, (int)c->round_count,
               (int)tasks, work, span);
    }
}

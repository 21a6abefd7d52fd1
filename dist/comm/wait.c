/* Waiting for other ranks. */
#include "dist/comm/world_internal.h"

#include <math.h>
#include <sched.h>

#define SPIN_SECONDS 1e-4      /* before yielding, which can lose the core for milliseconds */
#define EAGER_SECONDS 5e-3     /* after which a nap is too short to matter */
#define BUSY_POLL_SECONDS 1e-5 /* a poll that takes longer has moved data, and more may follow */

/* A nap lasts as long as the wait has so far, within these bounds. An exchange has many short
 * waits, and the longest nap in each would keep it behind the backward pass. */
#define SHORTEST_NAP_SECONDS 2e-5
#define LONGEST_NAP_SECONDS 2e-4

static bool is_early(const lk_wait *wait)
{
    return wait->is_early && atomic_load(wait->is_early);
}

lk_status lk_wait_more(lk_wait *wait)
{
    double now = lk_now();
    wait->active_at = wait->active_at ? wait->active_at : now;
    if (wait->is_cancelled && atomic_load(wait->is_cancelled))
        return lk_fail(LK_FAILED, "an exchange was cancelled");
    if (is_early(wait) || now - wait->active_at > EAGER_SECONDS) {
        double nap = fmin(fmax(now - wait->active_at, SHORTEST_NAP_SECONDS), LONGEST_NAP_SECONDS);
        nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * nap)}, NULL);
        return is_early(wait) ? LK_OK : lk_world_watch(wait->world);
    }
    if (now - wait->active_at > SPIN_SECONDS)
        sched_yield();
    return LK_OK;
}

/* Unlike MPI_Testall, MPI_Testany returns the error of the request itself, as soon as it has one.
 */
static int test_all(MPI_Request *requests, int count, int *done)
{
    int code = MPI_SUCCESS, index = 0;
    do
        code = MPI_Testany(count, requests, &index, done, MPI_STATUS_IGNORE);
    while (code == MPI_SUCCESS && *done && index != MPI_UNDEFINED);
    return code;
}

lk_status lk_wait_for(lk_wait wait, MPI_Request *requests, int count)
{
    for (int done = 0;;) {
        double started = lk_seconds_on(CLOCK_THREAD_CPUTIME_ID);
        lk_status status = LK_MPI(wait.world, test_all(requests, count, &done));
        if (status != LK_OK) /* the queue's failure is its caller's to deal with */
            return wait.is_early ? status : lk_world_leave_on_failure(wait.world, status);
        if (done)
            return LK_OK;
        if (lk_seconds_on(CLOCK_THREAD_CPUTIME_ID) - started > BUSY_POLL_SECONDS) {
            wait.active_at = lk_now();
            if (!is_early(&wait))
                LK_TRY(lk_world_watch(wait.world));
        } else {
            LK_TRY(lk_wait_more(&wait));
        }
    }
}

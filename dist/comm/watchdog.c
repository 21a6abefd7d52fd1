/* Ends a wait in which no rank makes progress, and finds out whose fault that is.
 *
 * A rank that works alone for long sends the others a heartbeat now and then. A rank that has seen
 * none for the whole timeout asks who is alive, and all waiting ranks answer. The lowest of those
 * names the ranks that were silent. */
#include "dist/comm/world_internal.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    LONGEST_POLL_SECONDS = 1, /* a rank that has not polled for so long was not waiting */
    LIVENESS_POLL_SECONDS = 2,
    SECONDS_FOR_THE_REPORT = 20, /* in which the launcher should end those who do not make it */
};

void lk_world_set_timeout(lk_world *world, double seconds)
{
    lk_world_stop_heartbeat(world);
    world->watchdog.timeout = world->size > 1 ? seconds : 0;
}

void lk_world_guard(lk_world *world, double seconds, const char *activity)
{
    lk_world_set_timeout(world, world->has_threads ? seconds : 0);
    lk_world_begin(world, LK_NO_STEP, activity);
    lk_world_start_heartbeat(world);
}

/* On its way here, the failure may have been taken for that of something with a fallback. */
lk_status lk_world_unguard(lk_world *world, lk_status status)
{
    const char *failure = world->watchdog.failure.text;
    lk_world_set_timeout(world, 0);
    return *failure ? lk_fail(LK_FAILED, "%s", failure) : status;
}

void lk_world_begin(lk_world *world, int64_t step, const char *activity)
{
    lk_watchdog *w = &world->watchdog;
    w->step = step;
    w->activity = activity;
    w->progress_at = w->beat_at = w->timeout > 0 ? lk_now() : 0;
}

void lk_world_notify_all(lk_world *world, int tag)
{
    for (int rank = 0; rank < world->size; rank++) {
        MPI_Request request;
        if (rank != world->rank &&
            LK_MPI(world, MPI_Isend(NULL, 0, MPI_BYTE, rank, tag, world->all, &request)) == LK_OK)
            LK_MPI(world, MPI_Request_free(&request));
    }
}

int lk_world_poll_notification(lk_world *world, int tag)
{
    int found = 0;
    MPI_Status from;
    if (LK_MPI(world, MPI_Iprobe(MPI_ANY_SOURCE, tag, world->all, &found, &from)) != LK_OK ||
        !found)
        return -1;
    LK_MPI(world, MPI_Recv(NULL, 0, MPI_BYTE, from.MPI_SOURCE, tag, world->all, MPI_STATUS_IGNORE));
    return from.MPI_SOURCE;
}

void lk_world_beat(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    if (w->timeout == 0 || world->has_left)
        return;
    w->progress_at = lk_now();
    if (w->progress_at - w->beat_at < w->timeout / LK_HEARTBEATS_IN_A_TIMEOUT)
        return;
    w->beat_at = w->progress_at;
    lk_world_notify_all(world, LK_TAG_HEARTBEAT);
    lk_world_make_progress(world);
}

static void poll_live_ranks(lk_world *world)
{
    world->watchdog.has_answered[world->rank] = true;
    lk_world_notify_all(world, LK_TAG_LIVENESS);
    for (double end = lk_now() + LIVENESS_POLL_SECONDS; lk_now() < end;) {
        int rank = lk_world_poll_notification(world, LK_TAG_LIVENESS);
        if (rank >= 0)
            world->watchdog.has_answered[rank] = true;
        else
            usleep(1000);
    }
}

static lk_status give_up(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    int silent = 0, first_silent = -1, reporter = -1;
    lk_world_stop_heartbeat(world); /* which would move on the operations that are given up */
    poll_live_ranks(world);
    for (int rank = world->size - 1; rank >= 0; rank--) {
        if (w->has_answered[rank])
            reporter = rank;
        else
            first_silent = rank;
        silent += !w->has_answered[rank];
    }
    for (double end = lk_now() + SECONDS_FOR_THE_REPORT; reporter != world->rank && lk_now() < end;)
        sleep(1);

    lk_text cause = {"every rank is waiting, so suspect the network"};
    if (silent > 0)
        cause = lk_text_format(silent > 1 ? "%.200s and %d more do not answer"
                                          : "%.200s does not answer",
                               lk_world_name(world, first_silent).text, silent - 1);
    lk_text step =
        w->step == LK_NO_STEP ? (lk_text){""} : lk_text_format("step %" PRId64 ": ", w->step);
    w->failure = lk_text_format("%sno progress in %s for %g seconds (distributed.timeout); %.300s",
                                step.text, w->activity, w->timeout, cause.text);
    world->has_left = true;
    return lk_fail(LK_FAILED, "%s", w->failure.text);
}

lk_status lk_world_watch(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    lk_world_is_stopping(world); /* a rank that waits may be the one that was told */
    if (w->timeout == 0)
        return LK_OK;
    atomic_store(&world->heartbeat.has_waited, true);
    double now = lk_now();
    if (now - w->watched_at > LONGEST_POLL_SECONDS ||
        lk_world_poll_notification(world, LK_TAG_HEARTBEAT) >= 0)
        w->progress_at = now;
    w->watched_at = now;
    int caller = lk_world_poll_notification(world, LK_TAG_LIVENESS);
    if (caller >= 0)
        w->has_answered[caller] = true;
    return caller >= 0 || now - w->progress_at > w->timeout ? give_up(world) : LK_OK;
}

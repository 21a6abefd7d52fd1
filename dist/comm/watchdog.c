/* Ends a wait in which no rank makes progress, and finds out whose fault that is.
 *
 * A rank that works alone for long announces a heartbeat now and then. A rank that has seen none
 * for the whole timeout starts a roll call. A few ranks, the callers, ask all others who is alive,
 * and the waiting ranks answer. The lowest caller that is alive names the ranks that were silent.
 */
#include "dist/comm/world_internal.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    LONGEST_POLL_SECONDS = 1, /* a rank that has not polled for so long was not waiting */
    QUIET_SECONDS = 2,        /* without a new answer, after which the roll call is over */
    CONNECTIONS_IN_A_SECOND = 100,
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

void lk_world_send_heartbeat(lk_world *world)
{
    lk_world_take_notifications(world, LK_TAG_HEARTBEAT); /* which would pile up */
    lk_world_announce(world, LK_TAG_HEARTBEAT);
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
    lk_world_send_heartbeat(world);
    lk_world_make_progress(world);
}

/* Rank 0 and the powers of two, which lie on many nodes. */
static bool is_caller(int rank)
{
    return (rank & (rank - 1)) == 0;
}

/* A rank that is no caller asks only once the callers have failed it, and will not wait for long.
 */
static void take_answer(lk_world *world, int rank)
{
    if (!world->watchdog.has_answered[rank] && !is_caller(rank) && !is_caller(world->rank))
        lk_world_notify(world, rank, LK_TAG_LIVENESS);
    world->watchdog.has_answered[rank] = true;
}

static void take_answers(lk_world *world, double quiet_seconds)
{
    for (double end = lk_now() + quiet_seconds; lk_now() < end;) {
        int rank = lk_world_poll_notification(world, LK_TAG_LIVENESS);
        if (rank < 0) {
            usleep(1000);
            continue;
        }
        take_answer(world, rank);
        end = lk_now() + quiet_seconds;
    }
}

/* One message both asks and answers. Returns the lowest live caller, or -1. */
static int call_roll(lk_world *world, bool all_are_callers)
{
    bool calls = all_are_callers || is_caller(world->rank);
    world->watchdog.has_answered[world->rank] = true;
    for (int rank = 0; rank < world->size; rank++)
        if (calls || is_caller(rank))
            lk_world_notify(world, rank, LK_TAG_LIVENESS);
    /* A caller may first have to connect to every rank. */
    take_answers(world, QUIET_SECONDS + (double)world->size / CONNECTIONS_IN_A_SECOND);
    for (int rank = 0; rank < world->size; rank++)
        if (world->watchdog.has_answered[rank] && (all_are_callers || is_caller(rank)))
            return rank;
    return -1;
}

static lk_status give_up(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    lk_world_stop_heartbeat(world); /* which would move on the operations that are given up */
    int reporter = call_roll(world, false), silent = 0, first_silent = -1;
    if (reporter < 0)
        reporter = call_roll(world, true);
    if (reporter != world->rank)
        take_answers(world, SECONDS_FOR_THE_REPORT);
    /* Only a caller has asked everybody. */
    bool knows_all = is_caller(world->rank) || !is_caller(reporter);
    for (int rank = world->size - 1; rank >= 0; rank--)
        if (!w->has_answered[rank]) {
            first_silent = rank;
            silent++;
        }

    lk_text cause = {"every rank is waiting, so suspect the network"};
    if (!knows_all)
        cause = lk_text_format("see the message of rank %d", reporter);
    else if (silent > 0)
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

/* Rank 0 passes them on, but no more often than it would send its own. */
static bool has_heard_heartbeat(lk_world *world, double now)
{
    lk_watchdog *w = &world->watchdog;
    bool has_heard = lk_world_take_notifications(world, LK_TAG_HEARTBEAT);
    w->must_relay |= has_heard && world->rank == 0;
    if (w->must_relay && now - w->relayed_at >= w->timeout / LK_HEARTBEATS_IN_A_TIMEOUT) {
        lk_world_announce(world, LK_TAG_HEARTBEAT);
        w->must_relay = false;
        w->relayed_at = now;
    }
    return has_heard;
}

lk_status lk_world_watch(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    lk_world_is_stopping(world); /* a rank that waits may be the one that was told */
    if (w->timeout == 0)
        return LK_OK;
    atomic_store(&world->heartbeat.has_waited, true);
    double now = lk_now();
    if (has_heard_heartbeat(world, now) || now - w->watched_at > LONGEST_POLL_SECONDS)
        w->progress_at = now;
    w->watched_at = now;
    int caller = lk_world_poll_notification(world, LK_TAG_LIVENESS);
    if (caller >= 0)
        take_answer(world, caller);
    return caller >= 0 || now - w->progress_at > w->timeout ? give_up(world) : LK_OK;
}

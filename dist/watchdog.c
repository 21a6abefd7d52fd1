/* Ends a wait in which no rank makes progress, and finds out whose fault that is.
 *
 * A rank that works alone for long sends the others a pulse now and then. One that has waited for
 * the whole timeout without any calls the roll, which all who wait answer. The lowest of those
 * names the ranks that were silent. */
#include "dist/ranks.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum {
    PULSES_IN_A_TIMEOUT = 4,
    LONGEST_POLL_SECONDS = 1, /* a rank that has not looked for so long was not waiting */
    ROLL_CALL_SECONDS = 2,
    SECONDS_FOR_THE_REPORT = 20, /* in which the launcher should end those who do not make it */
};

void lk_world_set_timeout(lk_world *world, double seconds)
{
    world->watchdog.timeout = world->size > 1 ? seconds : 0;
}

void lk_world_begin(lk_world *world, int64_t step, const char *activity)
{
    lk_watchdog *w = &world->watchdog;
    w->step = step;
    w->activity = activity;
    w->progress_at = w->pulsed_at = w->timeout > 0 ? lk_now() : 0;
}

/* An empty message needs no answer and no buffer. */
static void tell_all(lk_world *world, int tag)
{
    for (int rank = 0; rank < world->size; rank++) {
        MPI_Request request;
        if (rank != world->rank &&
            LK_MPI(world, MPI_Isend(NULL, 0, MPI_BYTE, rank, tag, world->all, &request)) == LK_OK)
            LK_MPI(world, MPI_Request_free(&request));
    }
}

/* The sender of a message that has come, or -1. */
static int hear(lk_world *world, int tag)
{
    int found = 0;
    MPI_Status from;
    if (LK_MPI(world, MPI_Iprobe(MPI_ANY_SOURCE, tag, world->all, &found, &from)) != LK_OK ||
        !found)
        return -1;
    LK_MPI(world, MPI_Recv(NULL, 0, MPI_BYTE, from.MPI_SOURCE, tag, world->all, MPI_STATUS_IGNORE));
    return from.MPI_SOURCE;
}

void lk_world_pulse(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    if (w->timeout == 0 || world->has_left)
        return;
    w->progress_at = lk_now();
    if (w->progress_at - w->pulsed_at < w->timeout / PULSES_IN_A_TIMEOUT)
        return;
    w->pulsed_at = w->progress_at;
    tell_all(world, LK_TAG_PULSE);
    lk_world_make_progress(world);
}

static void call_roll(lk_world *world)
{
    world->watchdog.has_answered[world->rank] = true;
    tell_all(world, LK_TAG_ROLL);
    for (double end = lk_now() + ROLL_CALL_SECONDS; lk_now() < end;) {
        int rank = hear(world, LK_TAG_ROLL);
        if (rank >= 0)
            world->watchdog.has_answered[rank] = true;
        else
            usleep(1000);
    }
}

static lk_status give_up(lk_world *world)
{
    const lk_watchdog *w = &world->watchdog;
    int silent = 0, first_silent = -1, reporter = -1;
    call_roll(world);
    for (int rank = world->size - 1; rank >= 0; rank--) {
        *(w->has_answered[rank] ? &reporter : &first_silent) = rank;
        silent += !w->has_answered[rank];
    }
    for (double end = lk_now() + SECONDS_FOR_THE_REPORT; reporter != world->rank && lk_now() < end;)
        sleep(1);

    lk_text cause = {"every rank is waiting, so suspect the network"};
    if (silent > 0)
        snprintf(cause.text, sizeof cause.text,
                 silent > 1 ? "%.200s and %d more do not answer" : "%.200s does not answer",
                 lk_world_name(world, first_silent).text, silent - 1);
    world->has_left = true;
    return lk_fail(LK_FAILED,
                   "step %" PRId64 ": no progress in %s for %g seconds (distributed.timeout); %s",
                   w->step, w->activity, w->timeout, cause.text);
}

lk_status lk_world_watch(lk_world *world)
{
    lk_watchdog *w = &world->watchdog;
    if (w->timeout == 0)
        return LK_OK;
    double now = lk_now();
    if (now - w->watched_at > LONGEST_POLL_SECONDS || hear(world, LK_TAG_PULSE) >= 0)
        w->progress_at = now;
    w->watched_at = now;
    int caller = hear(world, LK_TAG_ROLL);
    if (caller >= 0)
        w->has_answered[caller] = true;
    return caller >= 0 || now - w->progress_at > w->timeout ? give_up(world) : LK_OK;
}

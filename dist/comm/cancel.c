/* Carries a stop to all ranks during long work in which they do not meet. Each polls now and then,
 * and the first that has a cause tells the others, by way of rank 0. */
#include "dist/comm/world_internal.h"

#define SECONDS_BETWEEN_POLLS 0.1

/* A message may come after its work is over, and must not cancel the next. */
static int tag_of(const lk_cancellation *c)
{
    enum { TAGS = 30000 }; /* MPI grants 32767 */
    return LK_TAG_STOP + (int)(c->count % TAGS);
}

void lk_world_arm_cancel(lk_world *world, lk_stop_cause cause)
{
    world->cancellation =
        (lk_cancellation){.cause = cause,
                          .is_armed = true,
                          .count = world->cancellation.count + 1,
                          .owner = pthread_self(),
                          .next_poll = lk_now() + cause.grace + SECONDS_BETWEEN_POLLS};
}

void lk_world_disarm_cancel(lk_world *world)
{
    world->cancellation.is_armed = false;
}

static bool poll_for_cause(lk_world *world)
{
    lk_cancellation *c = &world->cancellation;
    double now = lk_now();
    if (now < c->next_poll)
        return false;
    c->next_poll = now + SECONDS_BETWEEN_POLLS;
    bool is_told = world->size > 1 && lk_world_take_notifications(world, tag_of(c));
    if (!is_told && !(c->cause.flag && *c->cause.flag) && now < c->cause.deadline)
        return false;
    if (!is_told || world->rank == 0)
        lk_world_announce(world, tag_of(c));
    return true;
}

bool lk_world_is_stopping(lk_world *world)
{
    lk_cancellation *c = &world->cancellation;
    if (!c->is_armed)
        return false;
    if (!atomic_load(&c->is_cancelled) && pthread_equal(c->owner, pthread_self()) &&
        poll_for_cause(world))
        atomic_store(&c->is_cancelled, true);
    return atomic_load(&c->is_cancelled);
}

lk_status lk_world_check_cancelled(lk_world *world)
{
    return lk_world_is_stopping(world) ? lk_fail(LK_STOPPED, "the run was told to stop") : LK_OK;
}

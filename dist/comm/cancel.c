/* Carries a stop to all ranks during long work in which they do not meet. Each looks up from its
 * work now and then, and the first that has a cause tells the others. */
#include "dist/comm/world_internal.h"

#define SECONDS_BETWEEN_LOOKS 0.1

/* A message may come after its alarm is over, and must not ring the next one. */
static int tag_of(const lk_cancellation *a)
{
    enum { TAGS = 30000 }; /* MPI grants 32767 */
    return LK_TAG_STOP + (int)(a->count % TAGS);
}

void lk_world_arm_cancel(lk_world *world, lk_stop_cause cause)
{
    world->alarm = (lk_cancellation){.cause = cause,
                                     .is_set = true,
                                     .count = world->alarm.count + 1,
                                     .owner = pthread_self(),
                                     .next_look = lk_now() + cause.grace + SECONDS_BETWEEN_LOOKS};
}

void lk_world_disarm_cancel(lk_world *world)
{
    world->alarm.is_set = false;
}

static bool look(lk_world *world)
{
    lk_cancellation *a = &world->alarm;
    double now = lk_now();
    if (now < a->next_look)
        return false;
    a->next_look = now + SECONDS_BETWEEN_LOOKS;
    if (world->size > 1 && lk_world_hear(world, tag_of(a)) >= 0)
        return true;
    if (!(a->cause.flag && *a->cause.flag) && now < a->cause.deadline)
        return false;
    lk_world_tell_all(world, tag_of(a));
    return true;
}

bool lk_world_is_stopping(lk_world *world)
{
    lk_cancellation *a = &world->alarm;
    if (!a->is_set)
        return false;
    if (!atomic_load(&a->has_rung) && pthread_equal(a->owner, pthread_self()) && look(world))
        atomic_store(&a->has_rung, true);
    return atomic_load(&a->has_rung);
}

lk_status lk_world_check_cancelled(lk_world *world)
{
    return lk_world_is_stopping(world) ? lk_fail(LK_STOPPED, "the run was told to stop") : LK_OK;
}

/* A thread that gives pulses for its rank during work that gives none itself, such as decoding or
 * compiling. It vouches only for a thread that uses the processor and is not waiting for other
 * ranks, so a rank that hangs in a read falls silent. */
#include "dist/comm/world_internal.h"

#include "core/base/thread_pool.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { LOOKS_IN_A_PULSE = 4 }; /* a first message may need several to get through */

static bool is_dismissed_within(const lk_heartbeat *l, double seconds)
{
    int milliseconds = (int)ceil(1e3 * fmin(seconds, 1));
    return poll(&(struct pollfd){l->dismissal, .events = POLLIN}, 1, milliseconds) > 0;
}

static void *keep_lookout(void *argument)
{
    lk_world *world = argument;
    lk_heartbeat *l = &world->lookout;
    double period = world->watchdog.timeout / LK_HEARTBEATS_IN_A_TIMEOUT, pulsed_at = lk_now();
    bool has_pulsed = false;
    for (double worked = 0; !is_dismissed_within(l, period / LOOKS_IN_A_PULSE);) {
        double before = worked;
        worked = lk_seconds_on(l->clock);
        if (!atomic_exchange(&l->has_waited, false) && worked > before &&
            lk_now() - pulsed_at >= period) {
            lk_world_tell_all(world, LK_TAG_HEARTBEAT);
            pulsed_at = lk_now();
            has_pulsed = true;
        }
        if (has_pulsed)
            lk_world_make_progress(world);
    }
    return NULL;
}

void lk_world_start_heartbeat(lk_world *world)
{
    lk_heartbeat *l = &world->lookout;
    if (l->is_posted || world->watchdog.timeout == 0 || !world->has_threads || world->has_left ||
        pthread_getcpuclockid(pthread_self(), &l->clock) != 0 ||
        (l->dismissal = eventfd(0, EFD_CLOEXEC)) < 0)
        return;
    l->is_posted = lk_thread_start(&l->thread, keep_lookout, world) == LK_OK;
    if (!l->is_posted)
        close(l->dismissal);
}

void lk_world_stop_heartbeat(lk_world *world)
{
    lk_heartbeat *l = &world->lookout;
    if (!l->is_posted)
        return;
    eventfd_write(l->dismissal, 1);
    pthread_join(l->thread, NULL);
    close(l->dismissal);
    l->is_posted = false;
}

/* A thread that sends heartbeats for its rank during work that sends none itself, such as decoding
 * or compiling. It vouches only for a thread that uses the processor and is not waiting for other
 * ranks, so a rank that hangs in a read falls silent. */
#include "dist/comm/world_internal.h"

#include "core/base/thread_pool.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { POLLS_IN_A_HEARTBEAT = 4 }; /* a first message may need several to get through */

static bool is_stopped_within(const lk_heartbeat *h, double seconds)
{
    int milliseconds = (int)ceil(1e3 * fmin(seconds, 1));
    return poll(&(struct pollfd){h->stop_event, .events = POLLIN}, 1, milliseconds) > 0;
}

static void *run_heartbeat(void *argument)
{
    lk_world *world = argument;
    lk_heartbeat *h = &world->heartbeat;
    double period = world->watchdog.timeout / LK_HEARTBEATS_IN_A_TIMEOUT, beat_at = lk_now();
    bool has_beaten = false;
    for (double worked = 0; !is_stopped_within(h, period / POLLS_IN_A_HEARTBEAT);) {
        double before = worked;
        worked = lk_seconds_on(h->clock);
        if (!atomic_exchange(&h->has_waited, false) && worked > before &&
            lk_now() - beat_at >= period) {
            lk_world_send_heartbeat(world);
            beat_at = lk_now();
            has_beaten = true;
        }
        if (has_beaten)
            lk_world_make_progress(world);
    }
    return NULL;
}

void lk_world_start_heartbeat(lk_world *world)
{
    lk_heartbeat *h = &world->heartbeat;
    if (h->is_running || world->watchdog.timeout == 0 || !world->has_threads || world->has_left ||
        pthread_getcpuclockid(pthread_self(), &h->clock) != 0 ||
        (h->stop_event = eventfd(0, EFD_CLOEXEC)) < 0)
        return;
    h->is_running = lk_thread_start(&h->thread, run_heartbeat, world) == LK_OK;
    if (!h->is_running)
        close(h->stop_event);
}

void lk_world_stop_heartbeat(lk_world *world)
{
    lk_heartbeat *h = &world->heartbeat;
    if (!h->is_running)
        return;
    eventfd_write(h->stop_event, 1);
    pthread_join(h->thread, NULL);
    close(h->stop_event);
    h->is_running = false;
}

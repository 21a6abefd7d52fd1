#include "dist/runtime/tracer.h"

#include <math.h>
#include <stdlib.h>

static lk_status begin_file(lk_tracer *tracer, lk_world *world, const char *path)
{
    static const char *const tracks[] = {"steps", "exchanges", "checkpoints", NULL};
    LK_TRY(lk_timeline_open(path, &tracer->file));
    for (int rank = 0; rank < lk_world_size(world); rank++)
        lk_timeline_add_process(tracer->file, rank, lk_world_name(world, rank).text, tracks);
    return LK_OK;
}

lk_status lk_tracer_open(lk_tracer *tracer, lk_world *world, const char *path)
{
    LK_TRY(
        lk_world_agree(world, lk_world_rank(world) == 0 ? begin_file(tracer, world, path) : LK_OK));
    /* Hosts' clocks differ, but ranks that are awake leave a collective within a few latencies. */
    LK_TRY(lk_world_agree(world, LK_OK));
    tracer->origin = lk_now();
    tracer->world = world;
    return LK_OK;
}

void lk_tracer_note(lk_tracer *tracer, int track, const char *name, int64_t step, double start,
                    double end)
{
    if (tracer->world && tracer->count == tracer->capacity) {
        int64_t capacity = 2 * tracer->capacity + 1024;
        lk_interval *events = realloc(tracer->events, capacity * sizeof *events);
        tracer->has_lost_events |= !events;
        tracer->capacity = events ? capacity : tracer->capacity;
        tracer->events = events ? events : tracer->events;
    }
    if (tracer->count == tracer->capacity)
        return;
    /* A GPU's times are placed by the host's clock, which can make two steps overlap a little. */
    double *busy_until = &tracer->busy_until[track];
    lk_interval *event = &tracer->events[tracer->count++];
    *event = (lk_interval){.track = track, step, fmax(start - tracer->origin, *busy_until)};
    event->end = *busy_until = fmax(end - tracer->origin, event->start);
    snprintf(event->name, sizeof event->name, "%s", name);
}

/* Rank 0 takes all that is sent, even when it can no longer write. */
static lk_status send_to_root(lk_tracer *tracer, int rank, lk_status *written)
{
    lk_interval received[256];
    int64_t count = tracer->count;
    LK_TRY(lk_world_send_to_root(tracer->world, rank, &count, sizeof count));
    for (int64_t done = 0; done < count; done += LK_COUNT(received)) {
        int64_t some = lk_imin(LK_COUNT(received), count - done);
        lk_interval *events =
            rank == lk_world_rank(tracer->world) ? tracer->events + done : received;
        LK_TRY(lk_world_send_to_root(tracer->world, rank, events, some * (int64_t)sizeof *events));
        if (tracer->file && *written == LK_OK)
            *written = lk_timeline_write(tracer->file, rank, events, some);
    }
    return LK_OK;
}

lk_status lk_tracer_flush(lk_tracer *tracer)
{
    lk_world *world = tracer->world;
    if (!world)
        return LK_OK;
    lk_status status =
        tracer->has_lost_events ? lk_fail(LK_NO_MEMORY, "out of memory for the trace") : LK_OK;
    for (int rank = 0; rank < lk_world_size(world); rank++)
        if (tracer->file || rank == lk_world_rank(world))
            LK_TRY(send_to_root(tracer, rank, &status));
    tracer->count = 0;
    return lk_world_agree(world, status);
}

lk_status lk_tracer_close(lk_tracer *tracer, lk_status status)
{
    lk_world *world = status == LK_OK ? tracer->world : NULL;
    status = lk_timeline_close(tracer->file, world ? lk_tracer_flush(tracer) : status);
    free(tracer->events);
    *tracer = (lk_tracer){0};
    return world && !lk_world_has_left(world) ? lk_world_agree(world, status) : status;
}

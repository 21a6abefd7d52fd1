#include "dist/runtime/step_times.h"

#include <math.h>
#include <stdlib.h>

/* A rank is late if it works so much longer than the median one, and always late if it is in so
 * many lines in a row, which have cost the others so many seconds. */
#define LATE 1.25
enum { LATE_LINES = 4, LOST_SECONDS = 1 };

lk_status lk_step_times_reset(lk_step_times *times, lk_world *world)
{
    int ranks = lk_world_size(world);
    lk_region_free(&times->region);
    *times = (lk_step_times){.world = world};
    times->means = lk_region_alloc(&times->region, ranks, sizeof *times->means);
    times->work = lk_region_alloc(&times->region, ranks, sizeof *times->work);
    times->stragglers = lk_region_alloc(&times->region, ranks, sizeof *times->stragglers);
    return times->means && times->work && times->stragglers ? LK_OK : LK_NO_MEMORY;
}

void lk_step_times_add(lk_step_times *times, const lk_stopwatch *watch)
{
    for (int i = 0; i + 1 < watch->count; i++)
        times->sums.seconds[watch->laps[i].phase] +=
            watch->laps[i + 1].start - watch->laps[i].start;
    times->timed_steps += watch->count > 0;
}

static double work_of(const lk_phase_times *times)
{
    return times->seconds[LK_PHASE_DATA] + times->seconds[LK_PHASE_COMPUTE];
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_work(const lk_step_times *times, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        times->work[rank] = work_of(&times->means[rank]);
    qsort(times->work, ranks, sizeof *times->work, ascending);
    return times->work[(ranks - 1) / 2];
}

static void look_for_straggler(lk_step_times *times, int64_t steps, lk_text *warning)
{
    int ranks = lk_world_size(times->world);
    double usual = median_work(times, ranks), worst = LOST_SECONDS, weight = (double)steps;
    for (int rank = 0; rank < ranks; rank++) {
        lk_straggler *l = &times->stragglers[rank];
        const lk_phase_times *own = &times->means[rank];
        *l = work_of(own) > LATE * usual
                 ? (lk_straggler){l->lines + 1, l->steps + steps, l->own + weight * work_of(own),
                                  l->usual + weight * usual,
                                  l->data + weight * own->seconds[LK_PHASE_DATA]}
                 : (lk_straggler){0};
        if (l->lines < LATE_LINES || l->own - l->usual < worst)
            continue;
        worst = l->own - l->usual;
        double scale = 1e3 / (double)l->steps;
        times->has_named_one = true;
        *warning = lk_text_format(
            "%.200s is always late: it takes %.3g ms a step for data and %.3g ms to compute, "
            "and the median rank %.3g ms for both",
            lk_world_name(times->world, rank).text, scale * l->data, scale * (l->own - l->data),
            scale * l->usual);
    }
}

lk_status lk_step_times_reduce(lk_step_times *times, int64_t steps, lk_phase_times *means,
                               lk_text *warning)
{
    int ranks = lk_world_size(times->world);
    for (int phase = 0; phase < LK_PHASE_COUNT; phase++)
        means->seconds[phase] =
            times->timed_steps ? times->sums.seconds[phase] / (double)times->timed_steps : NAN;
    LK_TRY(lk_world_all_gather(times->world, means, sizeof *means, times->means));
    *means = times->sums = (lk_phase_times){0};
    for (int rank = 0; rank < ranks; rank++)
        for (int phase = 0; phase < LK_PHASE_COUNT; phase++)
            means->seconds[phase] += times->means[rank].seconds[phase] / ranks;
    if (times->timed_steps && !times->has_named_one)
        look_for_straggler(times, steps, warning);
    times->timed_steps = 0;
    return LK_OK;
}

#include "dist/runtime/step_times.h"

#include <math.h>
#include <stdlib.h>

/* A rank is late if it works so much longer than the median one, and always late if it is in so
 * many lines in a row, which have cost the others so many seconds. */
#define LATE 1.25
enum { LATE_LINES = 4, LOST_SECONDS = 1 };

lk_status lk_step_times_create(lk_world *world, lk_region *region, lk_step_times *sheet)
{
    int ranks = lk_world_size(world);
    *sheet = (lk_step_times){.world = world,
                             .means = lk_region_alloc(region, ranks, sizeof *sheet->means),
                             .work = lk_region_alloc(region, ranks, sizeof *sheet->work),
                             .lateness = lk_region_alloc(region, ranks, sizeof *sheet->lateness)};
    return sheet->means && sheet->work && sheet->lateness ? LK_OK : LK_NO_MEMORY;
}

void lk_step_times_add(lk_step_times *sheet, const lk_stopwatch *watch)
{
    for (int i = 0; i + 1 < watch->count; i++)
        sheet->sums.seconds[watch->laps[i].phase] +=
            watch->laps[i + 1].start - watch->laps[i].start;
    sheet->timed_steps += watch->count > 0;
}

static double work_of(const lk_phase_times *times)
{
    return times->seconds[LK_PHASE_DATA] + times->seconds[LK_PHASE_COMPUTE];
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_work(const lk_step_times *sheet, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        sheet->work[rank] = work_of(&sheet->means[rank]);
    qsort(sheet->work, ranks, sizeof *sheet->work, ascending);
    return sheet->work[(ranks - 1) / 2];
}

static void look_for_late_rank(lk_step_times *sheet, int64_t steps, lk_text *notice)
{
    int ranks = lk_world_size(sheet->world);
    double usual = median_work(sheet, ranks), worst = LOST_SECONDS, weight = (double)steps;
    for (int rank = 0; rank < ranks; rank++) {
        lk_straggler *l = &sheet->lateness[rank];
        const lk_phase_times *own = &sheet->means[rank];
        *l = work_of(own) > LATE * usual
                 ? (lk_straggler){l->lines + 1, l->steps + steps, l->own + weight * work_of(own),
                                  l->usual + weight * usual,
                                  l->data + weight * own->seconds[LK_PHASE_DATA]}
                 : (lk_straggler){0};
        if (l->lines < LATE_LINES || l->own - l->usual < worst)
            continue;
        worst = l->own - l->usual;
        double scale = 1e3 / (double)l->steps;
        sheet->has_named_one = true;
        snprintf(notice->text, sizeof notice->text,
                 "%.200s is always late: it takes %.3g ms a step for data and %.3g ms to compute, "
                 "and the median rank %.3g ms for both",
                 lk_world_name(sheet->world, rank).text, scale * l->data,
                 scale * (l->own - l->data), scale * l->usual);
    }
}

lk_status lk_step_times_reduce(lk_step_times *sheet, int64_t steps, lk_phase_times *means,
                               lk_text *notice)
{
    int ranks = lk_world_size(sheet->world);
    for (int phase = 0; phase < LK_PHASE_COUNT; phase++)
        means->seconds[phase] =
            sheet->timed_steps ? sheet->sums.seconds[phase] / (double)sheet->timed_steps : NAN;
    LK_TRY(lk_world_all_gather(sheet->world, means, sizeof *means, sheet->means));
    *means = sheet->sums = (lk_phase_times){0};
    for (int rank = 0; rank < ranks; rank++)
        for (int phase = 0; phase < LK_PHASE_COUNT; phase++)
            means->seconds[phase] += sheet->means[rank].seconds[phase] / ranks;
    if (sheet->timed_steps && !sheet->has_named_one)
        look_for_late_rank(sheet, steps, notice);
    sheet->timed_steps = 0;
    return LK_OK;
}

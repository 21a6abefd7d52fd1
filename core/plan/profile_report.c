#include "core/plan/profile_report.h"

#include "core/graph/ops.h"
#include "core/plan/plan.h"

static lk_status time_fastest(lk_device *device, const lk_graph *g, lk_timing *fastest)
{
    lk_plan *plan = NULL;
    lk_status status = lk_plan_create(device, g, &plan);
    lk_timing *last = device->profile->entries;
    for (int run = 0; last && run < 5 && status == LK_OK; run++) {
        last->seconds = 0;
        status = lk_plan_run(plan);
        if (run == 0 || last->seconds < fastest->seconds)
            *fastest = *last;
    }
    lk_plan_free(plan);
    return status;
}

/* On numbers that vary, since a GPU multiplies zeros faster. */
static lk_status time_peak(lk_device *device, lk_dtype dtype, bool matmul, lk_timing *peak)
{
    int64_t side = matmul && !device->collective_stream ? 1024 : 8192;
    lk_shape shape = LK_SHAPE(side, side);
    lk_profile own = {0};
    lk_graph g = {0};
    void *result = NULL;
    LK_TRY(lk_device_allocate(device, side * side * lk_dtypes[dtype].size, &result));
    lk_value x = lk_variable(&g, dtype, shape);
    lk_assign(&g, x, lk_sin(&g, lk_cast(&g, lk_index(&g, shape), LK_F32)));
    lk_assign(&g, lk_input(&g, result, dtype, shape),
              matmul ? lk_matmul(&g, x, lk_transpose(&g, x), NULL) : lk_neg(&g, x));
    device->profile = &own;
    lk_status status = time_fastest(device, &g, peak);
    device->profile = NULL;
    lk_graph_free(&g);
    lk_region_free(&own.region);
    lk_device_release(device, result);
    return status;
}

static lk_timing *take_slowest(lk_profile *profile)
{
    lk_timing **slowest = &profile->entries;
    for (lk_timing **link = slowest; *link; link = &(*link)->next)
        slowest = (*link)->seconds > (*slowest)->seconds ? link : slowest;
    lk_timing *taken = *slowest;
    if (taken)
        *slowest = taken->next;
    return taken;
}

static void print_row(const lk_timing *e, double total, double steps, lk_line_sink *sink,
                      void *context)
{
    double giga = 1e-9 * (double)e->calls / e->seconds;
    lk_text line = lk_text_format("%5.1f%% %10.3f %11.4g %10.1f %8.1f", 100 * e->seconds / total,
                                  1e3 * e->seconds / steps, (double)e->calls / steps,
                                  giga * e->operations, giga * e->bytes);
    sink(context, e->name, line.text);
}

lk_status lk_profile_report(lk_profile *profile, lk_device *device, lk_dtype dtype,
                            lk_line_sink *sink, void *context)
{
    double steps = (double)lk_imax(profile->steps - 1, 1);
    lk_timing matmul = {0}, copy = {0}, all = {.name = "all"};
    LK_TRY(time_peak(device, dtype, true, &matmul));
    LK_TRY(time_peak(device, LK_F32, false, &copy));
    for (const lk_timing *e = profile->entries; e; e = e->next) {
        all.operations += e->operations * (double)e->calls;
        all.bytes += e->bytes * (double)e->calls;
        all.seconds += e->seconds;
        all.calls += e->calls;
    }
    all.operations /= (double)all.calls;
    all.bytes /= (double)all.calls;

    sink(context, "op", " share    ms/step  calls/step    GFLOP/s     GB/s");
    for (const lk_timing *e = take_slowest(profile); e && e->seconds; e = take_slowest(profile))
        print_row(e, all.seconds, steps, sink, context);
    if (all.seconds > 0)
        print_row(&all, all.seconds, steps, sink, context);
    lk_text line = lk_text_format("%40.1f %8.1f", 1e-9 * matmul.operations / matmul.seconds,
                                  1e-9 * copy.bytes / copy.seconds);
    sink(context, "for comparison: a large matmul, and a large copy", line.text);
    return LK_OK;
}

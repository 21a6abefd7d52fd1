#include "nn/optim/line_search.h"

#include <math.h>
#include <stdbool.h>

#define DECREASE 1e-4 /* c1 */
#define CURVATURE 0.9 /* c2 */

static lk_status try_step(lk_line_search *s, double step, lk_line_point *point)
{
    s->evaluations--;
    return s->evaluate(s->context, step, point);
}

static bool decreases_enough(const lk_line_search *s, lk_line_point p)
{
    return p.loss <= s->origin.loss + DECREASE * p.step * s->origin.slope;
}

static bool is_flat_enough(const lk_line_search *s, lk_line_point p)
{
    return fabs(p.slope) <= -CURVATURE * s->origin.slope;
}

/* The minimum of the cubic through both points, within bounds. Their middle if it has none. */
static double interpolate(lk_line_point a, lk_line_point b, double min, double max)
{
    double width = b.step - a.step;
    double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
    double root = copysign(sqrt(bend * bend - a.slope * b.slope), width);
    double step = b.step - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
    return isnan(step) ? (min + max) / 2 : fmin(fmax(step, min), max);
}

/* A step may crowd an end of the bracket once. The next must keep its distance, or the bracket
 * would hardly shrink. */
static double step_between(lk_line_point a, lk_line_point b, bool *has_crowded)
{
    double min = fmin(a.step, b.step), max = fmax(a.step, b.step), margin = 0.1 * (max - min);
    double step = interpolate(a, b, min, max), distance = fmin(step - min, max - step);
    *has_crowded = distance < margin && distance > 0 && !*has_crowded;
    return *has_crowded ? step : fmin(fmax(step, min + margin), max - margin);
}

static void sort(lk_line_point *low, lk_line_point *high)
{
    lk_line_point first = *low;
    if (high->loss < low->loss) {
        *low = *high;
        *high = first;
    }
}

/* Narrows a bracket that holds an acceptable step. */
static lk_status zoom(lk_line_search *s, lk_line_point *low, lk_line_point high)
{
    bool has_crowded = false;
    sort(low, &high);
    while (s->evaluations > 0 && fabs(high.step - low->step) >= s->resolution) {
        lk_line_point p;
        LK_TRY(try_step(s, step_between(*low, high, &has_crowded), &p));
        if (!decreases_enough(s, p) || p.loss >= low->loss) {
            high = p;
            sort(low, &high);
            continue;
        }
        if (p.slope * (high.step - low->step) >= 0)
            high = *low;
        *low = p;
        if (is_flat_enough(s, p))
            break;
    }
    return LK_OK;
}

lk_status lk_strong_wolfe(lk_line_search *s, double step, lk_line_point *found)
{
    *found = s->origin;
    for (int tries = 1; s->evaluations > 0; tries++) {
        lk_line_point p, previous = *found;
        LK_TRY(try_step(s, step, &p));
        bool has_risen = !decreases_enough(s, p) || (tries > 2 && p.loss >= previous.loss);
        if (has_risen || (p.slope >= 0 && !is_flat_enough(s, p)))
            return zoom(s, found, p);
        *found = p;
        if (is_flat_enough(s, p))
            break;
        step = interpolate(previous, p, step + 0.01 * (step - previous.step), 10 * step);
    }
    return LK_OK;
}

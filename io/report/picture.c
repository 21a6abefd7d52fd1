#include "io/report/picture.h"

#include "core/base/memory.h"
#include "io/json/json.h"

#include <math.h>

enum {
    STEPS_SHOWN = 4,
    SLICES_SHOWN = 3,
    LONGEST_SIDE = 512,
    NOT_FINITE = (1 << 18) - 1, /* the largest code: three digits of base 64 */
};

/* Each value becomes a code between the lowest value and the highest. */
static json_t *packed(lk_region *region, const double *values, int64_t count)
{
    char *text = lk_region_alloc(region, 3 * count + 1, 1);
    double low = INFINITY, high = -INFINITY;
    LK_EACH (x, values, count)
        if (isfinite(*x)) {
            low = fmin(low, *x);
            high = fmax(high, *x);
        }
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    for (int64_t i = 0; text && i < count; i++) {
        double share =
            (values[i] / 2 - low / 2) / (high / 2 - low / 2); /* halves cannot overflow */
        long code = !isfinite(values[i]) ? NOT_FINITE
                    : share > 0          ? lround(share * (NOT_FINITE - 1))
                                         : 0;
        for (int place = 0; place < 3; place++)
            text[3 * i + place] = digits[(code >> (12 - 6 * place)) & 63];
    }
    return json_pack("{so so ss}", "low", lk_json_number(low), "high", lk_json_number(high),
                     "codes", text);
}

/* Every `down`-th row and every `across`-th column. */
typedef struct grid {
    int64_t down, across, rows, columns;
} grid;

static grid grid_within(const lk_head_layout *l, int64_t cells)
{
    for (int64_t stride = 1;; stride++) {
        grid g = {.down = lk_imax(stride, lk_ceil_div(l->height, LONGEST_SIDE)),
                  .across = lk_imax(stride, lk_ceil_div(l->width, LONGEST_SIDE))};
        g.rows = lk_ceil_div(l->height, g.down);
        g.columns = lk_ceil_div(l->width, g.across);
        if (g.rows * g.columns <= lk_imax(cells, 1))
            return g;
    }
}

static json_t *picture(const lk_head_layout *l, const lk_prediction *p, int64_t channel,
                       const lk_shape *at, grid g)
{
    lk_scoped_region region = {0};
    int64_t plane = 0, count = g.rows * g.columns;
    for (int axis = 0; axis < at->rank; axis++)
        plane = plane * l->leading.dims[axis] + at->dims[axis];
    double *truth = lk_region_alloc(&region, 2 * count, sizeof *truth);
    if (!truth)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = plane * l->height + i / g.columns * g.down;
        int64_t from = (row * l->width + i % g.columns * g.across) * l->channels + channel;
        truth[i] = p->truth[from];
        truth[count + i] = p->predicted[from] - p->truth[from];
    }
    return json_pack("{so so so so so}", "at", lk_json_shape(at->dims, at->rank), "size",
                     lk_json_shape((int64_t[]){l->height, l->width}, 2), "stride",
                     lk_json_shape((int64_t[]){g.down, g.across}, 2), "truth",
                     packed(&region, truth, count), "error", packed(&region, truth + count, count));
}

/* Steps go from the first to the last. A volume is cut inside, since its faces are often boundary
 * conditions. Any further axis is cut in the middle. */
json_t *lk_pictures_as_json(const lk_head *head, const lk_prediction *p, int64_t channel,
                            int64_t cells)
{
    lk_head_layout l = lk_lay_out_head(head);
    int64_t count = l.leading.rank ? l.leading.dims[0] : 1;
    int64_t shown = lk_imin(count, head->has_steps ? STEPS_SHOWN : SLICES_SHOWN);
    grid g = grid_within(&l, cells / shown);
    lk_shape at = l.leading;
    for (int axis = 1; axis < at.rank; axis++)
        at.dims[axis] /= 2;
    json_t *all = json_array();
    for (int64_t i = 0; i < shown; i++) {
        at.dims[0] =
            head->has_steps ? lk_spaced_index(i, shown, count) : (i + 1) * count / (shown + 1);
        all = lk_json_append(all, picture(&l, p, channel, &at, g));
    }
    return all;
}

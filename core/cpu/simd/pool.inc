/* Pooling and its gradient, a vector of channels at a time. */

enum { POOL_AHEAD = 8 << 10 }; /* bytes; the processor does not foresee rows that alternate */

/* The part of one window that lies inside the image. */
typedef struct patch {
    int64_t extents[LK_WINDOW_RANK];
    const int64_t *strides;
    int64_t channels; /* left from here on */
    bool partitions;  /* each position of the image is in just one window */
} patch;

/* Runs the next statement with `at` as each position's offset, in C order. */
#define EACH_PLACE(p)                                                           \
    for (int64_t d = 0; d < (p)->extents[0]; d++)                               \
        for (int64_t h = 0; h < (p)->extents[1]; h++)                           \
            for (int64_t w = 0, at = d * (p)->strides[0] + h * (p)->strides[1]; \
                 w < (p)->extents[2]; w++, at += (p)->strides[2])

INLINE vector patch_sum(const patch *p, const lane *x)
{
    vector sum = splat(0);
    EACH_PLACE (p)
        sum += load_some(x + at, p->channels);
    return sum;
}

INLINE vector patch_largest(const patch *p, const lane *x)
{
    vector largest = splat(-INFINITY);
    EACH_PLACE (p) {
        vector next = load_some(x + at, p->channels);
        largest = choose((next > largest) | (next != next), next, largest);
    }
    return largest;
}

INLINE void add_to(const patch *p, lane *dx, vector share)
{
    store_some(dx, p->partitions ? share : load_some(dx, p->channels) + share, p->channels);
}

INLINE void spread_evenly(const patch *p, lane *dx, vector share)
{
    EACH_PLACE (p)
        add_to(p, dx + at, share);
}

/* The first of the largest takes the whole gradient. */
INLINE void reward_largest(const patch *p, const lane *x, lane *dx, vector dy)
{
    vector largest = patch_largest(p, x);
    EACH_PLACE (p) {
        vector next = load_some(x + at, p->channels);
        mask won = (next == largest) | (next != next);
        add_to(p, dx + at, choose(won, dy, splat(0)));
        dy = choose(won, splat(0), dy);
    }
}

/* Returns the offset of the patch that position `at` of the result is pooled from. */
INLINE int64_t find_patch(const lk_window *window, const lk_tensor *x, const int64_t *at, patch *p)
{
    int64_t offset = 0;
#pragma GCC unroll 3
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++) {
        int64_t start = at[axis] * window->stride[axis] - window->before[axis];
        int64_t end = lk_imin(start + window->kernel[axis], x->shape.dims[1 + axis]);
        p->extents[axis] = end - lk_imax(start, 0);
        offset += lk_imax(start, 0) * x->strides[1 + axis];
    }
    return offset;
}

/* Forward if there is no `dx`. The area is 0 for a maximum. */
INLINE void pool_place(patch p, lane area, const lane *x, lane *y, lane *dx)
{
    for (int64_t c = 0; p.channels > 0; c += WIDTH, p.channels -= WIDTH) {
        if (c * sizeof(lane) % LK_CACHE_LINE == 0) {
            EACH_PLACE (&p)
                __builtin_prefetch((const char *)(x + c + at) + POOL_AHEAD, 0, 2);
            __builtin_prefetch((const char *)(y + c) + POOL_AHEAD / 2, 0, 2);
        }
        if (!dx && area > 0)
            store_some(y + c, patch_sum(&p, x + c) / area, p.channels);
        else if (!dx)
            store_some(y + c, patch_largest(&p, x + c), p.channels);
        else if (area > 0)
            spread_evenly(&p, dx + c, load_some(y + c, p.channels) / area);
        else
            reward_largest(&p, x + c, dx + c, load_some(y + c, p.channels));
    }
}

static void pool(const lk_kernel *kernel, int64_t example)
{
    const lk_window window = kernel->attributes.window;
    bool backward = kernel->op == LK_OP_POOL_GRADIENT;
    const lk_tensor input = kernel->operands[1], pooled = kernel->operands[backward ? 2 : 0];
    const lane *x = (const lane *)input.data + example * input.strides[0];
    lane *y = (lane *)pooled.data + example * pooled.strides[0];
    lane *dx = backward ? (lane *)kernel->operands[0].data + example * input.strides[0] : NULL;
    patch p = {.strides = input.strides + 1,
               .channels = input.shape.dims[4],
               .partitions = lk_pool_partitions(kernel)};
    if (backward && !p.partitions)
        memset(dx, 0, input.strides[0] * sizeof(lane));

    lane area = window.average
                    ? (lane)window.kernel[0] * (lane)window.kernel[1] * (lane)window.kernel[2]
                    : 0;
    int64_t at[LK_WINDOW_RANK];
    for (at[0] = 0; at[0] < pooled.shape.dims[1]; at[0]++)
        for (at[1] = 0; at[1] < pooled.shape.dims[2]; at[1]++)
            for (at[2] = 0; at[2] < pooled.shape.dims[3]; at[2]++, y += p.channels) {
                int64_t offset = find_patch(&window, &input, at, &p);
                lane *dx_here = dx ? dx + offset : NULL;
                /* The smallest square is also the commonest, and this copy has no loops over it. */
                if (p.extents[0] == 1 && p.extents[1] == 2 && p.extents[2] == 2)
                    pool_place((patch){{1, 2, 2}, p.strides, p.channels, p.partitions}, area,
                               x + offset, y, dx_here);
                else
                    pool_place(p, area, x + offset, y, dx_here);
            }
}

/* Pooling and its gradient, a vector of channels at a time. */

/* The part of one window that lies inside the image. */
typedef struct patch {
    int64_t extents[LK_WINDOW_RANK];
    const int64_t *strides;
    int64_t channels; /* left from here on */
} patch;

/* Runs the next statement with `at` as each place's offset, in C order. */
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

INLINE void add_to(lane *dx, vector share, int64_t channels)
{
    store_some(dx, load_some(dx, channels) + share, channels);
}

INLINE void spread_evenly(const patch *p, lane *dx, vector share)
{
    EACH_PLACE (p)
        add_to(dx + at, share, p->channels);
}

/* The first of the largest takes the whole gradient. */
INLINE void reward_largest(const patch *p, const lane *x, lane *dx, vector dy)
{
    vector largest = patch_largest(p, x);
    EACH_PLACE (p) {
        vector next = load_some(x + at, p->channels);
        mask won = (next == largest) | (next != next);
        add_to(dx + at, choose(won, dy, splat(0)), p->channels);
        dy = choose(won, splat(0), dy);
    }
}

/* Returns the offset of the patch that place `at` of the result is pooled from. */
INLINE int64_t find_patch(const lk_window *window, const lk_tensor *x, const int64_t *at, patch *p)
{
    int64_t offset = 0;
    for (int axis = 0; axis < LK_WINDOW_RANK; axis++) {
        int64_t start = at[axis] * window->stride[axis] - window->before[axis];
        int64_t end = lk_least(start + window->kernel[axis], x->shape.dims[1 + axis]);
        p->extents[axis] = end - lk_most(start, 0);
        offset += lk_most(start, 0) * x->strides[1 + axis];
    }
    return offset;
}

static void pool(const lk_kernel *kernel, int64_t example)
{
    const lk_window window = kernel->window;
    bool backward = kernel->op == LK_OP_POOL_GRADIENT;
    const lk_tensor input = kernel->operands[1], pooled = kernel->operands[backward ? 2 : 0];
    const lane *x = (const lane *)input.data + example * input.strides[0];
    lane *y = (lane *)pooled.data + example * pooled.strides[0];
    lane *dx = backward ? (lane *)kernel->operands[0].data + example * input.strides[0] : NULL;
    if (backward)
        memset(dx, 0, input.strides[0] * sizeof(lane));

    lane area = (lane)window.kernel[0] * (lane)window.kernel[1] * (lane)window.kernel[2];
    int64_t channels = input.shape.dims[4], at[LK_WINDOW_RANK];
    patch p = {.strides = input.strides + 1};
    for (at[0] = 0; at[0] < pooled.shape.dims[1]; at[0]++)
        for (at[1] = 0; at[1] < pooled.shape.dims[2]; at[1]++)
            for (at[2] = 0; at[2] < pooled.shape.dims[3]; at[2]++, y += channels) {
                int64_t offset = find_patch(&window, &input, at, &p);
                for (int64_t c = 0; c < channels; c += WIDTH, offset += WIDTH) {
                    p.channels = channels - c;
                    if (!backward && window.average)
                        store_some(y + c, patch_sum(&p, x + offset) / area, p.channels);
                    else if (!backward)
                        store_some(y + c, patch_largest(&p, x + offset), p.channels);
                    else if (window.average)
                        spread_evenly(&p, dx + offset, load_some(y + c, p.channels) / area);
                    else
                        reward_largest(&p, x + offset, dx + offset, load_some(y + c, p.channels));
                }
            }
}

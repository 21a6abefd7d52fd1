/* Attention's softmax and its gradient. Each lane of a vector belongs to another query. */
#include <float.h>

#ifdef LK_LANE_F32
#define LOWEST (-FLT_MAX)

/* For x <= 0. */
INLINE vector exp_or_zero(vector x)
{
    return exp_in_range(at_least(x, lk_exp_fit.range[0]));
}
#else
#define LOWEST (-DBL_MAX)
#define EXP_UNDERFLOWS (-708.0)

/* libm leaves its vector code for results that underflow, as those of all hidden keys would. */
INLINE vector exp_or_zero(vector x)
{
    mask zero = x < EXP_UNDERFLOWS;
    return choose(zero, splat(0), vector_exp(choose(zero, splat(0), x)));
}
#endif

INLINE lk_upcoming *fetch_run(lk_upcoming *part)
{
    if (part->runs == 0)
        return part;
    for (int64_t at = 0; at < part->bytes; at += LK_CACHE_LINE)
        __builtin_prefetch(part->start + at, 0, 2);
    if (--part->runs == 0)
        return part + 1;
    part->start += part->stride;
    return part;
}

/* Hides the scores that WIDTH queries do not see, and returns the largest of the others. */
INLINE vector hide(const lk_score_block *b, lane *x, int64_t horizon)
{
    const lane *real = b->mask;
    mask positions;
    for (int i = 0; i < WIDTH; i++)
        positions[i] = i;
    for (int64_t key = real ? 0 : horizon + 1; key < b->keys; key++) {
        int64_t first_to_see = real && real[key] == 0 ? WIDTH : lk_imax(key - horizon, 0);
        lane *row = x + key * b->stride;
        store(row, choose(positions >= (lane_bits)first_to_see, load(row), splat(-INFINITY)));
    }
    vector tops[2] = {splat(LOWEST), splat(LOWEST)};
    for (int64_t key = 0; key < b->keys; key += 2)
        EACH_OF (i, 2) {
            vector score = load(x + lk_imin(key + i, b->keys - 1) * b->stride);
            tops[i] = choose(score > tops[i], score, tops[i]);
        }
    return choose(tops[0] > tops[1], tops[0], tops[1]);
}

static void softmax(lk_score_block *block, void *scores)
{
    lk_score_block b = *block;
    for (int64_t query = 0; query < b.queries; query += WIDTH) {
        lane *x = (lane *)scores + query;
        vector top = hide(&b, x, b.horizon + query), total = splat(0);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride) {
            vector power = exp_or_zero((load(x + at) - top) * (lane)b.scale);
            total += power;
            store(x + at, power);
            b.ahead = fetch_run(b.ahead);
        }
        vector share = choose(total == 0, total, 1 / total);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride)
            store(x + at, load(x + at) * share);
    }
    block->ahead = b.ahead;
}

static void softmax_gradient(lk_score_block *block, const void *weights, void *gradient)
{
    lk_score_block b = *block;
    for (int64_t query = 0; query < b.queries; query += WIDTH) {
        const lane *y = (const lane *)weights + query;
        lane *dy = (lane *)gradient + query;
        vector mean = splat(0);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride) {
            mean += load(y + at) * load(dy + at);
            b.ahead = fetch_run(b.ahead);
        }
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride)
            store(dy + at, (load(dy + at) - mean) * load(y + at) * (lane)b.scale);
    }
    block->ahead = b.ahead;
}

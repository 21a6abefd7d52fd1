/* Attention's softmax and its gradient. Each lane of a vector belongs to another query. */
#include <float.h>

#ifdef LK_LANE_F32
#define LOWEST (-FLT_MAX)
#define EXP_UNDERFLOWS (-87.0F)
#else
#define LOWEST (-DBL_MAX)
#define EXP_UNDERFLOWS (-708.0)
#endif

/* libm leaves its vector code for results that underflow, as those of all hidden keys would. */
INLINE vector exp_or_zero(vector x)
{
    mask zero = x < EXP_UNDERFLOWS;
    return choose(zero, splat(0), vector_exp(choose(zero, splat(0), x)));
}

/* Scales the scores of WIDTH queries, hides those that they do not see, and returns the largest. */
INLINE vector hide(const lk_score_block *b, lane *x, int64_t horizon)
{
    const lane *real = b->mask;
    mask places;
    for (int i = 0; i < WIDTH; i++)
        places[i] = i;
    vector top = splat(LOWEST);
    for (int64_t key = 0; key < b->keys; key++, x += b->stride) {
        int64_t first_to_see = real && real[key] == 0 ? WIDTH : lk_most(key - horizon, 0);
        vector score =
            choose(places >= (lane_bits)first_to_see, load(x) * (lane)b->scale, splat(-INFINITY));
        top = choose(score > top, score, top);
        store(x, score);
    }
    return top;
}

static void weigh(const lk_score_block *block, void *scores)
{
    const lk_score_block b = *block;
    for (int64_t query = 0; query < b.queries; query += WIDTH) {
        lane *x = (lane *)scores + query;
        vector top = hide(&b, x, b.horizon + query), total = splat(0);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride) {
            vector power = exp_or_zero(load(x + at) - top);
            total += power;
            store(x + at, power);
        }
        vector share = choose(total == 0, total, 1 / total);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride)
            store(x + at, load(x + at) * share);
    }
}

static void weigh_gradient(const lk_score_block *block, const void *weights, void *gradient)
{
    const lk_score_block b = *block;
    for (int64_t query = 0; query < b.queries; query += WIDTH) {
        const lane *y = (const lane *)weights + query;
        lane *dy = (lane *)gradient + query;
        vector mean = splat(0);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride)
            mean += load(y + at) * load(dy + at);
        for (int64_t at = 0; at < b.keys * b.stride; at += b.stride)
            store(dy + at, (load(dy + at) - mean) * load(y + at) * (lane)b.scale);
    }
}

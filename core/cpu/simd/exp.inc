/* exp, tanh and erf in f32, without a call or a branch, so that values around them stay in
 * registers. The relative error of each is below 3 times FLT_EPSILON. */

/* x = whole * ln 2 + r, and `rest` is exp(r) - 1. */
typedef struct reduced {
    mask whole;
    vector rest;
} reduced;

INLINE reduced reduce_exponent(vector x)
{
    const float rounds = 0x1.8p23F; /* what is added to it becomes an integer in its low bits */
    const float ln2_high = 0x1.62e4p-1F, ln2_low = (float)(M_LN2 - 0x1.62e4p-1);
    vector shifted = x * (float)M_LOG2E + rounds, whole = shifted - rounds;
    vector r = x - whole * ln2_high - whole * ln2_low;
    vector series = 1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040));
    series = 1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * series));
    return (reduced){(mask)((bits)shifted - (bits)splat(rounds)), r + r * r * series};
}

INLINE vector two_to_the(mask power)
{
    return (vector)(((bits)power + 127) << 23);
}

/* NaN passes through both. */
INLINE vector at_most(vector x, float limit)
{
#if VECTOR_BYTES == 64
    return _mm512_min_ps(splat(limit), x);
#elif VECTOR_BYTES == 32
    return _mm256_min_ps(splat(limit), x);
#else
    return choose(x > limit, splat(limit), x);
#endif
}

INLINE vector at_least(vector x, float limit)
{
#if VECTOR_BYTES == 64
    return _mm512_max_ps(splat(limit), x);
#elif VECTOR_BYTES == 32
    return _mm256_max_ps(splat(limit), x);
#else
    return choose(x < limit, splat(limit), x);
#endif
}

/* The power comes in two factors, since one could not overflow or underflow as it should. */
INLINE vector vector_exp(vector x)
{
    reduced e = reduce_exponent(at_least(at_most(x, 89), -104));
    mask half = e.whole >> 1;
    return (e.rest + 1) * two_to_the(half) * two_to_the(e.whole - half);
}

/* By way of exp(2|x|) - 1, which keeps the digits of a small x. */
INLINE vector vector_tanh(vector x)
{
    mask sign = (mask)x & INT32_MIN;
    reduced e = reduce_exponent(2 * at_most((vector)((mask)x ^ sign), 10));
    vector power = two_to_the(e.whole), grown = power * e.rest + (power - 1);
    return (vector)((mask)(grown / (grown + 2)) | sign);
}

/* x P(x^2) / Q(x^2), a minimax fit up to where erf rounds to 1. SLEEF's takes several times as
 * long, which a GELU would feel. */
INLINE vector vector_erf(vector x)
{
    const float saturated = 3.92F;
    mask sign = (mask)x & INT32_MIN;
    vector size = (vector)((mask)x ^ sign), t = size * size;
    vector p = 3.76554369e-3F + t * (2.8488104e-4F + t * 2.05010042e-6F);
    vector q = 1.49690714e-2F + t * (1.16251758e-3F + t * 3.80917627e-5F);
    p = 1.12837911F + t * (0.190404758F + t * (5.27485013e-2F + t * p));
    q = 1 + t * (0.50207454F + t * (0.114108406F + t * q));
    return (vector)((mask)choose(size >= saturated, splat(1), at_most(size * p / q, 1)) | sign);
}

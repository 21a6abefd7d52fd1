/* exp, tanh and erf in f32, without a call or a branch, so that values around them stay in
 * registers. The polynomials are minimax fits. Each relative error is below 3.3 FLT_EPSILON. */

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

INLINE vector within(vector x, float limit)
{
    return at_least(at_most(x, limit), -limit);
}

/* 2^(n - 1) times 2 exp(r), where x = n ln 2 + r. The halving lets n reach 128, and makes the
 * result 0 below 1.42 times FLT_MIN, near where kernels flush it anyway. */
#define EXP_LEAST (-87.5F)
INLINE vector exp_in_range(vector x)
{
    const float rounds =
        0x1.8p23F + 126; /* a sum with it has 2^(n - 1)'s exponent in its low bits */
    const float ln2_high = 0x1.62e4p-1F, ln2_low = (float)(M_LN2 - 0x1.62e4p-1);
    vector shifted = x * (float)M_LOG2E + rounds, n = shifted - rounds;
    vector r = x - n * ln2_high - n * ln2_low;
    vector series = 8.33367798e-2F + r * (1.67374713e-2F + r * 2.76291198e-3F);
    series = 2 + r * (2 + r * (0.999999868F + r * (0.33333041F + r * series)));
    return series * (vector)((bits)shifted << 23);
}

INLINE vector vector_exp(vector x)
{
    return exp_in_range(at_least(at_most(x, 89), EXP_LEAST));
}

/* x P(x^2) / Q(x^2), which passes 1 where tanh rounds to 1, and goes on rising. */
INLINE vector vector_tanh(vector x)
{
    x = within(x, 12);
    vector t = x * x;
    vector p = 3.49899616e-3F + t * (2.06612641e-5F + t * 1.34198244e-8F);
    vector q = 2.58902067e-2F + t * (3.29103852e-4F + t * 7.80473031e-7F);
    p = 1 + t * (0.133839803F + t * p);
    q = 1 + t * (0.467173018F + t * q);
    return within(x * p / q, 1);
}

/* Likewise. SLEEF's takes several times as long, which a GELU would feel. */
INLINE vector vector_erf(vector x)
{
    x = within(x, 5);
    vector t = x * x;
    vector p = 3.76554369e-3F + t * (2.8488104e-4F + t * 2.05010042e-6F);
    vector q = 1.49690714e-2F + t * (1.16251758e-3F + t * 3.80917627e-5F);
    p = 1.12837911F + t * (0.190404758F + t * (5.27485013e-2F + t * p));
    q = 1 + t * (0.50207454F + t * (0.114108406F + t * q));
    return within(x * p / q, 1);
}

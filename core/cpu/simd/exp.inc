/* exp, tanh and erf in f32, without a call or a branch, so that values around them stay in
 * registers. All are within 3 units in the last place. */

typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES))); /* which may wrap around */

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
    return choose(x > limit, splat(limit), x);
}

INLINE vector at_least(vector x, float limit)
{
    return choose(x < limit, splat(limit), x);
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

INLINE vector polynomial(vector x, const float c[static 7])
{
    vector y = splat(c[6]);
    EACH_OF (i, 6)
        y = y * x + c[5 - i];
    return y;
}

/* Minimax fits of erf(x) / x - 1 in x^2 up to 1, and of log(erfc(x)) in x - 1 from there to 4,
 * where erf rounds to 1. SLEEF's takes several times as long, which a GELU would feel. */
INLINE vector vector_erf(vector x)
{
    static const float near[] = {0.128379166F,   -0.37612626F,     0.112835854F,   -0.026853811F,
                                 0.00518832495F, -0.000801016926F, 7.85377415e-05F};
    static const float far[] = {-1.84960556F,   -2.6389668F,     -0.843117595F,  -0.0415035076F,
                                0.00989547651F, -0.00182939356F, 0.000186381672F};
    mask sign = (mask)x & INT32_MIN;
    vector size = at_most((vector)((mask)x ^ sign), 4);
    reduced e = reduce_exponent(polynomial(size - 1, far));
    vector power = two_to_the(e.whole), large = 1 - (power * e.rest + power);
    vector small = size + size * polynomial(size * size, near);
    return (vector)((mask)choose(size > 1, large, small) | sign);
}

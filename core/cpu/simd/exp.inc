/* exp, tanh and erf in f32, without a call or a branch, so that values around them stay in
 * registers. */
#include "core/cpu/approximations.h"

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

INLINE vector within(vector x, const float *range)
{
    return at_least(at_most(x, range[1]), range[0]);
}

/* Fused whatever the compiler's options, wherever the JIT runs. */
INLINE vector multiply_add(vector x, vector y, vector z)
{
#if VECTOR_BYTES == 64
    return _mm512_fmadd_ps(x, y, z);
#elif VECTOR_BYTES == 32
    return _mm256_fmadd_ps(x, y, z);
#else
    return x * y + z;
#endif
}

INLINE vector polynomial(const lk_polynomial *p, vector x)
{
    vector sum = splat(p->coefficients[0]);
    EACH_OF (i, p->terms - 1)
        sum = multiply_add(sum, x, splat(p->coefficients[i + 1]));
    return sum;
}

INLINE vector exp_in_range(vector x)
{
    vector shifted = multiply_add(x, splat(lk_exp_fit.log2_e), splat(lk_exp_fit.rounds));
    vector n = shifted - lk_exp_fit.rounds;
    EACH_OF (part, 2)
        x = multiply_add(n, splat(lk_exp_fit.minus_ln2[part]), x);
    return polynomial(&lk_exp_fit.series, x) * (vector)((bits)shifted << 23);
}

INLINE vector vector_exp(vector x)
{
    return exp_in_range(within(x, lk_exp_fit.range));
}

INLINE vector rational(const lk_rational *fit, vector x)
{
    x = within(x, fit->range);
    return within(x * polynomial(&fit->p, x * x) / polynomial(&fit->q, x * x), fit->bounds);
}

INLINE vector vector_tanh(vector x)
{
    return rational(&lk_tanh_fit, x);
}

INLINE vector vector_erf(vector x)
{
    return rational(&lk_erf_fit, x);
}

/* Elementary functions of a vector, from SLEEF. Its plain sin and cos choose their method by all
 * lanes, so these are the deterministic forms: "finz" with fused multiply-add, "cinz" without. */
#include <sleef.h>

#ifdef LK_LANE_F32
#define SUFFIX(f32, f64) f32
#else
#define SUFFIX(f32, f64) f64
#endif

#define JOIN(form, name, lanes, ulps, set) Sleef_##form##_##name##lanes##_##ulps##set
#define EXPAND(...) JOIN(__VA_ARGS__)
#if VECTOR_BYTES == 64
#define SLEEF(name, ulps) EXPAND(finz, name, SUFFIX(f16, d8), ulps, avx512f)
#elif VECTOR_BYTES == 32
#define SLEEF(name, ulps) EXPAND(finz, name, SUFFIX(f8, d4), ulps, avx2)
#elif defined(__x86_64__)
#define SLEEF(name, ulps) EXPAND(cinz, name, SUFFIX(f4, d2), ulps, sse2)
#elif defined(__aarch64__)
#define SLEEF(name, ulps) EXPAND(finz, name, SUFFIX(f4, d2), ulps, advsimd)
#endif

/* `ulps` is SLEEF's bound on the error, in tenths of a unit in the last place. */
#ifdef SLEEF
#define MATH(function, name, ulps)   \
    INLINE vector function(vector x) \
    {                                \
        return SLEEF(name, ulps)(x); \
    }
#else
#define MATH(function, name, ulps)   \
    INLINE vector function(vector x) \
    {                                \
        EACH_LANE (i)                \
            x[i] = LIBM(name)(x[i]); \
        return x;                    \
    }
#endif

#ifdef LK_LANE_F32
#include "core/cpu/simd/exp.inc"
#else
MATH(vector_exp, exp, u10)
MATH(vector_tanh, tanh, u35)
MATH(vector_erf, erf, u10)
#endif
MATH(vector_expm1, expm1, u10)
MATH(vector_log, log, u35)
MATH(log1p_of_moderate, log1p, u10)
MATH(vector_sin, sin, u35)
MATH(vector_cos, cos, u35)

/* SLEEF's overflows near the largest numbers. */
INLINE vector vector_log1p(vector x)
{
    mask huge = x > (lane)0x1p100;
    vector y = log1p_of_moderate(choose(huge, x * (lane)0x1p-8, x));
    return choose(huge, y + (lane)(8 * M_LN2), y);
}

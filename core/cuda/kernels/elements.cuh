/* The element types under their names in lk_dtypes, and the scalar ops on them. */

typedef float f32;
typedef double f64;
typedef int64_t i64;
typedef int32_t i32;
typedef int16_t i16;
typedef int8_t i8;
typedef uint64_t u64;
typedef uint32_t u32;
typedef uint16_t u16;
typedef uint8_t u8;

struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

#if PTX && \
    __CUDA_ARCH__ >= 800 /* which has instructions for what core/base/half.h does in integers */
inline f32 widen(f16 x)
{
    f32 y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}

inline void narrow(f16 &y, f32 x)
{
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
}

inline void narrow(bf16 &y, f32 x)
{
    u32 pair; /* a single one would go through a slower unit */
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0F), "f"(x));
    y.bits = pair;
}
#else
inline f32 widen(f16 x)
{
    return lk_from_f16(x.bits);
}

inline void narrow(f16 &y, f32 x)
{
    y.bits = lk_to_f16(x);
}

inline void narrow(bf16 &y, f32 x)
{
    y.bits = lk_to_bf16(x);
}
#endif

inline f32 widen(bf16 x)
{
    return lk_from_bf16(x.bits);
}

template <class A, class B> struct same {
    enum { value = false };
};
template <class A> struct same<A, A> {
    enum { value = true };
};
#define IS(T, A, B) (same<T, A>::value || same<T, B>::value)

/* To its compute type. */
template <class T> auto widen(T x)
{
    if constexpr (IS(T, f32, f64))
        return x;
    else
        return (i64)x;
}

template <class To, class From> To to(From x)
{
    if constexpr (same<To, From>::value) {
        return x;
    } else if constexpr (IS(From, f16, bf16)) {
        return to<To>(widen(x));
    } else if constexpr (IS(To, f16, bf16)) {
        To y;
        narrow(y, same<From, f32>::value   ? x
                  : same<From, f64>::value ? lk_keeping_ties(x)
                                           : lk_integer_keeping_ties(x));
        return y;
    } else if constexpr (IS(From, f32, f64) && !IS(To, f32, f64) && !same<To, bool>::value) {
        const i64 largest = 0x7FFFFFFFFFFFFFFF;
        return (To)(x >= 0x1p63F ? largest : x >= -0x1p63F ? (i64)x : x < 0 ? -largest - 1 : 0);
    } else {
        return (To)x;
    }
}

inline f64 real(u64 bits)
{
    union {
        u64 bits;
        f64 value;
    } x = {bits};
    return x.value;
}

/* Integers wrap around, which C++ promises only of unsigned ones. */
template <class T> auto wrapping(T x)
{
    if constexpr (same<T, i64>::value)
        return (u64)x;
    else
        return x;
}

/* NaN wins. */
template <class T> T larger(T a, T b)
{
    return a > b || a != a ? a : b;
}

template <class T> T smaller(T a, T b)
{
    return a < b || a != a ? a : b;
}

template <class T> T magnitude(T a)
{
    return a < 0 ? -wrapping(a) : wrapping(a) + 0;
}

template <class T> T exponential(T x)
{
    return exp(x);
}

template <class T> T hyperbolic_tangent(T x)
{
    return tanh(x);
}

#if PTX && __CUDA_ARCH__ >= 800
inline f32 larger(f32 a, f32 b)
{
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

/* Beside 16-bit data the exact forms would take longer than memory does. These err by about 1e-6.
 */
#if PTX && ROUGH && defined(__CUDA_ARCH__)
inline f32 exponential(f32 x)
{
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
    return x;
}

inline f32 hyperbolic_tangent(f32 x)
{
    f32 share;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(1 + exponential(2 * x)));
    return fabsf(x) < 0x1p-8F ? x : fmaf(-2, share, 1);
}
#endif

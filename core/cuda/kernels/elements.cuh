/* The element types under their names in lk_dtypes, conversions as the CPU makes them, and packets.
 */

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

#if __CUDA_ARCH__ >= 800 /* which has instructions for what core/half.h does in integers */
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
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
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

template <class To, class From> To to(From x)
{
    if constexpr (IS(From, f16, bf16)) {
        return to<To>(widen(x));
    } else if constexpr (IS(To, f16, bf16)) {
        To y;
        narrow(y, (f32)x);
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
    return a < 0 ? -a : a + 0;
}

/* The elements that one thread takes at a time: in one instruction, if they lie side by side and
 * are aligned, which a step of WHOLE says. */
template <class T, int width>
struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) packet {
    T v[width];
};

enum { WHOLE = -1 };

template <int width, i64 step, class T> packet<T, width> read(const T *first)
{
    packet<T, width> x;
    if constexpr (step == WHOLE)
        x = *(const packet<T, width> *)first;
    else
        for (int w = 0; w < width; w++)
            x.v[w] = first[w * step];
    return x;
}

template <int width, i64 step, class T> void write(T *first, const packet<T, width> &x)
{
    if constexpr (step == WHOLE)
        *(packet<T, width> *)first = x;
    else
        for (int w = 0; w < width; w++)
            first[w * step] = x.v[w];
}

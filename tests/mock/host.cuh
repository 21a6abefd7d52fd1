/* Goes before a generated module, to make it C++ for the host, where threads.c runs it. */
extern "C" {
struct thread_state {
    struct {
        unsigned x;
    } thread, block, size;
    void (*barrier)();
} state;
}

#define threadIdx state.thread
#define blockIdx state.block
#define blockDim state.size
#define __syncthreads state.barrier
#define __shared__ static

template <class T> static T __shfl_xor_sync(unsigned, T value, int distance)
{
    static T values[1024];
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

#define KERNEL(name, count, threads, resident)               \
    extern "C" const int name##_limits[] = {count, threads}; \
    extern "C" void name(const pointers<count> &p)

/* Including <cmath> would take longer than all the rest. */
#define MATH(name)                      \
    static inline float name(float x)   \
    {                                   \
        return __builtin_##name##f(x);  \
    }                                   \
    static inline double name(double x) \
    {                                   \
        return __builtin_##name(x);     \
    }

MATH(sqrt)
MATH(exp)
MATH(expm1)
MATH(log)
MATH(log1p)
MATH(tanh)
MATH(erf)
MATH(sin)
MATH(cos)
MATH(floor)

template <class T> static T atan2(T y, T x)
{
    return __builtin_atan2(y, x);
}

template <class T> static T fmod(T x, T y)
{
    return __builtin_fmod(x, y);
}

template <class T> static T pow(T x, T y)
{
    return __builtin_pow(x, y);
}

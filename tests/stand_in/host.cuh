/* Goes before a generated module, to make it C++ for the host: a kernel becomes a function that
 * runs all its threads, from the last to the first. */
static unsigned long long thread;
#define THREAD thread

#define KERNEL(name, count)                                                    \
    static void name##_thread(const pointers<count> &p);                       \
    extern "C" const int name##_pointers = count;                              \
    extern "C" void name(const pointers<count> *p, unsigned long long threads) \
    {                                                                          \
        for (thread = threads; thread-- > 0;)                                  \
            name##_thread(*p);                                                 \
    }                                                                          \
    static void name##_thread(const pointers<count> &p)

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

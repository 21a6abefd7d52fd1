/* What every generated module begins with; core/base/half.h and core/base/random.h follow. */

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;

/* A kernel's operands, and then its workspace. */
template <int count> struct pointers {
    char *list[count];

    template <class T> T *at(int index, int64_t bytes = 0) const
    {
        return (T *)(list[index] + bytes);
    }
};

#ifndef KERNEL
#define KERNEL(name, count, threads, resident) \
    extern "C" __global__ void __launch_bounds__(threads, resident) name(const pointers<count> p)
#endif
#define THREAD ((uint64_t)blockIdx.x * blockDim.x + threadIdx.x)

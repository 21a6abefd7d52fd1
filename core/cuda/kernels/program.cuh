/* What the kernels of programs are made of: packets, a thread's way through them, and sums. */

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (int)(count); i++)
#define ROLLED(i, count) _Pragma("unroll 1") for (index i = 0; i < (count); i++)

/* The elements that one thread takes at a time: in one instruction, if they lie side by side and
 * are aligned, which a step of WHOLE says. */
template <class T, int width>
struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) packet {
    T v[width];
};

enum { WHOLE = -1 };

template <i64 step, class T, int width> void read(packet<T, width> &x, const T *first)
{
    if constexpr (step == WHOLE)
        x = *(const packet<T, width> *)first;
    else
        UNROLLED (w, width)
            x.v[w] = first[w * step];
}

template <i64 step, class T, int width> void write(const packet<T, width> &x, T *first)
{
    if constexpr (step == WHOLE)
        *(packet<T, width> *)first = x;
    else
        UNROLLED (w, width)
            first[w * step] = x.v[w];
}

template <int n> struct packet_count {
    static constexpr int count = n;
};

/* Hands `body` the packets from `r` on, several at a time while there are as many left. */
template <class index, int at_once, index end, index step, class Body>
void for_each_packet(index r, Body body)
{
    if constexpr (step >= end) {
        if (r < end)
            body(packet_count<1>(), r);
    } else {
#pragma unroll 1
        for (; r + (at_once - 1) * step < end; r += at_once * step)
            body(packet_count<at_once>(), r);
        if constexpr (at_once > 1) {
#pragma unroll 1
            for (; r < end; r += step)
                body(packet_count<1>(), r);
        }
    }
}

/* Shared memory. Sums of one size use the same, one after the other. */
template <int bytes> void *shared_memory()
{
    __shared__ u64 memory[(bytes + 7) / 8];
    return memory;
}

enum sum_kind { total, largest, smallest };

/* One for each element of a packet. Their terms meet in an order that follows from shapes alone. */
template <sum_kind kind, class T, int width> struct sums {
    T v[width];

    sums()
    {
        const f64 infinity = real(0x7FF0000000000000);
        UNROLLED (w, width)
            v[w] = to<T>(kind == total ? 0 : kind == largest ? -infinity : infinity);
    }

    void take(int w, T term)
    {
        v[w] = kind == total     ? (T)(wrapping(v[w]) + term)
               : kind == largest ? larger(v[w], term)
                                 : smaller(v[w], term);
    }

    sums<kind, T, 1> joined() const
    {
        sums<kind, T, 1> all;
        UNROLLED (w, width)
            all.take(0, v[w]);
        return all;
    }

    /* With the sums of the threads in the same lane of the team, which is part of a warp or else
     * the whole block. Every thread of the block must call this. */
    template <int lanes, int team_size> sums shared()
    {
        constexpr int warps = team_size / 32;
#pragma unroll
        for (int distance = lanes; distance < team_size && distance < 32; distance *= 2)
            UNROLLED (w, width)
                take(w, __shfl_xor_sync(~0U, v[w], distance));
        if constexpr (warps > 1) {
            auto parts = (T(*)[width][lanes])shared_memory<warps * width * lanes * sizeof(T)>();
            __syncthreads();
            if (threadIdx.x % 32 < lanes)
                UNROLLED (w, width)
                    parts[threadIdx.x / 32][w][threadIdx.x % lanes] = v[w];
            __syncthreads();
            *this = sums();
            UNROLLED (warp, warps)
                UNROLLED (w, width)
                    take(w, parts[warp][w][threadIdx.x % lanes]);
        }
        return *this;
    }

    void put(bool wanted, u64 offset, T *results) const
    {
        if (wanted)
            UNROLLED (w, width)
                results[offset * width + w] = v[w];
    }
};

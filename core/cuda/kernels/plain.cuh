/* Kernels with a thread `t` for each element of the result, which is stored as T and summed as L.
 * Pooling and gather have no other; the rest is the fall-back where a library declines. */

struct matrices {
    i64 rows, columns, depth;
    i64 a[3], b[3]; /* strides of batch, row and column */
};

template <class L, class R, class T>
void matmul(i64 t, R *c, const T *a, const T *b, const R *bias, matrices m)
{
    i64 j = t % m.columns, i = t / m.columns % m.rows, batch = t / m.columns / m.rows;
    L sum = bias ? to<L>(bias[j]) : 0;
    for (i64 k = 0; k < m.depth; k++)
        sum += to<L>(a[batch * m.a[0] + i * m.a[1] + k * m.a[2]]) *
               to<L>(b[batch * m.b[0] + k * m.b[1] + j * m.b[2]]);
    c[t] = to<R>(sum);
}

/* A pixel is a position of an example, and a tap a position of the window, both counted in C order.
 */
struct windows {
    i64 examples, x[3], in, y[3], out, groups;
    i64 kernel[3], stride[3], dilation[3], before[3];

    i64 taps() const
    {
        return kernel[0] * kernel[1] * kernel[2];
    }

    /* The pixel of x that a tap of y's pixel reads, or -1 for padding. */
    i64 source(i64 pixel, i64 tap) const
    {
        i64 found = 0, size = 1;
        for (int i = 2; i >= 0; pixel /= y[i], tap /= kernel[i], size *= x[i], i--) {
            i64 at = pixel % y[i] * stride[i] + tap % kernel[i] * dilation[i] - before[i];
            if (at < 0 || at >= x[i])
                return -1;
            found += at * size;
        }
        return found + pixel * size;
    }

    /* The pixel of y that reads x's pixel at this tap, or -1 for none. */
    i64 reader(i64 pixel, i64 tap) const
    {
        i64 found = 0, size = 1;
        for (int i = 2; i >= 0; pixel /= x[i], tap /= kernel[i], size *= y[i], i--) {
            i64 at = pixel % x[i] + before[i] - tap % kernel[i] * dilation[i];
            if (at < 0 || at % stride[i] != 0 || at / stride[i] >= y[i])
                return -1;
            found += at / stride[i] * size;
        }
        return found + pixel * size;
    }
};

template <class T, class L> void conv(i64 t, T *y, const T *x, const T *weight, windows w)
{
    i64 out = t % w.out, reads = w.in / w.groups, first = out / (w.out / w.groups) * reads;
    L sum = 0;
    for (i64 tap = 0; tap < w.taps(); tap++)
        for (i64 pixel = w.source(t / w.out, tap), c = 0; pixel >= 0 && c < reads; c++)
            sum += to<L>(x[pixel * w.in + first + c]) *
                   to<L>(weight[(out * w.taps() + tap) * reads + c]);
    y[t] = to<T>(sum);
}

template <class T, class L>
void conv_input_gradient(i64 t, T *dx, const T *dy, const T *weight, windows w)
{
    i64 reads = w.in / w.groups, writes = w.out / w.groups, first = t % w.in / reads * writes;
    L sum = 0;
    for (i64 tap = 0; tap < w.taps(); tap++)
        for (i64 pixel = w.reader(t / w.in, tap), out = first; pixel >= 0 && out < first + writes;
             out++)
            sum += to<L>(dy[pixel * w.out + out]) *
                   to<L>(weight[(out * w.taps() + tap) * reads + t % reads]);
    dx[t] = to<T>(sum);
}

template <class T, class L>
void conv_weight_gradient(i64 t, T *dw, const T *x, const T *dy, windows w)
{
    i64 reads = w.in / w.groups, tap = t / reads % w.taps(), out = t / reads / w.taps();
    i64 in = out / (w.out / w.groups) * reads + t % reads;
    f64 sum = 0; /* of very many terms */
    for (i64 pixel = 0; pixel < w.examples * w.y[0] * w.y[1] * w.y[2]; pixel++)
        if (i64 source = w.source(pixel, tap); source >= 0)
            sum += to<L>(x[source * w.in + in]) * to<L>(dy[pixel * w.out + out]);
    dw[t] = to<T>(sum);
}

/* The pixel of x with the first of the largest values in a window, where NaN is the largest. */
template <class T, class L> i64 winner(const T *channel, i64 pixel, const windows &w)
{
    i64 best = -1;
    L largest = 0;
    for (i64 tap = 0; tap < w.taps(); tap++) {
        i64 source = w.source(pixel, tap);
        L next = source < 0 ? 0 : to<L>(channel[source * w.in]);
        if (source >= 0 && (best < 0 || (largest == largest && !(next <= largest)))) {
            best = source;
            largest = next;
        }
    }
    return best;
}

template <class T, class L> void pool(i64 t, T *y, const T *x, windows w, bool average)
{
    const T *channel = x + t % w.in;
    L result = average ? 0 : (L)real(0xFFF0000000000000); /* minus infinity */
    for (i64 tap = 0; tap < w.taps(); tap++)
        if (i64 source = w.source(t / w.in, tap); source >= 0)
            result = average ? result + to<L>(channel[source * w.in])
                             : larger(result, to<L>(channel[source * w.in]));
    y[t] = to<T>(average ? result / w.taps() : result);
}

template <class T, class L>
void pool_gradient(i64 t, T *dx, const T *x, const T *dy, windows w, bool average)
{
    i64 c = t % w.in, own = t / w.in;
    L sum = 0;
    for (i64 tap = 0; tap < w.taps(); tap++)
        if (i64 pixel = w.reader(own, tap);
            pixel >= 0 && (average || winner<T, L>(x + c, pixel, w) == own))
            sum += to<L>(dy[pixel * w.in + c]);
    dx[t] = to<T>(average ? sum / w.taps() : sum);
}

struct lookup {
    i64 indices, rows, width; /* the last two are the table's */
};

template <class T> void gather(i64 t, T *y, const T *table, const i64 *indices, lookup l)
{
    i64 row = indices[t / l.width];
    y[t] = row >= 0 && row < l.rows ? table[row * l.width + t % l.width] : to<T>(0.0F);
}

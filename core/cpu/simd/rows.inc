/* Copying, combining and scattering rows, which may be too short to be worth a call each. */

/* The elements of the first or the second halves of `a` and `b`, in turns. */
INLINE vector interleave(vector a, vector b, const int half)
{
    mask order;
    EACH_LANE (i)
        order[i] = (lane_bits)(half * WIDTH / 2 + i / 2 + i % 2 * WIDTH);
    return shuffle(a, b, order);
}

/* Each round rotates the bits of an element's index by one place, until row and column have
 * swapped. */
INLINE void transpose(vector *square)
{
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(WIDTH); round++) {
        vector mixed[WIDTH];
        EACH_LANE (i)
            mixed[i] = interleave(square[i / 2], square[i / 2 + WIDTH / 2], i % 2);
        EACH_LANE (i)
            square[i] = mixed[i];
    }
}

INLINE void transpose_square(lane *to, int64_t to_stride, const lane *from, int64_t column_stride)
{
    vector square[WIDTH];
    EACH_LANE (i)
        square[i] = load(from + i * column_stride);
    transpose(square);
    EACH_LANE (i)
        store(to + i * to_stride, square[i]);
}

static void copy_rows(void *result, int64_t to_stride, const void *matrix, int64_t row_stride,
                      int64_t column_stride, int64_t rows, int64_t columns)
{
    lane *to = result;
    const lane *from = matrix;
    bool in_columns = row_stride == 1 && column_stride > 1 && columns >= WIDTH;
    for (; in_columns && rows >= WIDTH; rows -= WIDTH, to += WIDTH * to_stride, from += WIDTH)
        for (int64_t next = 0; next < columns; next += WIDTH) {
            int64_t j = lk_imin(next, columns - WIDTH); /* the last square may overlap */
            transpose_square(to + j, to_stride, from + j * column_stride, column_stride);
        }
    for (; rows > 0; rows--, to += to_stride, from += row_stride)
        if (column_stride == 0) {
            vector same = splat(*from);
            for (int64_t j = 0; j < columns; j += WIDTH)
                store_some(to + j, same, columns - j);
        } else if (column_stride == 1) {
            for (int64_t j = 0; j < columns; j += WIDTH)
                store_some(to + j, load_some(from + j, columns - j), columns - j);
        } else {
            for (int64_t j = 0; j < columns; j++)
                to[j] = from[j * column_stride];
        }
}

static void scatter(lk_scalar_op op, void *y, const void *x, int64_t width, const int64_t *indices,
                    const int64_t *listed, int64_t count)
{
    enum { AHEAD = 8, FETCHED = 4 * LK_CACHE_LINE / sizeof(lane) }; /* rows, and of each */
    for (int64_t i = 0; i < count; i++) {
        int64_t later = listed[lk_imin(i + AHEAD, count - 1)];
        for (int64_t j = 0; j < lk_imin(width, FETCHED); j += LK_CACHE_LINE / sizeof(lane)) {
            __builtin_prefetch((const lane *)x + later * width + j);
            __builtin_prefetch((lane *)y + indices[later] * width + j);
        }
        lane *row = (lane *)y + indices[listed[i]] * width;
        combine(op, row, row, (const lane *)x + listed[i] * width, width);
    }
}

/* Halving a short run again and again would spend its time on the ends of loops. It is added up in
 * so many lanes, whatever a vector holds. */
enum { SUM_LANES = 16, SUM_VECTORS = SUM_LANES / WIDTH };
typedef wrapping wrapping_vector __attribute__((vector_size(VECTOR_BYTES)));

INLINE lane sum_short_run(const lane *x, int64_t count)
{
    wrapping_vector sums[SUM_VECTORS];
    int64_t whole = count / SUM_LANES * SUM_LANES;
    EACH_OF (v, SUM_VECTORS)
        sums[v] = (wrapping_vector)load(x + v * WIDTH);
    for (int64_t at = SUM_LANES; at < whole; at += SUM_LANES)
        EACH_OF (v, SUM_VECTORS)
            sums[v] += (wrapping_vector)load(x + at + v * WIDTH);
    EACH_OF (round, __builtin_ctz(SUM_VECTORS))
        EACH_OF (v, SUM_VECTORS / 2 >> round)
            sums[v] += sums[v + (SUM_VECTORS / 2 >> round)];
    EACH_OF (round, __builtin_ctz(WIDTH)) {
        mask partners;
        EACH_LANE (i)
            partners[i] = (lane_bits)(i ^ (WIDTH / 2 >> round));
        *sums += (wrapping_vector)shuffle((vector)*sums, (vector)*sums, partners);
    }
    wrapping rest = (wrapping)-0.0;
    for (int64_t at = whole; at < count; at++)
        rest += x[at];
    return (lane)(sums[0][0] + rest);
}

static void fold(lk_scalar_op op, void *result, void *values, int64_t outer, int64_t rows,
                 int64_t width)
{
    bool ends_in_lanes = op == LK_ADD && width == 1 && rows >= SUM_LANES;
    for (int64_t o = 0; o < outer; o++) {
        lane *x = (lane *)values + o * rows * width, *y = (lane *)result + o * width;
        int64_t left = rows;
        for (; left > (ends_in_lanes ? LK_SHORT_RUN : 1); left -= left / 2)
            combine(op, x, x, x + (left - left / 2) * width, left / 2 * width);
        if (ends_in_lanes)
            *y = sum_short_run(x, left);
        else
            for (int64_t i = 0; i < width; i++)
                y[i] = x[i];
    }
}

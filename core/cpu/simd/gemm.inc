/* The register-blocked matmul under every convolution and every small matmul. */

/* ROWS x PANEL_VECTORS accumulators, a row of the panel and one element of A fill the registers. A
 * narrower panel leaves room for TALL rows, and SHORT ones finish what ROWS does not divide. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif
enum { SHORT = 4, ROWS = 6, TALL = 8, PANEL_VECTORS = REGISTERS / 8 };
#define PANEL_WIDTH (PANEL_VECTORS * WIDTH)

/* So many rows of the panel stay in L2 while the rows of A pass by. Fewer would fit in L1, but
 * loading and storing the sums more often costs more than that gains. */
enum { SLAB_DEPTH = 512 };

/* WIDTH rows of the panel's next vector, from a matrix that lies in columns. */
INLINE void pack_square(lane *to, int64_t width, const lane *from, int64_t column_stride,
                        int64_t columns)
{
    vector square[WIDTH];
    EACH_LANE (i)
        square[i] = i < columns ? load(from + i * column_stride) : splat(0);
    transpose(square);
    EACH_LANE (i)
        store(to + i * width, square[i]);
}

static void pack(void *panel, const void *matrix, int64_t depth, int64_t columns,
                 int64_t depth_stride, int64_t column_stride)
{
    if (column_stride == 1 && columns == PANEL_WIDTH) {
        for (int64_t p = 0; p < depth; p++)
            EACH_OF (v, PANEL_VECTORS)
                store((lane *)panel + p * PANEL_WIDTH + v * WIDTH,
                      load((const lane *)matrix + p * depth_stride + v * WIDTH));
        return;
    }
    int64_t width = lk_round_up(columns, WIDTH);
    int64_t squared = depth_stride == 1 && column_stride != 1 ? depth / WIDTH * WIDTH : 0;
    for (int64_t j = 0; j < columns; j += WIDTH)
        for (int64_t p = 0; p < squared; p += WIDTH)
            pack_square((lane *)panel + p * width + j, width,
                        (const lane *)matrix + j * column_stride + p, column_stride, columns - j);
    for (int64_t p = squared; p < depth; p++) {
        const lane *from = (const lane *)matrix + p * depth_stride;
        lane *to = (lane *)panel + p * width;
        if (column_stride == 1) {
            for (int64_t j = 0; j < columns; j += WIDTH)
                store(to + j, load_some(from + j, columns - j));
        } else {
            store(to + width - WIDTH, splat(0));
            for (int64_t j = 0; j < columns; j++)
                to[j] = from[j * column_stride];
        }
    }
}

#define EACH_ROW(r) EACH_OF (r, rows)
#define EACH_VECTOR(v) EACH_OF (v, vectors)

INLINE lk_upcoming *first_unfetched(lk_lookahead *ahead)
{
    for (int i = 0; ahead && i < LK_COUNT(ahead->parts); i++)
        if (ahead->parts[i].runs > 0)
            return &ahead->parts[i];
    for (; ahead && ahead->more && ahead->more->bytes; ahead->more++)
        if (ahead->more->runs > 0)
            return ahead->more;
    return NULL;
}

INLINE void count_fetched(lk_upcoming *part, int64_t bytes)
{
    part->done += bytes;
    if (__builtin_expect(part->done >= part->bytes, 0)) {
        part->done = 0;
        part->start += --part->runs > 0 ? part->stride : 0;
    }
}

/* Some rows of C, and the terms of a slab. */
typedef struct tile {
    const int64_t *a_rows, *c_rows;
    int64_t from, to;
} tile;

/* What is fetched ahead is spread over the terms, since a burst would stall them for as long as a
 * miss does. A tall tile has no registers to spare for counting, and stays within one run. */
INLINE void multiply_tile(const lk_panel_gemm *p, tile t, const int rows, const int vectors,
                          int64_t columns, lk_upcoming *part)
{
    vector sums[TALL][PANEL_VECTORS];
    if (t.from > 0 || p->accumulate) {
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] =
                    load_first((lane *)p->c + t.c_rows[r] + v * WIDTH, columns - v * WIDTH);
    } else {
        EACH_VECTOR (v) {
            const lane *bias = p->bias;
            vector start = bias ? load_first(bias + v * WIDTH, columns - v * WIDTH) : splat(0);
            EACH_ROW (r)
                sums[r][v] = start;
        }
    }

    const lane *a[TALL], *b = (const lane *)p->panel + t.from * vectors * WIDTH;
    EACH_ROW (r)
        a[r] = (const lane *)p->a + t.a_rows[r];
    lk_upcoming next = part ? *part : (lk_upcoming){.start = (const char *)b};
    uintptr_t hint = (uintptr_t)(next.start + next.done); /* it may pass the end of the run */
    const int64_t *a_columns = p->a_columns + t.to;
#pragma GCC unroll 2
    for (int64_t k = t.from - t.to; k < 0; k++, b += vectors * WIDTH, hint += LK_CACHE_LINE / 2) {
        if (rows == TALL) {
            __builtin_prefetch((const void *)hint, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
        } else if (part && k % 4 == 0) {
            __builtin_prefetch(next.start + next.done, 0, 2);
            count_fetched(&next, LK_CACHE_LINE);
        }
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] += a[r][a_columns[k]] * load(b + v * WIDTH);
    }
    if (part && rows == TALL)
        count_fetched(part, (t.to - t.from) * LK_CACHE_LINE / 2);
    else if (part)
        *part = next;

    lane *c = p->c;
    EACH_ROW (r) {
        lane *row = c + t.c_rows[r];
        EACH_VECTOR (v)
            store_first(row + v * WIDTH, sums[r][v], columns - v * WIDTH);
    }
}

/* Returns the rows that it has done. Only the last copy of the tile has partial vectors. */
INLINE int multiply_rows(const lk_panel_gemm *p, tile t, const int vectors, const bool whole,
                         int64_t left)
{
    const int rows = vectors == PANEL_VECTORS ? ROWS : TALL;
    int64_t a_rows[TALL], c_rows[TALL];
    if (__builtin_expect(left < rows, 0)) { /* past C's end, the last row is done again */
        for (int r = 0; r < rows; r++) {
            a_rows[r] = t.a_rows[lk_imin(r, left - 1)];
            c_rows[r] = t.c_rows[lk_imin(r, left - 1)];
        }
        t.a_rows = a_rows;
        t.c_rows = c_rows;
    }

    if (whole && (left <= SHORT || (left > rows && left <= TALL))) {
        multiply_tile(p, t, SHORT, vectors, vectors * WIDTH, NULL);
        return SHORT;
    }
    lk_upcoming *part = first_unfetched(p->ahead);
    if (whole && (part || rows == TALL))
        multiply_tile(p, t, rows, vectors, vectors * WIDTH, part);
    else if (whole)
        multiply_tile(p, t, rows, vectors, vectors * WIDTH, NULL);
    else
        multiply_tile(p, t, rows, vectors, lk_imax(p->columns, (vectors - 1) * WIDTH + 1), part);
    return rows;
}

INLINE void multiply_slabs(lk_panel_gemm p, const int vectors, const bool whole)
{
    int64_t slabs = lk_ceil_div(p.depth, SLAB_DEPTH), from = 0;
    do {
        int64_t to = slabs > 1 ? from + (p.depth - from) / slabs-- : p.depth;
        for (int64_t row = 0; row < p.rows;)
            row += multiply_rows(&p, (tile){p.a_rows + row, p.c_rows + row, from, to}, vectors,
                                 whole, p.rows - row);
        from = to;
    } while (from < p.depth);
}

/* Each is a function of its own, or the compiler runs out of registers for the rows' addresses. */
#define VARIANT(name, vectors, whole)                                  \
    static __attribute__((noinline)) void name(const lk_panel_gemm *p) \
    {                                                                  \
        multiply_slabs(*p, lk_imin(vectors, PANEL_VECTORS), whole);    \
    }
VARIANT(multiply_up_to_1, 1, false)
VARIANT(multiply_up_to_2, 2, false)
VARIANT(multiply_up_to_3, 3, false)
VARIANT(multiply_up_to_4, 4, false)
VARIANT(multiply_1, 1, true)
VARIANT(multiply_2, 2, true)
VARIANT(multiply_3, 3, true)
VARIANT(multiply_4, 4, true)

static void multiply(const lk_panel_gemm *p)
{
    static void (*const variants[][2])(const lk_panel_gemm *p) = {{multiply_up_to_1, multiply_1},
                                                                  {multiply_up_to_2, multiply_2},
                                                                  {multiply_up_to_3, multiply_3},
                                                                  {multiply_up_to_4, multiply_4}};
    variants[(p->columns - 1) / WIDTH][p->columns % WIDTH == 0](p);
}

/* The register-blocked product under every convolution and every small matrix product. */

/* ROWS x PANEL_VECTORS accumulators, a row of the panel and one element of A fill the registers. */
enum { ROWS = 6, PANEL_VECTORS = VECTOR_BYTES == 64 ? 4 : 2 };
#define PANEL_WIDTH (PANEL_VECTORS * WIDTH)

/* So many rows of the panel stay in L2 while the rows of A pass by. Fewer would fit in L1, but
 * loading and storing the sums more often costs more than that gains. */
enum { SLAB_DEPTH = 512 };

/* The elements of the first or the second halves of `a` and `b`, in turns. */
INLINE vector interleave(vector a, vector b, const int half)
{
    mask order;
    EACH_LANE (i)
        order[i] = (lane_bits)(half * WIDTH / 2 + i / 2 + i % 2 * WIDTH);
#ifdef __clang__ /* which lacks the builtin, but makes a shuffle of this */
    vector mixed;
    EACH_LANE (i)
        mixed[i] = (i % 2 ? b : a)[order[i] % WIDTH];
    return mixed;
#else
    return __builtin_shuffle(a, b, order);
#endif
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

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares its argument */
#define EACH_ROW(r) _Pragma("GCC unroll 8") for (int r = 0; (r) < ROWS; (r)++)
#define EACH_VECTOR(v) _Pragma("GCC unroll 4") for (int64_t v = 0; (v) < vectors; (v)++)

/* A line at a time between the products: a burst would stall them for as long as a miss does. */
INLINE void prefetch_line(lk_upcoming *next)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is only a hint */
    __builtin_prefetch((const void *)(next->start + next->done), 0, 2);
    next->done += LK_CACHE_LINE;
    if (next->done >= next->bytes) {
        next->done = 0;
        next->start += next->stride;
        next->runs--;
    }
}

/* Adds the terms `from` to `to` for ROWS rows of C. Past C's end, the last row is done again. */
INLINE void multiply_tile(const lk_panel_product *p, const int vectors, int64_t columns,
                          int64_t row, int64_t from, int64_t to, lk_upcoming *upcoming)
{
    const lane *a[ROWS];
    vector sums[ROWS][PANEL_VECTORS];
    EACH_ROW (r) {
        int64_t i = lk_least(row + r, p->rows - 1);
        const lane *start = from > 0 || p->accumulate ? (lane *)p->c + p->c_rows[i] : p->bias;
        a[r] = (const lane *)p->a + p->a_rows[i];
        EACH_VECTOR (v)
            sums[r][v] = start ? load_some(start + v * WIDTH, columns - v * WIDTH) : splat(0);
    }

    const lane *b = (const lane *)p->panel + from * vectors * WIDTH;
    const int64_t *a_columns = p->a_columns;
#pragma GCC unroll 2
    for (int64_t k = from; k < to; k++, b += vectors * WIDTH) {
        if (upcoming && k % 4 == 0)
            prefetch_line(upcoming);
        int64_t column = a_columns[k];
        EACH_ROW (r)
            EACH_VECTOR (v)
                sums[r][v] += a[r][column] * load(b + v * WIDTH);
    }

    EACH_ROW (r) {
        lane *c = (lane *)p->c + p->c_rows[lk_least(row + r, p->rows - 1)];
        EACH_VECTOR (v)
            store_some(c + v * WIDTH, sums[r][v], columns - v * WIDTH);
    }
}

INLINE void multiply_slabs(lk_panel_product p, const int vectors)
{
    int64_t slabs = lk_most(1, lk_ceil_div(p.depth, SLAB_DEPTH));
    for (int64_t slab = 0; slab < slabs; slab++) {
        int64_t from = p.depth * slab / slabs, to = p.depth * (slab + 1) / slabs;
        for (int64_t row = 0; row < p.rows; row += ROWS) {
            if (vectors == PANEL_VECTORS && p.columns == PANEL_WIDTH && p.upcoming.runs > 0)
                multiply_tile(&p, vectors, PANEL_WIDTH, row, from, to, &p.upcoming);
            else if (p.columns == vectors * WIDTH) /* a copy in which no vector is partial */
                multiply_tile(&p, vectors, vectors * WIDTH, row, from, to, NULL);
            else
                multiply_tile(&p, vectors, p.columns, row, from, to, NULL);
        }
    }
}

static void multiply(const lk_panel_product *product)
{
    int64_t vectors = lk_ceil_div(product->columns, WIDTH);
    if (vectors == 1)
        multiply_slabs(*product, 1);
    else if (vectors == PANEL_VECTORS)
        multiply_slabs(*product, PANEL_VECTORS);
    else if (vectors == 2)
        multiply_slabs(*product, 2);
    else
        multiply_slabs(*product, PANEL_VECTORS - 1);
}

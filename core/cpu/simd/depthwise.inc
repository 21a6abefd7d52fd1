/* The matmul of a convolution whose groups are narrower than a vector, so that each column of C
 * has an A of its own. */

enum { DEPTHWISE_ROWS = 8 };

/* Where a vector of columns find their elements of A: in `vectors` from `first` on, in `order`. */
typedef struct picking {
    int64_t column, first;
    mask order;
} picking;

/* With no `vectors`, they lie in order. Past C's end, the last row is done again. */
INLINE void multiply_lanes(const lk_panel_gemm *p, int64_t row, picking at, const int vectors)
{
    const lane *a[DEPTHWISE_ROWS], *b = (const lane *)p->panel + at.column;
    lane *c = (lane *)p->c + at.column;
    int64_t count = p->columns - at.column;
    vector sums[DEPTHWISE_ROWS];
    EACH_OF (r, DEPTHWISE_ROWS) {
        int64_t i = lk_imin(row + r, p->rows - 1);
        a[r] = (const lane *)p->a + p->a_rows[i] + at.first;
        sums[r] = p->accumulate ? load_first(c + p->c_rows[i], count) : splat(0);
    }
    for (int64_t k = 0, width = lk_round_up(p->columns, WIDTH); k < p->depth; k++, b += width)
        EACH_OF (r, DEPTHWISE_ROWS) {
            const lane *from = a[r] + p->a_columns[k];
            vector x = load(from);
            if (vectors > 0)
                x = shuffle(x, vectors > 1 ? load(from + WIDTH) : x, at.order);
            sums[r] += x * load(b);
        }
    EACH_OF (r, DEPTHWISE_ROWS)
        store_first(c + p->c_rows[lk_imin(row + r, p->rows - 1)], sums[r], count);
}

static void multiply_depthwise(const lk_panel_gemm *gemm, int64_t reads, int64_t writes)
{
    const lk_panel_gemm p = *gemm;
    if (reads == 1 && writes == 1) {
        for (int64_t row = 0; row < p.rows; row += DEPTHWISE_ROWS)
            for (int64_t column = 0; column < p.columns; column += WIDTH)
                multiply_lanes(&p, row, (picking){.column = column, .first = column}, 0);
        return;
    }
    for (int64_t column = 0; column < p.columns; column += WIDTH) {
        picking at = {.column = column, .first = column / writes * reads};
        for (int i = 0; i < WIDTH; i++)
            at.order[i] = (lane_bits)((column + i) / writes * reads - at.first);
        for (int64_t row = 0; row < p.rows; row += DEPTHWISE_ROWS)
            if (at.order[WIDTH - 1] < WIDTH)
                multiply_lanes(&p, row, at, 1);
            else
                multiply_lanes(&p, row, at, 2);
    }
}

/* The product of a depthwise convolution, in which each column of C has an A of its own. */

enum { DEPTHWISE_ROWS = 8 };

/* Past C's end, the last row is done again. */
INLINE void multiply_lanes(const lk_panel_product *p, int64_t row, int64_t column, int64_t count)
{
    const lane *a[DEPTHWISE_ROWS], *b = (const lane *)p->panel + column;
    vector sums[DEPTHWISE_ROWS];
    EACH_OF (r, DEPTHWISE_ROWS) {
        int64_t i = lk_least(row + r, p->rows - 1);
        a[r] = (const lane *)p->a + p->a_rows[i] + column;
        sums[r] =
            p->accumulate ? load_first((lane *)p->c + p->c_rows[i] + column, count) : splat(0);
    }
    for (int64_t k = 0, width = lk_round_up(p->columns, WIDTH); k < p->depth; k++, b += width)
        EACH_OF (r, DEPTHWISE_ROWS)
            sums[r] += load_first(a[r] + p->a_columns[k], count) * load(b);
    EACH_OF (r, DEPTHWISE_ROWS)
        store_first((lane *)p->c + p->c_rows[lk_least(row + r, p->rows - 1)] + column, sums[r],
                    count);
}

static void multiply_depthwise(const lk_panel_product *product)
{
    const lk_panel_product p = *product;
    for (int64_t row = 0; row < p.rows; row += DEPTHWISE_ROWS) {
        int64_t column = 0;
        for (; column + WIDTH <= p.columns; column += WIDTH)
            multiply_lanes(&p, row, column, WIDTH);
        if (column < p.columns)
            multiply_lanes(&p, row, column, p.columns - column);
    }
}

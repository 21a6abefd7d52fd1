/* One thread's bf16 matmul: a block of C at a time, and within it a slab of the depth at a time. A
 * slab of B stays in L2, while a strip of A stays in L1. */
#include "core/cpu/bf16.h"

enum { SLAB = 512, STRIP = SLAB / LK_SQUARE, STRIPS = LK_BF16_BLOCK / LK_SQUARE };

typedef struct buffers {
    lk_bf16_square a[STRIP], b[STRIPS][STRIP];
    lk_square_sums sums[STRIPS][STRIPS];
} buffers;

int64_t lk_bf16_gemm_scratch_bytes(void)
{
    return sizeof(buffers);
}

static lk_range strip_of(lk_range block, int64_t i)
{
    return lk_range_from(block.first + i * LK_SQUARE, LK_SQUARE, block.first + block.count);
}

static const lk_bf16_square *packed(const lk_bf16_kernels *kernels, lk_bf16_square *room,
                                    lk_side side, const lk_bf16_operand *x, lk_range lines,
                                    lk_range terms)
{
    if (x->packed)
        return x->packed + lines.first / LK_SQUARE * x->strip_length + terms.first / LK_SQUARE;
    kernels->pack(room, side, x, lines, terms);
    return room;
}

static void multiply_slab(const lk_bf16_kernels *kernels, const lk_bf16_gemm_args *p, buffers *own,
                          lk_range rows, lk_range columns, lk_range terms)
{
    const lk_bf16_square *b[STRIPS];
    int64_t across = lk_squares_for(columns.count);
    for (int64_t j = 0; j < across; j++)
        b[j] = packed(kernels, own->b[j], LK_SIDE_B, &p->b, strip_of(columns, j), terms);
    for (int64_t i = 0; i < lk_squares_for(rows.count); i++) {
        lk_range strip = strip_of(rows, i);
        const lk_bf16_square *a = packed(kernels, own->a, LK_SIDE_A, &p->a, strip, terms);
        for (int64_t j = 0; j < across; j++) {
            lk_square_sums *sums = p->depth > SLAB ? &own->sums[i][j] : &own->sums[0][0];
            kernels->multiply(*sums, terms.first > 0, strip.count, a, b[j],
                              lk_squares_for(terms.count));
            if (terms.first + terms.count == p->depth)
                kernels->store(p, *sums, strip, strip_of(columns, j));
        }
    }
}

void lk_bf16_gemm(const lk_bf16_kernels *kernels, const lk_bf16_gemm_args *p, char *scratch)
{
    kernels->begin();
    for (int64_t column = 0; column < p->columns; column += LK_BF16_BLOCK)
        for (int64_t row = 0; row < p->rows; row += LK_BF16_BLOCK)
            for (int64_t term = 0; term == 0 || term < p->depth; term += SLAB)
                multiply_slab(kernels, p, (buffers *)scratch,
                              lk_range_from(row, LK_BF16_BLOCK, p->rows),
                              lk_range_from(column, LK_BF16_BLOCK, p->columns),
                              lk_range_from(term, SLAB, p->depth));
    kernels->end();
}

/* One thread's matmul: a slab of the depth at a time, and within it a panel of B at a time.
 * Each sum runs through the depth in order, so no way of cutting a matmul changes a bit. */
#include "core/cpu/gemm.h"

/* An A in columns is turned into rows, slab by slab. Its slabs are thin, because columns that lie a
 * power of two apart compete for a few sets of the cache while they wait. */
enum { SLAB = 512, TURNED_SLAB = 128 };

static int64_t slab_of(const lk_gemm_args *p)
{
    return p->a.column_stride != 1 ? TURNED_SLAB : SLAB;
}

static int64_t panel_bytes(const lk_simd *simd)
{
    return SLAB * simd->panel_width * simd->size;
}

int64_t lk_gemm_scratch_bytes(const lk_simd *simd)
{
    return panel_bytes(simd) + simd->size * LK_BLOCK_ROWS * TURNED_SLAB;
}

static char *element_of(const lk_simd *simd, lk_strided x, int64_t row, int64_t column)
{
    return x.data + (row * x.row_stride + column * x.column_stride) * simd->size;
}

static lk_upcoming part_of(const lk_simd *simd, lk_strided x, int64_t row, int64_t column,
                           int64_t rows, int64_t columns)
{
    bool by_rows = x.column_stride == 1;
    return (lk_upcoming){.start = element_of(simd, x, row, column),
                         .runs = by_rows ? rows : columns,
                         .bytes = (by_rows ? columns : rows) * simd->size,
                         .stride = (by_rows ? x.row_stride : x.column_stride) * simd->size};
}

/* A panel of a slab of a matmul; `of` is NULL past the last. */
typedef struct piece {
    const lk_gemm_args *of;
    int64_t term, column, depth, columns;
} piece;

static piece piece_at(const lk_simd *simd, const lk_gemm_args *p, int64_t term, int64_t column)
{
    if (column >= p->columns)
        term += slab_of(p), column = 0;
    if (term >= p->depth)
        return p->next ? piece_at(simd, p->next, 0, 0) : (piece){0};
    return (piece){p, term, column, lk_imin(slab_of(p), p->depth - term),
                   lk_imin(simd->panel_width, p->columns - column)};
}

static char *kept_panel(const lk_simd *simd, piece at)
{
    int64_t width = lk_round_up(at.columns, simd->width);
    return at.of->panels + (at.column * at.of->depth + at.term * width) * simd->size;
}

enum { NEXT_B, NEXT_C, NEXT_A };

static void look_ahead(const lk_simd *simd, piece now, lk_lookahead *ahead)
{
    piece next = piece_at(simd, now.of, now.term, now.column + now.columns);
    const lk_gemm_args *p = next.of;
    ahead->parts[NEXT_B].runs = ahead->parts[NEXT_C].runs = 0;
    if (p && p->b_is_far && p->b_is_packed)
        ahead->parts[NEXT_B] =
            lk_upcoming_run(kept_panel(simd, next), next.depth * next.columns * simd->size);
    else if (p && p->b_is_far)
        ahead->parts[NEXT_B] =
            part_of(simd, p->b, next.term, next.column, next.depth, next.columns);
    if (p && p->c_is_far && next.term == 0)
        ahead->parts[NEXT_C] = part_of(simd, p->c, 0, next.column, p->rows, next.columns);
    if (now.column > 0) /* A's next slab has all the panels of this one to arrive in */
        return;
    next = piece_at(simd, now.of, now.term, now.of->columns);
    p = next.of;
    ahead->parts[NEXT_A].runs = 0;
    if (p && p->a_is_far)
        ahead->parts[NEXT_A] = part_of(simd, p->a, 0, next.term, p->rows, next.depth);
}

void lk_gemm(const lk_simd *simd, const lk_gemm_args *p, char *scratch)
{
    int64_t a_rows[LK_BLOCK_ROWS], c_rows[LK_BLOCK_ROWS], a_columns[SLAB];
    int64_t rows = lk_imin(p->rows, LK_BLOCK_ROWS);
    lk_list_offsets(a_rows, rows, p->a.row_stride);
    lk_list_offsets(c_rows, rows, p->c.row_stride);
    lk_list_offsets(a_columns, lk_imin(p->depth, slab_of(p)),
                    p->transposes_a ? 1 : p->a.column_stride);
    char *turned = scratch + panel_bytes(simd);
    lk_lookahead ahead = {.more = p->also};
    for (piece at = piece_at(simd, p, 0, 0); at.of == p;
         at = piece_at(simd, p, at.term, at.column + at.columns)) {
        if (p->transposes_a && at.column == 0) {
            simd->pack(turned, element_of(simd, p->a, 0, at.term), rows, at.depth, 1,
                       p->a.column_stride);
            lk_list_offsets(a_rows, rows, lk_round_up(at.depth, simd->width));
        }
        char *panel = p->panels ? kept_panel(simd, at) : scratch;
        if (!p->b_is_packed)
            simd->pack(panel, element_of(simd, p->b, at.term, at.column), at.depth, at.columns,
                       p->b.row_stride, p->b.column_stride);
        look_ahead(simd, at, &ahead);
        for (int64_t i = 0; i < p->rows; i += rows)
            simd->multiply(
                &(lk_panel_gemm){.rows = lk_imin(rows, p->rows - i),
                                 .columns = at.columns,
                                 .depth = at.depth,
                                 .a = p->transposes_a ? turned : element_of(simd, p->a, i, at.term),
                                 .a_rows = a_rows,
                                 .a_columns = a_columns,
                                 .panel = panel,
                                 .c = element_of(simd, p->c, i, at.column),
                                 .c_rows = c_rows,
                                 .bias = p->bias ? p->bias + at.column * simd->size : NULL,
                                 .accumulate = p->accumulate || at.term > 0,
                                 .ahead = &ahead});
    }
}

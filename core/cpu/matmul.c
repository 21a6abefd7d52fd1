/* The matrix product: a block of the result for each task, by our panels or by OpenBLAS. */
#include "core/cpu/cpu.h"

#include <cblas.h>

#include <string.h>

enum { TASKS = 8, PANEL_DEPTH = 512, MOST_ROWS = 384, BLAS_BLOCK = 128, CACHED_ELEMENTS = 1 << 17 };
enum { FAR_BYTES = 1024, STRIP_BYTES = 192 }; /* whole cache lines, and whole tiles of six rows */

typedef struct blocking {
    bool blas;
    int64_t rows, columns; /* of a block */
} blocking;

bool lk_cpu_blas_is_fit(const lk_instruction_set *instructions)
{
    /* Before 0.3.25 it takes some new processors for a Prescott, which has no AVX. A serial build
     * may lack the locks that calls from several threads need, and an OpenMP build keeps a number
     * of threads for each caller, which ours have not set. */
    bool mistaken = strcmp(instructions->name, "portable") != 0 &&
                    strcmp(openblas_get_corename(), "Prescott") == 0;
    return !mistaken && openblas_get_parallel() == OPENBLAS_THREAD;
}

int lk_cpu_set_blas_threads(int threads)
{
    int before = openblas_get_num_threads();
    if (threads != before)
        openblas_set_num_threads(threads);
    return before;
}

static void multiply_with_blas(const lk_product *p, lk_dtype dtype, const lk_matrix *a,
                               const lk_matrix *b)
{
    int64_t size = lk_dtypes[dtype].size;
    for (int64_t i = 0; p->bias && i < p->rows; i++)
        memcpy(p->c.data + i * p->c.row_stride * size, p->bias, p->columns * size);
    enum CBLAS_TRANSPOSE a_form = a->by_rows ? CblasNoTrans : CblasTrans;
    enum CBLAS_TRANSPOSE b_form = b->by_rows ? CblasNoTrans : CblasTrans;
    int m = (int)p->rows, n = (int)p->columns, k = (int)p->depth;
    int lda = (int)a->leading, ldb = (int)b->leading, ldc = (int)p->c.row_stride;
    if (dtype == LK_F32)
        cblas_sgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const float *)p->a.data, lda,
                    (const float *)p->b.data, ldb, p->bias ? 1 : 0, (float *)p->c.data, ldc);
    else
        cblas_dgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const double *)p->a.data, lda,
                    (const double *)p->b.data, ldb, p->bias ? 1 : 0, (double *)p->c.data, ldc);
}

static char *element_of(const lk_simd *simd, lk_strided x, int64_t row, int64_t column)
{
    return x.data + (row * x.row_stride + column * x.column_stride) * simd->size;
}

static void list_offsets(int64_t *offsets, int64_t count, int64_t stride)
{
    for (int64_t i = 0; i < count; i++)
        offsets[i] = i * stride;
}

int64_t lk_cpu_panel_bytes(const lk_simd *simd)
{
    return PANEL_DEPTH * (simd->panel_width * simd->size + STRIP_BYTES);
}

/* A part of `x`, which may lie past its end. */
static lk_upcoming part_of(const lk_simd *simd, lk_strided x, int64_t row, int64_t column,
                           int64_t rows, int64_t columns)
{
    bool by_rows = x.column_stride == 1;
    return (lk_upcoming){.start = (uintptr_t)x.data +
                                  (row * x.row_stride + column * x.column_stride) * simd->size,
                         .runs = by_rows ? rows : columns,
                         .bytes = (by_rows ? columns : rows) * simd->size,
                         .stride = (by_rows ? x.row_stride : x.column_stride) * simd->size};
}

/* Columns of A that lie far apart compete for a few sets of the cache, so such an A is copied, a
 * strip of rows at a time. It is a weight's gradient that has one, and a C too large for the cache.
 */
static void multiply_strips(const lk_simd *simd, const lk_product *p, lk_panel_product part,
                            int64_t k, int64_t j)
{
    int64_t a_columns[PANEL_DEPTH], rows = STRIP_BYTES / simd->size;
    char *strip = (char *)part.panel + PANEL_DEPTH * simd->panel_width * simd->size;
    part.a = strip;
    part.a_columns = a_columns;
    for (int64_t i = 0; i < p->rows; i += rows) {
        part.rows = lk_least(rows, p->rows - i);
        part.c = element_of(simd, p->c, i, j);
        part.upcoming = part_of(simd, p->c, i + rows, j, rows, part.columns);
        if (i == 0 || part.rows < rows)
            list_offsets(a_columns, part.depth, lk_round_up(part.rows, simd->width));
        simd->pack(strip, element_of(simd, p->a, i, k), part.depth, part.rows, p->a.column_stride,
                   1);
        simd->multiply(&part);
    }
}

static void multiply_rows(const lk_simd *simd, const lk_product *p, lk_panel_product part,
                          int64_t k, int64_t j)
{
    /* The part of B that this thread packs next, also if that is in its next task. */
    int64_t next = k + PANEL_DEPTH < p->depth ? k + PANEL_DEPTH : 0;
    if (p->b_is_far)
        part.upcoming = part_of(simd, p->b, next, next ? j : j + part.columns,
                                lk_least(PANEL_DEPTH, p->depth - next), part.columns);
    for (int64_t i = 0; i < p->rows; i += MOST_ROWS, part.upcoming.runs = 0) {
        part.rows = lk_least(MOST_ROWS, p->rows - i);
        part.a = element_of(simd, p->a, i, k);
        part.c = element_of(simd, p->c, i, j);
        simd->multiply(&part);
    }
}

void lk_cpu_multiply(const lk_simd *simd, const lk_product *p, void *panel)
{
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS], a_columns[PANEL_DEPTH];
    list_offsets(a_rows, lk_least(p->rows, MOST_ROWS), p->a.row_stride);
    list_offsets(c_rows, lk_least(p->rows, MOST_ROWS), p->c.row_stride);
    list_offsets(a_columns, lk_least(p->depth, PANEL_DEPTH), p->a.column_stride);
    bool in_strips = p->a.row_stride == 1 && p->a.column_stride * simd->size >= FAR_BYTES;
    lk_panel_product part = {
        .a_rows = a_rows, .a_columns = a_columns, .panel = panel, .c_rows = c_rows};
    for (int64_t k = 0; k < p->depth; k += PANEL_DEPTH)
        for (int64_t j = 0; j < p->columns; j += simd->panel_width) {
            part.depth = lk_least(PANEL_DEPTH, p->depth - k);
            part.columns = lk_least(simd->panel_width, p->columns - j);
            part.bias = p->bias ? p->bias + j * simd->size : NULL;
            part.accumulate = p->accumulate || k > 0;
            simd->pack(panel, element_of(simd, p->b, k, j), part.depth, part.columns,
                       p->b.row_stride, p->b.column_stride);
            (in_strips ? multiply_strips : multiply_rows)(simd, p, part, k, j);
        }
}

static lk_strided corner(const lk_tensor *x, int64_t batch, int64_t row, int64_t column)
{
    lk_matrix m = lk_matrix_of(x);
    int64_t offset = batch * m.batch_stride + row * m.row_stride + column * m.column_stride;
    return (lk_strided){lk_element(x, offset), m.row_stride, m.column_stride};
}

static void multiply_block(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const blocking *cut = launch->kernel->state;
    const lk_tensor *x = launch->kernel->operands;
    lk_matrix a = lk_matrix_of(x + 1), b = lk_matrix_of(x + 2);
    int64_t down = lk_ceil_div(a.rows, cut->rows), across = lk_ceil_div(b.columns, cut->columns);
    int64_t batch = task / across / down, row = task / across % down * cut->rows,
            column = task % across * cut->columns;
    lk_product p = {.rows = lk_least(cut->rows, a.rows - row),
                    .columns = lk_least(cut->columns, b.columns - column),
                    .depth = a.columns,
                    .b_is_far = b.rows * b.columns > CACHED_ELEMENTS,
                    .c = corner(x, batch, row, column),
                    .a = corner(x + 1, batch, row, 0),
                    .b = corner(x + 2, batch, 0, column),
                    .bias = launch->kernel->operand_count > 3 ? lk_element(x + 3, column) : NULL};
    if (cut->blas)
        multiply_with_blas(&p, x->dtype, &a, &b);
    else
        lk_cpu_multiply(lk_cpu_simd(launch->cpu, x->dtype), &p,
                        lk_cpu_scratch(launch->cpu, thread));
}

void lk_cpu_run_matmul(const lk_launch *launch)
{
    const blocking *cut = launch->kernel->state;
    lk_matrix c = lk_matrix_of(launch->kernel->operands);
    int64_t blocks =
        c.batches * lk_ceil_div(c.rows, cut->rows) * lk_ceil_div(c.columns, cut->columns);
    lk_team_run(launch->cpu->team, blocks, multiply_block, launch);
}

/* Our kernel reads A where it lies, and OpenBLAS packs it. That pays in a very large product, and
 * under AVX2 for an A in columns. Our portable kernel is tuned for no processor. */
static bool suits_blas(const lk_simd *simd, const lk_matrix *a, const lk_matrix *b)
{
    int64_t m = a->rows, n = b->columns, k = a->columns, least = lk_least(m, lk_least(n, k));
    if (lk_most(n, lk_most(k, lk_most(a->leading, b->leading))) > INT32_MAX)
        return false;
    bool outdone = simd->width * simd->size < (a->by_rows ? 32 : 64);
    bool large = least >= BLAS_BLOCK / 2 && (double)m * (double)n * (double)k >= 0x1p24;
    return least >= 1024 || (outdone && large);
}

lk_status lk_cpu_prepare_matmul(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    const lk_simd *simd = lk_cpu_simd(cpu, kernel->operands[0].dtype);
    lk_matrix a = lk_matrix_of(&kernel->operands[1]), b = lk_matrix_of(&kernel->operands[2]);
    int64_t m = a.rows, n = b.columns, tasks = lk_ceil_div(TASKS, a.batches);
    blocking *cut = lk_region_alloc(region, 1, sizeof *cut);
    if (!cut)
        return LK_NO_MEMORY;
    kernel->state = cut;

    cut->blas = cpu->blas_is_fit && suits_blas(simd, &a, &b);
    if (cut->blas) {
        cut->rows = lk_least(m, 512);
        cut->columns = lk_least(n, 512);
        while (lk_ceil_div(m, cut->rows) * lk_ceil_div(n, cut->columns) < tasks &&
               lk_most(cut->rows, cut->columns) > BLAS_BLOCK) {
            int64_t *longer = cut->rows > cut->columns ? &cut->rows : &cut->columns;
            *longer = lk_round_up(lk_ceil_div(*longer, 2), 16);
        }
        return LK_OK;
    }
    cut->columns = simd->panel_width;
    int64_t across = lk_ceil_div(n, cut->columns); /* each block further down packs B again */
    int64_t down = lk_least(lk_ceil_div(tasks, across), lk_most(2 / across, m / 96));
    cut->rows = lk_round_up(lk_ceil_div(m, lk_most(down, lk_ceil_div(m, MOST_ROWS))), 6);
    return lk_cpu_reserve_scratch(cpu, lk_cpu_panel_bytes(simd));
}

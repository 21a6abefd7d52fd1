/* The matrix product, a block of the result for each task. Large products go to OpenBLAS. Small and
 * thin ones, where its packing of both operands costs as much as the arithmetic, go to our panels.
 */
#include "core/cpu/cpu.h"

#include <cblas.h>

#include <string.h>

enum { TASKS = 8, PANEL_DEPTH = 512, MOST_ROWS = 384, BLAS_BLOCK = 128 };

typedef struct blocking {
    bool blas;
    int64_t rows, columns; /* of a block */
} blocking;

/* One block of C = A x B + bias. */
typedef struct block {
    lk_dtype dtype;
    lk_matrix c, a, b;
    int64_t rows, columns, depth;
    char *c_start;
    const char *a_start, *b_start, *bias;
} block;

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

static void multiply_with_blas(const block *p)
{
    int64_t size = lk_dtypes[p->dtype].size;
    for (int64_t i = 0; p->bias && i < p->rows; i++)
        memcpy(p->c_start + i * p->c.row_stride * size, p->bias, p->columns * size);
    enum CBLAS_TRANSPOSE a_form = p->a.by_rows ? CblasNoTrans : CblasTrans;
    enum CBLAS_TRANSPOSE b_form = p->b.by_rows ? CblasNoTrans : CblasTrans;
    int m = (int)p->rows, n = (int)p->columns, k = (int)p->depth;
    int lda = (int)p->a.leading, ldb = (int)p->b.leading;
    int ldc = (int)p->c.row_stride;
    if (p->dtype == LK_F32)
        cblas_sgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const float *)p->a_start, lda,
                    (const float *)p->b_start, ldb, p->bias ? 1 : 0, (float *)p->c_start, ldc);
    else
        cblas_dgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const double *)p->a_start, lda,
                    (const double *)p->b_start, ldb, p->bias ? 1 : 0, (double *)p->c_start, ldc);
}

static void multiply_with_panels(const block *p, const lk_simd *simd, void *panel)
{
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS], a_columns[PANEL_DEPTH];
    for (int64_t i = 0; i < p->rows; i++) {
        a_rows[i] = i * p->a.row_stride;
        c_rows[i] = i * p->c.row_stride;
    }
    for (int64_t k = 0; k < lk_least(p->depth, PANEL_DEPTH); k++)
        a_columns[k] = k * p->a.column_stride;
    for (int64_t k = 0; k < p->depth; k += PANEL_DEPTH) {
        int64_t depth = lk_least(PANEL_DEPTH, p->depth - k);
        simd->pack(panel, p->b_start + k * p->b.row_stride * simd->size, depth, p->columns,
                   p->b.row_stride, p->b.column_stride);
        simd->multiply(&(lk_panel_product){.rows = p->rows,
                                           .columns = p->columns,
                                           .depth = depth,
                                           .a = p->a_start + k * p->a.column_stride * simd->size,
                                           .a_rows = a_rows,
                                           .a_columns = a_columns,
                                           .panel = panel,
                                           .c = p->c_start,
                                           .c_rows = c_rows,
                                           .bias = p->bias,
                                           .accumulate = k > 0});
    }
}

static void multiply_block(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const blocking *cut = launch->kernel->state;
    const lk_tensor *c = launch->kernel->operands, *a = c + 1, *b = c + 2;
    block p = {.dtype = c->dtype, .c = lk_matrix_of(c), .a = lk_matrix_of(a), .b = lk_matrix_of(b)};
    int64_t down = lk_ceil_div(p.c.rows, cut->rows),
            across = lk_ceil_div(p.c.columns, cut->columns);
    int64_t batch = task / across / down, row = task / across % down * cut->rows,
            column = task % across * cut->columns;
    p.rows = lk_least(cut->rows, p.c.rows - row);
    p.columns = lk_least(cut->columns, p.c.columns - column);
    p.depth = p.a.columns;
    p.c_start = lk_element(c, batch * p.c.batch_stride + row * p.c.row_stride + column);
    p.a_start = lk_element(a, batch * p.a.batch_stride + row * p.a.row_stride);
    p.b_start = lk_element(b, batch * p.b.batch_stride + column * p.b.column_stride);
    p.bias = launch->kernel->operand_count > 3 ? lk_element(c + 3, column) : NULL;
    if (cut->blas)
        multiply_with_blas(&p);
    else
        multiply_with_panels(&p, lk_cpu_simd(launch->cpu, c->dtype),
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

lk_status lk_cpu_prepare_matmul(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    const lk_simd *simd = lk_cpu_simd(cpu, kernel->operands[0].dtype);
    lk_matrix a = lk_matrix_of(&kernel->operands[1]), b = lk_matrix_of(&kernel->operands[2]);
    int64_t m = a.rows, n = b.columns, k = a.columns, tasks = lk_ceil_div(TASKS, a.batches);
    blocking *cut = lk_region_alloc(region, 1, sizeof *cut);
    if (!cut)
        return LK_NO_MEMORY;
    kernel->state = cut;

    bool fits_int = lk_most(n, lk_most(k, lk_most(a.leading, b.leading))) <= INT32_MAX;
    cut->blas = cpu->blas_is_fit && fits_int && lk_least(m, lk_least(n, k)) >= BLAS_BLOCK / 2 &&
                (double)m * (double)n * (double)k >= 0x1p24;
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
    int64_t down = lk_least(lk_ceil_div(tasks, lk_ceil_div(n, cut->columns)), lk_most(2, m / 96));
    cut->rows = lk_round_up(lk_ceil_div(m, lk_most(down, lk_ceil_div(m, MOST_ROWS))), 6);
    return lk_cpu_reserve_scratch(cpu, PANEL_DEPTH * simd->panel_width * simd->size);
}

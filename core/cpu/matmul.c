/* The matmul: a block of the result for each task, by our panels or by OpenBLAS. */
#include "core/cpu/cpu.h"
#include "core/cpu/gemm.h"

#include <cblas.h>

#include <dlfcn.h>
#include <math.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

enum { BLAS_TASKS = 64, BLAS_BLOCK = 256 };
enum { SLICE_DEPTH = 512, MAX_SLICES = 64, PARTIAL_ELEMENTS = 1 << 18 };
enum { BLOCK_COLUMNS = 256, FEWEST_ROWS = 24, DEEP = 512, TASK_OPERATIONS = 1 << 17 };
enum { SHORT_STRIDE = 128 }; /* columns of A that lie so near stay in the cache as they are */
enum { L1_ELEMENTS = 1 << 13, CACHED_ELEMENTS = 1 << 17 };

typedef struct blocking {
    bool blas;
    int64_t rows, columns; /* of a block */
    int64_t down, across, blocks;
    int64_t slices, depth; /* of a split depth, whose products go to the workspace */
    lk_gemm_args whole;    /* one batch, without addresses */
} blocking;

static __typeof__(cblas_sgemm) *sgemm = cblas_sgemm;
static __typeof__(cblas_dgemm) *dgemm = cblas_dgemm;

/* OpenBLAS has two buffers for each thread that it was built for. Each of its own threads and each
 * caller takes one, and more callers than that can crash it. */
static sem_t blas_buffers;

__attribute__((constructor)) static void count_blas_buffers(void)
{
    const char *limit = strstr(openblas_get_config(), "MAX_THREADS=");
    int64_t threads = limit ? strtol(strchr(limit, '=') + 1, NULL, 10) : 0;
    sem_init(&blas_buffers, false, (unsigned)lk_imax(2 * threads - openblas_get_num_threads(), 1));
}

/* A BLAS that was loaded earlier, such as PyTorch's MKL, takes these two names. Its sums would
 * depend on its own threads, so we ask for those beside a function that only OpenBLAS has. */
__attribute__((constructor)) static void bind_to_openblas(void)
{
    Dl_info found;
    void *openblas = dladdr((void *)openblas_get_corename, &found)
                         ? dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD)
                         : NULL;
    if (openblas && dlsym(openblas, "cblas_sgemm")) { /* unless it is linked statically */
        sgemm = dlsym(openblas, "cblas_sgemm");
        dgemm = dlsym(openblas, "cblas_dgemm");
    }
}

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

static void multiply_with_blas(const lk_gemm_args *p, lk_dtype dtype, const lk_matrix *a,
                               const lk_matrix *b)
{
    int64_t size = lk_dtypes[dtype].size;
    for (int64_t i = 0; p->bias && i < p->rows; i++)
        memcpy(p->c.data + i * p->c.row_stride * size, p->bias, p->columns * size);
    enum CBLAS_TRANSPOSE a_form = a->by_rows ? CblasNoTrans : CblasTrans;
    enum CBLAS_TRANSPOSE b_form = b->by_rows ? CblasNoTrans : CblasTrans;
    int m = (int)p->rows, n = (int)p->columns, k = (int)p->depth;
    int lda = (int)a->leading, ldb = (int)b->leading, ldc = (int)p->c.row_stride;
    while (sem_wait(&blas_buffers) != 0) /* a signal interrupted it */
        continue;
    if (dtype == LK_F32)
        sgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const float *)p->a.data, lda,
              (const float *)p->b.data, ldb, p->bias ? 1 : 0, (float *)p->c.data, ldc);
    else
        dgemm(CblasRowMajor, a_form, b_form, m, n, k, 1, (const double *)p->a.data, lda,
              (const double *)p->b.data, ldb, p->bias ? 1 : 0, (double *)p->c.data, ldc);
    sem_post(&blas_buffers);
}

static char *corner(const lk_tensor *x, int64_t batch, int64_t row, int64_t column)
{
    const int64_t *strides = x->strides + x->shape.rank - 2;
    return lk_element_at(x, batch * x->strides[0] + row * strides[0] + column * strides[1]);
}

/* With the sizes of the whole. */
static lk_gemm_args product_at(const lk_kernel *kernel, int64_t batch, int64_t row, int64_t column,
                               int64_t term)
{
    const lk_tensor *x = kernel->operands;
    lk_gemm_args p = ((const blocking *)kernel->state)->whole;
    p.c.data = corner(x, batch, row, column);
    p.a.data = corner(x + 1, batch, row, term);
    p.b.data = corner(x + 2, batch, term, column);
    p.bias = kernel->operand_count > 3 && term == 0 ? lk_element_at(x + 3, column) : NULL;
    if (kernel->keeps_workspace) {
        p.panels = (char *)kernel->workspace + column * p.depth * lk_dtypes[x->dtype].size;
        p.b_is_packed = kernel->iteration > 0;
    }
    return p;
}

static lk_gemm_args block_at(const lk_kernel *kernel, int64_t index)
{
    const blocking *cut = kernel->state;
    const lk_tensor *x = kernel->operands;
    int64_t layer = index / cut->across / cut->down,
            row = index / cut->across % cut->down * cut->rows,
            column = index % cut->across * cut->columns;
    int64_t batch = cut->slices > 1 ? 0 : layer, term = (layer - batch) * cut->depth;
    const lk_gemm_args *whole = &cut->whole;
    lk_gemm_args p = product_at(kernel, batch, row, column, term);
    p.rows = lk_imin(cut->rows, whole->rows - row);
    p.columns = lk_imin(cut->columns, whole->columns - column);
    p.depth = lk_imin(cut->depth, whole->depth - term);
    p.a_is_far &= column == 0 || cut->depth * cut->rows > CACHED_ELEMENTS;
    if (cut->slices > 1)
        p.c.data =
            (char *)kernel->workspace +
            ((layer * whole->rows + row) * whole->columns + column) * lk_dtypes[x->dtype].size;
    return p;
}

static void multiply_block(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const blocking *cut = launch->kernel->state;
    const lk_tensor *x = launch->kernel->operands;
    lk_gemm_args p = block_at(launch->kernel, task), next;
    if (cut->blas) {
        lk_matrix a = lk_matrix_of(x + 1), b = lk_matrix_of(x + 2);
        multiply_with_blas(&p, x->dtype, &a, &b);
        return;
    }
    if (task + 1 < cut->blocks) {
        next = block_at(launch->kernel, task + 1);
        p.next = &next;
    }
    lk_gemm(lk_cpu_simd(launch->cpu, x->dtype), &p, lk_cpu_scratch(launch->cpu, thread));
}

void lk_cpu_run_matmul(const lk_launch *launch)
{
    const blocking *cut = launch->kernel->state;
    lk_thread_pool_run(launch->cpu->pool, cut->blocks, multiply_block, launch);
    if (cut->slices > 1)
        lk_cpu_fold(launch->cpu, LK_ADD, launch->kernel->operands, launch->kernel->workspace,
                    cut->slices);
}

bool lk_cpu_takes_epilogue(const lk_kernel *matmul)
{
    const lk_tensor *x = matmul->operands;
    lk_matrix c = lk_matrix_of(x);
    return !lk_cpu_must_widen(matmul) && (lk_matrix_of(x + 1).by_rows || c.batches > 1) &&
           (c.columns <= BLOCK_COLUMNS || matmul->b_is_steady);
}

int64_t lk_cpu_matmul_row_blocks(const lk_cpu *cpu, const lk_kernel *kernel)
{
    const blocking *cut = kernel->state;
    int64_t rows = lk_shape_size(&kernel->operands->shape) / cut->whole.columns;
    if (kernel->keeps_workspace) /* B is packed once, but each thread would read all of it */
        return !cut->whole.b_is_far && rows >= FEWEST_ROWS * (int64_t)cpu->threads ? cpu->threads
                                                                                   : 0;
    if (cut->blas || cut->across > 1 || (cut->whole.transposes_a && cut->down > 1))
        return 0;
    return cut->down > 1
               ? cut->blocks
               : lk_imin(cut->blocks, lk_round_up(lk_ceil_div(rows, LK_BLOCK_ROWS), cpu->threads));
}

static lk_gemm_args rows_from(const lk_kernel *kernel, int64_t first, int64_t count)
{
    const lk_gemm_args *whole = &((const blocking *)kernel->state)->whole;
    lk_gemm_args p = product_at(kernel, first / whole->rows, first % whole->rows, 0, 0);
    p.rows = lk_imin(count, whole->rows - first % whole->rows);
    return p;
}

void lk_cpu_multiply_rows(const lk_launch *launch, int64_t first, int64_t end, lk_upcoming *also,
                          int thread)
{
    const lk_tensor *c = launch->kernel->operands;
    int64_t count = end - first, all = lk_shape_size(&c->shape) / c->shape.dims[c->shape.rank - 1];
    for (lk_gemm_args next = rows_from(launch->kernel, first, count); first < end;) {
        lk_gemm_args p = next;
        if ((first += p.rows) < all && !p.panels) {
            next = rows_from(launch->kernel, first, first < end ? end - first : count);
            p.next = &next;
        }
        p.also = also;
        lk_gemm(lk_cpu_simd(launch->cpu, c->dtype), &p, lk_cpu_scratch(launch->cpu, thread));
    }
}

/* OpenBLAS draws level with our kernel in very large matmuls under AVX2, where it may know the
 * processor better, and never under AVX-512. Our portable kernel is tuned for no processor. */
static bool suits_blas(const lk_simd *simd, const lk_matrix *a, const lk_matrix *b)
{
    int64_t m = a->rows, n = b->columns, k = a->columns, least = lk_imin(m, lk_imin(n, k));
    if (lk_imax(n, lk_imax(k, lk_imax(a->leading, b->leading))) > INT32_MAX)
        return false;
    int64_t vector_bytes = simd->width * simd->size;
    bool large = least >= 64 && (double)m * (double)n * (double)k >= 0x1p24;
    return vector_bytes < 32 ? large : vector_bytes < 64 && least >= 1024;
}

static void count_blocks(const lk_matrix *c, blocking *cut)
{
    cut->down = lk_ceil_div(c->rows, cut->rows);
    cut->across = lk_ceil_div(c->columns, cut->columns);
    cut->blocks = c->batches * cut->down * cut->across;
}

/* OpenBLAS's sums depend on the blocks, so these must not depend on the threads. */
static void cut_for_blas(const lk_matrix *c, blocking *cut)
{
    cut->rows = lk_imin(c->rows, 512);
    cut->columns = lk_imin(c->columns, 512);
    for (count_blocks(c, cut);
         cut->blocks < BLAS_TASKS && lk_imax(cut->rows, cut->columns) > BLAS_BLOCK;
         count_blocks(c, cut)) {
        int64_t *longer = cut->rows > cut->columns ? &cut->rows : &cut->columns;
        *longer = lk_round_up(lk_ceil_div(*longer, 2), 16);
    }
}

/* In cycles for each term, roughly: the products, packing B, and reading or transposing A. */
static double time_of(const lk_simd *simd, const lk_matrix *a, bool is_steady, const blocking *cut,
                      int64_t threads)
{
    double rows = (double)cut->rows, vectors = (double)cut->columns / (double)simd->width;
    double packing = is_steady && cut->down == 1 ? 0 : 4 * vectors;
    double block = fmax(rows, 4) * vectors / 2 + packing + rows * (a->by_rows ? 0.25 : 0.5);
    return block * (double)lk_ceil_div(cut->blocks, threads);
}

static void cut_into(const lk_simd *simd, const lk_matrix *a, const lk_matrix *c, int64_t down,
                     int64_t across, blocking *cut)
{
    int64_t panels = lk_ceil_div(c->columns, simd->panel_width), rows = lk_ceil_div(c->rows, down);
    cut->rows = lk_round_up(rows, !a->by_rows && rows > 32 ? simd->width : 2);
    cut->columns = lk_ceil_div(panels, across) * simd->panel_width;
    count_blocks(c, cut);
}

/* Ours do not. Blocks are as large as the cache allows, unless smaller ones finish sooner. */
static void cut_for_threads(const lk_simd *simd, const lk_matrix *a, const lk_matrix *c,
                            bool is_steady, int64_t threads, blocking *cut)
{
    /* Under AVX2 a deep block outgrows L2 anyway, and a larger one packs its operands less often.
     */
    bool is_deep = simd->width * simd->size == 32 && a->columns >= DEEP;
    int64_t down = lk_ceil_div(c->rows, LK_BLOCK_ROWS << (is_deep && a->by_rows));
    int64_t across = lk_ceil_div(c->columns, BLOCK_COLUMNS << (is_deep && !a->by_rows));
    int64_t panels = lk_ceil_div(c->columns, simd->panel_width);
    cut_into(simd, a, c, down, across, cut);
    blocking other = *cut;
    for (int64_t i = down; i < down + threads && i <= c->rows; i++)
        for (int64_t j = across; j <= panels && c->batches * i * j <= 8 * threads; j++) {
            cut_into(simd, a, c, i, j, &other);
            if (threads > 1 && time_of(simd, a, is_steady, &other, threads) <
                                   time_of(simd, a, is_steady, cut, threads))
                *cut = other;
        }
}

/* A weight's gradient sums over examples, and may be too small to divide among threads. Slices of
 * the depth also leave each thread the rows that it has in its cache. They change the order of the
 * sums, so they follow from the shapes alone. */
static int64_t count_slices(const lk_matrix *a, const lk_matrix *c)
{
    int64_t most = lk_imin(MAX_SLICES, PARTIAL_ELEMENTS / (c->rows * c->columns));
    if (a->by_rows || c->batches > 1 || a->columns < SLICE_DEPTH / 2 || most < 2)
        return 1;
    return lk_imin(most, lk_ceil_div(a->columns, SLICE_DEPTH) + 1) / 2 * 2;
}

static bool is_far(const lk_matrix *x)
{
    return (x->batch_stride ? x->batches : 1) * x->rows * x->columns > CACHED_ELEMENTS;
}

static lk_gemm_args whole_product(const lk_matrix *c, const lk_matrix *a, const lk_matrix *b)
{
    return (lk_gemm_args){.rows = c->rows,
                          .columns = c->columns,
                          .depth = a->columns,
                          .c = {NULL, c->row_stride, c->column_stride},
                          .a = {NULL, a->row_stride, a->column_stride},
                          .b = {NULL, b->row_stride, b->column_stride},
                          .transposes_a = !a->by_rows && a->rows * a->columns > L1_ELEMENTS &&
                                          a->leading > SHORT_STRIDE,
                          .a_is_far = is_far(a),
                          .b_is_far = is_far(b),
                          .c_is_far = is_far(c)};
}

lk_status lk_cpu_prepare_matmul(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    const lk_tensor *x = kernel->operands;
    const lk_simd *simd = lk_cpu_simd(cpu, x->dtype);
    lk_matrix c = lk_matrix_of(x), a = lk_matrix_of(x + 1), b = lk_matrix_of(x + 2);
    blocking *cut = lk_region_alloc(region, 1, sizeof *cut);
    if (!cut)
        return LK_NO_MEMORY;
    kernel->state = cut;

    cut->blas = cpu->blas_is_fit && suits_blas(simd, &a, &b);
    cpu->uses_blas |= cut->blas;
    cut->whole = whole_product(&c, &a, &b);
    cut->depth = lk_ceil_div(a.columns, cut->blas ? 1 : count_slices(&a, &c));
    cut->slices = lk_ceil_div(a.columns, cut->depth);
    if (cut->slices > 1) {
        kernel->workspace_bytes = cut->slices * c.rows * c.columns * simd->size;
        cut->whole.c.row_stride = c.columns;
        c.batches = cut->slices;
    }
    int64_t worthwhile = 1 + lk_shape_size(&x->shape) / lk_ceil_div(TASK_OPERATIONS, a.columns);
    if (cut->blas)
        cut_for_blas(&c, cut);
    else
        cut_for_threads(simd, &a, &c, kernel->b_is_steady, lk_imin(cpu->threads, worthwhile), cut);

    /* A recurrent weight is packed in the first iteration, if no two blocks share a panel. */
    kernel->keeps_workspace = !cut->blas && kernel->b_is_steady && cut->blocks == cut->across;
    if (kernel->keeps_workspace)
        kernel->workspace_bytes = b.rows * lk_round_up(b.columns, simd->width) * simd->size;
    return lk_cpu_reserve_scratch(cpu, lk_gemm_scratch_bytes(simd));
}

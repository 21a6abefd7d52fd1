/* The matmul with bf16 instructions: a block of the result for each task. An operand that several
 * blocks or iterations use is first packed into the workspace. */
#include "core/cpu/cpu.h"

enum { TASK_OPERATIONS = 1 << 19, PACKED_TERMS = 1024 };

typedef struct bf16_blocking {
    int64_t sizes[2], blocks[2]; /* for each side, the lines of a block and the number of blocks */
    int64_t strips[2];           /* in the workspace, for each matrix of the batch */
    int64_t batches, depth;
} blocking;

static lk_bf16_operand operand_of(const lk_kernel *kernel, lk_side side, int64_t batch,
                                  int64_t line)
{
    const lk_tensor *x = &kernel->operands[1 + side];
    lk_matrix m = lk_matrix_of(x);
    int64_t lines = side == LK_SIDE_A ? m.row_stride : m.column_stride;
    int64_t terms = side == LK_SIDE_A ? m.column_stride : m.row_stride;
    return (lk_bf16_operand){(uint16_t *)x->data + batch * m.batch_stride + line * lines,
                             .lines.stride = lines, .terms.stride = terms,
                             .along_terms = terms == 1};
}

static int64_t lines_of(const lk_kernel *kernel, lk_side side)
{
    lk_matrix c = lk_matrix_of(kernel->operands);
    return side == LK_SIDE_A ? c.rows : c.columns;
}

/* The strips of all of B's matrices come first, and then A's. */
static lk_bf16_square *strip_at(const lk_kernel *kernel, lk_side side, int64_t batch, int64_t line)
{
    const blocking *cut = kernel->state;
    int64_t before = side == LK_SIDE_A ? cut->batches * cut->strips[LK_SIDE_B] : 0;
    return (lk_bf16_square *)kernel->workspace +
           (before + batch * cut->strips[side] + line / LK_SQUARE) * lk_squares_for(cut->depth);
}

/* A piece of one strip. They count from A's, since a steady B is left out after one iteration. */
static void pack_piece(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const blocking *cut = launch->kernel->state;
    int64_t pieces = lk_ceil_div(cut->depth, PACKED_TERMS), strip = task / pieces;
    int64_t of_a = cut->batches * cut->strips[LK_SIDE_A];
    lk_side side = strip < of_a ? LK_SIDE_A : LK_SIDE_B;
    strip -= side == LK_SIDE_A ? 0 : of_a;
    int64_t batch = strip / cut->strips[side], line = strip % cut->strips[side] * LK_SQUARE;
    lk_range terms = lk_range_from(task % pieces * PACKED_TERMS, PACKED_TERMS, cut->depth);
    lk_bf16_operand x = operand_of(launch->kernel, side, batch, 0);
    (void)thread;
    launch->cpu->bf16->pack(strip_at(launch->kernel, side, batch, line) + terms.first / LK_SQUARE,
                            side, &x,
                            lk_range_from(line, LK_SQUARE, lines_of(launch->kernel, side)), terms);
}

static void multiply_block(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const lk_kernel *kernel = launch->kernel;
    const blocking *cut = kernel->state;
    int64_t across = cut->blocks[LK_SIDE_B], batch = task / across / cut->blocks[LK_SIDE_A];
    int64_t row = task / across % cut->blocks[LK_SIDE_A] * cut->sizes[LK_SIDE_A];
    int64_t column = task % across * cut->sizes[LK_SIDE_B];
    lk_bf16_operand operands[2];
    for (lk_side side = LK_SIDE_A; side <= LK_SIDE_B; side++) {
        int64_t line = side == LK_SIDE_A ? row : column;
        operands[side] = operand_of(kernel, side, batch, line);
        operands[side].packed = cut->strips[side] ? strip_at(kernel, side, batch, line) : NULL;
        operands[side].strip_length = lk_squares_for(cut->depth);
    }

    lk_matrix c = lk_matrix_of(kernel->operands);
    lk_bf16_gemm_args p = {
        .rows = lk_imin(cut->sizes[LK_SIDE_A], c.rows - row),
        .columns = lk_imin(cut->sizes[LK_SIDE_B], c.columns - column),
        .depth = cut->depth,
        .a = operands[LK_SIDE_A],
        .b = operands[LK_SIDE_B],
        .c = lk_element_at(kernel->operands, batch * c.batch_stride + row * c.row_stride + column),
        .c_rows.stride = c.row_stride,
        .c_dtype = kernel->operands->dtype};
    float bias[LK_BF16_BLOCK];
    if (kernel->operand_count > 3) {
        const lk_tensor *given = &kernel->operands[3];
        lk_cpu_simd(launch->cpu, LK_F32)
            ->load(bias, lk_element_at(given, column), given->dtype, 1, p.columns);
        p.bias = bias;
    }
    lk_bf16_gemm(launch->cpu->bf16, &p, lk_cpu_scratch(launch->cpu, thread));
}

static void run(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const blocking *cut = kernel->state;
    bool b_is_packed = kernel->keeps_workspace && kernel->iteration > 0;
    int64_t strips = cut->strips[LK_SIDE_A] + (b_is_packed ? 0 : cut->strips[LK_SIDE_B]);
    lk_thread_pool_run(launch->cpu->pool,
                       cut->batches * strips * lk_ceil_div(cut->depth, PACKED_TERMS), pack_piece,
                       launch);
    lk_thread_pool_run(launch->cpu->pool, cut->batches * cut->blocks[0] * cut->blocks[1],
                       multiply_block, launch);
}

/* Blocks are as large as the cache allows, unless that leaves some thread idle. */
static void cut_for_threads(const lk_kernel *kernel, int64_t threads, blocking *cut)
{
    cut->sizes[LK_SIDE_A] = cut->sizes[LK_SIDE_B] = LK_BF16_BLOCK;
    for (;;) {
        for (lk_side side = LK_SIDE_A; side <= LK_SIDE_B; side++) {
            int64_t lines = lines_of(kernel, side);
            cut->blocks[side] = lk_ceil_div(lines, cut->sizes[side]);
            cut->sizes[side] = lk_round_up(lk_ceil_div(lines, cut->blocks[side]), LK_SQUARE);
        }
        int64_t blocks = cut->batches * cut->blocks[0] * cut->blocks[1];
        int64_t *larger = &cut->sizes[cut->sizes[1] >= cut->sizes[0]];
        if (blocks % threads == 0 || blocks >= 8 * threads || *larger == LK_SQUARE)
            return;
        *larger -= LK_SQUARE;
    }
}

static lk_status prepare(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    blocking *cut = kernel->state = lk_region_alloc(region, 1, sizeof *cut);
    if (!cut)
        return LK_NO_MEMORY;
    cut->batches = lk_matrix_of(kernel->operands).batches;
    cut->depth = lk_matrix_of(kernel->operands + 1).columns;
    int64_t worthwhile =
        1 + lk_shape_size(&kernel->operands->shape) / lk_ceil_div(TASK_OPERATIONS, cut->depth);
    cut_for_threads(kernel, lk_imin(cpu->threads, worthwhile), cut);

    kernel->keeps_workspace = kernel->b_is_steady;
    for (lk_side side = LK_SIDE_A; side <= LK_SIDE_B; side++)
        if (cut->blocks[1 - side] > 1 || (side == LK_SIDE_B && kernel->b_is_steady))
            cut->strips[side] = lk_squares_for(lines_of(kernel, side));
    kernel->workspace_bytes = cut->batches * (cut->strips[0] + cut->strips[1]) *
                              lk_squares_for(cut->depth) * (int64_t)sizeof(lk_bf16_square);
    return lk_cpu_reserve_scratch(cpu, lk_bf16_gemm_scratch_bytes());
}

/* The rows have no say, so that an example's result does not depend on the size of its batch. */
static bool takes(const lk_bf16_kernels *bf16, const lk_kernel *kernel)
{
    lk_matrix b = lk_matrix_of(kernel->operands + 2);
    return lk_imin(b.rows, b.columns) >= bf16->fewest;
}

const lk_bf16_driver lk_bf16_matmul = {takes, prepare, run};

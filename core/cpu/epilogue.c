/* A matmul and its epilogue. A task multiplies a block of rows, fetching what else the program will
 * need, and then runs the program's jobs for those rows. Neither cut changes a bit. */
#include "core/cpu/tiling.h"

typedef struct lk_epilogue {
    lk_kernel matmul;
    int64_t matmul_workspace; /* where it starts, after the program's */
    int64_t row_elements;     /* of the program, for each row of the product */
    int64_t jobs;             /* in a block; 0 if the two run one after the other */
} lk_epilogue;

static int64_t element_at(const lk_program_tiling *t, int64_t job)
{
    int64_t at[3];
    return job < t->jobs ? lk_job_start(t, job, at)
                         : t->extents[OUTER] * t->extents[REDUCED] * t->extents[INNER];
}

static void run_block(const void *context, int64_t block, int thread)
{
    const lk_launch *launch = context;
    const lk_program_tiling *t = launch->kernel->state;
    const lk_epilogue *e = t->epilogue;
    int64_t job = block * e->jobs, first = element_at(t, job), end = element_at(t, job + e->jobs);
    lk_upcoming also[LK_MAX_STREAMS + 1], *next = also;
    LK_EACH (stream, t->streams, t->stream_count) {
        const lk_tensor *x = &launch->kernel->operands[*stream];
        if (x->data != e->matmul.operands->data && lk_strides_are_contiguous(&x->shape, x->strides))
            *next++ =
                lk_upcoming_run(lk_element_at(x, first), (end - first) * lk_dtypes[x->dtype].size);
    }
    *next = (lk_upcoming){0};
    lk_cpu_multiply_rows(&(lk_launch){launch->cpu, &e->matmul}, first / e->row_elements,
                         end / e->row_elements, also, thread);
    lk_cpu_run_jobs(launch, job, lk_imin(job + e->jobs, t->jobs), thread);
}

void lk_cpu_run_epilogue(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const lk_program_tiling *t = kernel->state;
    lk_epilogue *e = t->epilogue;
    e->matmul.workspace = (char *)kernel->workspace + e->matmul_workspace;
    e->matmul.iteration = kernel->iteration;
    bool packs_for_all = kernel->keeps_workspace && kernel->iteration == 0;
    if (e->jobs == 0 || packs_for_all) {
        lk_cpu_run_matmul(&(lk_launch){launch->cpu, &e->matmul});
        lk_cpu_run_program(launch);
    } else {
        lk_thread_pool_run(launch->cpu->pool, lk_ceil_div(t->jobs, e->jobs), run_block, launch);
        lk_cpu_fold_sums(launch);
    }
}

static bool cuts_between_rows(const lk_program_tiling *t, int64_t jobs)
{
    for (int64_t job = jobs; job < t->jobs; job += jobs)
        if (element_at(t, job) % t->epilogue->row_elements != 0)
            return false;
    return true;
}

/* As near to the matmul's own blocks as whole jobs allow, unless the busiest thread would have an
 * eighth more to do, or the program alone would occupy more threads. */
static int64_t count_jobs(const lk_program_tiling *t, int64_t blocks, int64_t threads)
{
    bool jobs_are_runs = t->tiles[INNER] == 1 || t->extents[REDUCED] == 1;
    if (blocks < lk_imin(t->tasks, threads) || !jobs_are_runs)
        return 0;
    int64_t fewest = lk_ceil_div(t->jobs, blocks);
    for (int64_t jobs = fewest; jobs <= 2 * fewest; jobs++) {
        int64_t longest = lk_ceil_div(lk_ceil_div(t->jobs, jobs), threads) * jobs;
        bool is_even = longest * blocks * 8 <= lk_ceil_div(blocks, threads) * t->jobs * 9;
        if (is_even && cuts_between_rows(t, jobs))
            return jobs;
    }
    return 0;
}

lk_status lk_cpu_prepare_epilogue(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    lk_kernel program = *kernel;
    program.operand_count -= kernel->matmul_operands;
    lk_epilogue *e = lk_region_alloc(region, 1, sizeof *e);
    if (!e)
        return LK_NO_MEMORY;
    e->matmul = lk_matmul_of(kernel);
    LK_TRY(lk_cpu_prepare_program(cpu, &program, region));
    LK_TRY(lk_cpu_prepare_matmul(cpu, &e->matmul, region));
    lk_program_tiling *t = kernel->state = program.state;
    t->epilogue = e;
    e->matmul_workspace = program.workspace_bytes;
    kernel->workspace_bytes = program.workspace_bytes + e->matmul.workspace_bytes;
    kernel->keeps_workspace = e->matmul.keeps_workspace;

    lk_matrix c = lk_matrix_of(e->matmul.operands);
    e->row_elements = lk_shape_size(&kernel->program.shape) / (c.batches * c.rows);
    e->jobs = count_jobs(t, lk_cpu_matmul_row_blocks(cpu, &e->matmul), cpu->threads);
    return LK_OK;
}

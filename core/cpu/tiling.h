/* How an element-wise program is cut up and carried out. tiling.c decides, and program.c does it.
 *
 * A tile is a run of consecutive elements of [outer, reduced, inner]. A job is the tiles that add
 * into one accumulator, and a task is enough jobs to be worth handing to a thread. A program by
 * rows has whole rows in each tile. */
#ifndef LK_CORE_CPU_TILING_H
#define LK_CORE_CPU_TILING_H

#include "core/cpu/chain.h"
#include "core/cpu/cpu.h"

enum { LK_TILE = 1024, LK_MAX_STREAMS = 24 };
enum { LK_SHORTEST_ROW = 16, LK_TILE_ROWS = LK_TILE / LK_SHORTEST_ROW }; /* of a program by rows */
enum { OUTER, REDUCED, INNER };

/* How one instruction is carried out. */
typedef struct lk_slot {
    int64_t buffer;   /* for its result, in a thread's scratch; for a job's sums, too */
    int64_t partials; /* of an accumulation, in the workspace */
    int last_use;
    int target;      /* an operand that it may compute straight into, or -1 */
    bool contiguous; /* its operand is */
    bool in_place;   /* a load whose operand may be read where it lies */
    bool repeats;    /* a load that varies along the last axis at most */

    /* Whether a tile needs it once for each row, and once for each element. */
    bool for_rows, for_elements;
} lk_slot;

typedef struct lk_program_tiling {
    int64_t extents[3], tile[3], tiles[3];
    int64_t tiles_in_job, chunks; /* the second are the jobs that share one result */
    int64_t jobs, tasks;
    int streams[LK_MAX_STREAMS], stream_count; /* operands that are prefetched */
    int64_t ahead;                             /* by so many elements */
    bool chains_prefetch;                      /* or else the matmul before them does */
    lk_shape rows;                             /* of a program by rows: its leading axes */
    int64_t row_buffers; /* where LK_TILE_ROWS numbers for each instruction lie in the scratch */
    lk_chaining *chains;
    int *steps, step_count; /* the instructions that leave something to do for each tile */
    struct lk_epilogue *epilogue;
    lk_slot slots[];
} lk_program_tiling;

/* Sets where a job starts in [outer, reduced, inner], and returns that element's index. */
static inline int64_t lk_job_start(const lk_program_tiling *t, int64_t job, int64_t *at)
{
    at[OUTER] = job / t->tiles[INNER] / t->chunks * t->tile[OUTER];
    at[REDUCED] = job / t->tiles[INNER] % t->chunks * t->tiles_in_job * t->tile[REDUCED];
    at[INNER] = job % t->tiles[INNER] * t->tile[INNER];
    return (at[OUTER] * t->extents[REDUCED] + at[REDUCED]) * t->extents[INNER] + at[INNER];
}

/* A program's run is all its jobs, in any order, and then the folding of their sums. */
void lk_cpu_run_jobs(const lk_launch *launch, int64_t first, int64_t end, int thread);
void lk_cpu_fold_sums(const lk_launch *launch);

#endif

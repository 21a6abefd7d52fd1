/* Runs an element-wise program: each chain or instruction in turn over a tile that stays in L1.
 *
 * A tile is a run of consecutive elements of [outer, reduced, inner]. A job is the tiles that add
 * into one accumulator, and a task is enough jobs to be worth handing to a thread. */
#include "core/cpu/chain.h"
#include "core/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum {
    TILE = 1024,
    TILES_IN_JOB = 32, /* also bounds the rounding error, since the rest of a sum is pairwise */
    TILES_IN_TASK = 8,
    MAX_STREAMS = 24,
    FEW_ELEMENTS = 1 << 13, /* too few to be worth prefetching */
    LONG_ROW = 128,
    STAGGER = 9 * LK_CACHE_LINE, /* so that loads and stores are not a multiple of 4 KiB apart */
};
enum { OUTER, REDUCED, INNER };

/* How one instruction is carried out. */
typedef struct slot {
    int64_t buffer;   /* for its result, in a thread's scratch; for a job's sums, too */
    int64_t partials; /* of an accumulation, in the workspace */
    int last_use;
    int target;      /* an operand that it may compute straight into, or -1 */
    bool contiguous; /* its operand is */
    bool in_place;   /* a load whose operand may be read where it lies */
    bool repeats;    /* a load that varies along the last axis at most */
} slot;

typedef struct tiling {
    int64_t extents[3], tile[3], tiles[3];
    int64_t chunks; /* the jobs that share one result */
    int64_t jobs, jobs_in_task;
    int streams[MAX_STREAMS], stream_count; /* operands that are prefetched */
    int64_t tile_step;
    lk_chaining *chains;
    int *steps, step_count; /* the instructions that leave something to do for each tile */
    slot slots[];
} tiling;

/* An element of the program's shape. */
typedef struct tile_position {
    int64_t flat, index[LK_MAX_RANK];
} tile_position;

typedef struct machine {
    const lk_cpu *cpu;
    const lk_kernel *kernel;
    const tiling *tiling;
    char *scratch;
    tile_position start;
    int64_t count;  /* of the tile */
    int64_t column; /* that it starts in */
    bool in_one_row;
    const void *values[LK_MAX_INSTRUCTIONS + MAX_STREAMS];
    int64_t held[LK_MAX_INSTRUCTIONS]; /* elements in the buffer that the next tile can use again */
} machine;

static inline void locate(const lk_shape *shape, int64_t element, tile_position *at)
{
    *at = (tile_position){.flat = element};
    for (int axis = shape->rank - 1; axis > 0; element /= shape->dims[axis--])
        at->index[axis] = element % shape->dims[axis];
    at->index[0] = element;
}

static int64_t offset_of(const lk_tensor *x, const tile_position *at)
{
    int64_t offset = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        offset += at->index[axis] * x->strides[axis];
    return offset;
}

/* The tile's elements of an operand, if they are consecutive in memory. */
static char *consecutive(const machine *m, const lk_tensor *x, bool contiguous)
{
    if (contiguous)
        return lk_element_at(x, m->start.flat);
    return m->in_one_row && x->strides[x->shape.rank - 1] == 1
               ? lk_element_at(x, offset_of(x, &m->start))
               : NULL;
}

/* Carries out a load or store between contiguous `lanes` and the tile's rows of a strided operand.
 */
static void transfer(const machine *m, const lk_instruction *in, char *lanes)
{
    const lk_tensor *x = &m->kernel->operands[in->operand];
    const lk_simd *simd = lk_cpu_simd(m->cpu, in->dtype);
    int last = x->shape.rank - 1;
    int64_t row = x->shape.dims[last], stride = x->strides[last];
    int64_t column = m->column, offset = offset_of(x, &m->start);
    int64_t rows = last ? x->shape.dims[last - 1] : 1,
            rows_left = last ? rows - m->start.index[last - 1] : 1;
    int64_t row_stride = last ? x->strides[last - 1] : 0;
    bool converts = in->action == LK_LOAD_INDEX || x->dtype != lk_dtypes[in->dtype].compute_type;
    for (int64_t done = 0; done < m->count; column = 0) {
        int64_t run = lk_imin(row - column, m->count - done), taken = 1;
        char *part = lanes + done * simd->size;
        if (!converts && run == row && (in->action == LK_LOAD || stride == 1)) {
            taken = lk_imin(rows_left, (m->count - done) / row);
            if (in->action == LK_LOAD)
                simd->copy_rows(part, row, lk_element_at(x, offset), row_stride, stride, taken,
                                row);
            else
                simd->copy_rows(lk_element_at(x, offset), row_stride, part, row, 1, taken, row);
        } else if (in->action == LK_LOAD) {
            simd->load(part, lk_element_at(x, offset), x->dtype, stride, run);
        } else if (in->action == LK_STORE) {
            simd->store(part, lk_element_at(x, offset), x->dtype, stride, run);
        } else {
            for (int64_t i = 0; i < run; i++)
                ((int64_t *)part)[i] = in->number.integer + offset + i * stride;
        }
        done += taken * run;
        if ((rows_left -= taken) > 0) {
            offset += taken * row_stride - column * stride;
        } else if (done < m->count) {
            tile_position next;
            locate(&x->shape, m->start.flat + done, &next);
            offset = offset_of(x, &next);
            rows_left = rows;
        }
    }
}

static void load_uniform(const machine *m, int i, int64_t count)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    lk_tensor number = {.data = (void *)&in->number,
                        .dtype = lk_is_real(in->dtype) ? LK_F64 : LK_I64};
    const lk_tensor *x = in->action == LK_LOAD ? &m->kernel->operands[in->operand] : &number;
    lk_cpu_simd(m->cpu, in->dtype)
        ->load(m->scratch + m->tiling->slots[i].buffer, x->data, x->dtype, 0, count);
}

static const void *fetch(machine *m, int i, char *buffer)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    const slot *s = &m->tiling->slots[i];
    const lk_simd *simd = lk_cpu_simd(m->cpu, in->dtype);
    if (in->action == LK_LOAD_NUMBER) {
        if (m->held[i] < m->count)
            load_uniform(m, i, m->count);
        m->held[i] = lk_imax(m->held[i], m->count);
        return buffer;
    }
    const lk_tensor *x = &m->kernel->operands[in->operand];
    int last = x->shape.rank - 1;
    bool same = s->repeats && (x->strides[last] == 0 || m->column == 0);
    if (same && m->held[i] >= m->count)
        return buffer;
    const char *run = in->action == LK_LOAD ? consecutive(m, x, s->contiguous) : NULL;
    if (run && s->in_place)
        return run;
    if (run)
        simd->load(buffer, run, x->dtype, 1, m->count);
    else
        transfer(m, in, buffer);
    m->held[i] = same ? m->count : 0;
    return buffer;
}

static void cast(const machine *m, const lk_instruction *in, void *result)
{
    const void *x = m->values[in->arguments[0]];
    lk_dtype from = lk_dtypes[m->kernel->program.code[in->arguments[0]].dtype].compute_type;
    int64_t narrowed[TILE];
    if (lk_dtypes[in->dtype].compute_type != in->dtype) {
        lk_cpu_simd(m->cpu, from)->store(x, narrowed, in->dtype, 1, m->count);
        x = narrowed;
        from = in->dtype;
    }
    lk_cpu_simd(m->cpu, in->dtype)->load(result, x, from, 1, m->count);
}

/* Where the next tile's elements are, for the chains to prefetch. */
static void aim_streams(machine *m)
{
    const tiling *t = m->tiling;
    const lk_program *program = &m->kernel->program;
    int64_t end = t->extents[OUTER] * t->extents[REDUCED] * t->extents[INNER];
    tile_position next;
    locate(&program->shape, lk_imin(m->start.flat + t->tile_step, end - m->count), &next);
    for (int i = 0; i < t->stream_count; i++) {
        const lk_tensor *x = &m->kernel->operands[t->streams[i]];
        m->values[program->length + i] = lk_element_at(x, offset_of(x, &next));
    }
}

static void compute(const machine *m, const lk_instruction *in, void *result)
{
    const void *a = m->values[in->arguments[0]];
    if (in->action == LK_ACCUMULATE)
        lk_cpu_simd(m->cpu, in->dtype)->map(in->op, result, result, a, a, m->count);
    else if (in->op == LK_CAST)
        cast(m, in, result);
    else
        lk_cpu_simd(m->cpu, in->dtype)
            ->map(in->op, result, a, in->argument_count > 1 ? m->values[in->arguments[1]] : a,
                  in->argument_count > 2 ? m->values[in->arguments[2]] : a, m->count);
}

static void store(const machine *m, const lk_instruction *in, bool contiguous)
{
    const lk_tensor *x = &m->kernel->operands[in->operand];
    const void *value = m->values[in->arguments[0]];
    char *run = consecutive(m, x, contiguous);
    if (!run)
        transfer(m, in, (char *)value);
    else if (run != value)
        lk_cpu_simd(m->cpu, in->dtype)->store(value, run, x->dtype, 1, m->count);
}

/* With the number that changes nothing, not even the sign of a zero. */
static void start_sums(const machine *m, const lk_instruction *in, char *sums)
{
    lk_number neutral = {.real = in->op == LK_ADD ? -0.0 : in->op == LK_MAX ? -INFINITY : INFINITY};
    if (!lk_is_real(in->dtype))
        neutral.integer = in->op == LK_ADD ? 0 : in->op == LK_MAX ? INT64_MIN : INT64_MAX;
    lk_cpu_simd(m->cpu, in->dtype)
        ->load(sums, &neutral, lk_is_real(in->dtype) ? LK_F64 : LK_I64, 0, m->count);
}

static void run_chain(const machine *m, const lk_simd *simd, const lk_chaining *chaining)
{
    int64_t done = chaining->compiled ? m->count & -simd->width : 0;
    if (done > 0)
        chaining->compiled(m->values, done * simd->size);
    if (done < m->count)
        simd->run_chain(chaining->ends, m->values, done, m->count);
}

static void run_tile(machine *m, int64_t start, bool first_of_job)
{
    const lk_program *program = &m->kernel->program;
    locate(&program->shape, start, &m->start);
    m->column = m->start.index[program->shape.rank - 1];
    m->in_one_row = m->column + m->count <= program->shape.dims[program->shape.rank - 1];
    if (m->tiling->stream_count > 0)
        aim_streams(m);
    LK_EACH (step, m->tiling->steps, m->tiling->step_count) {
        int i = *step;
        const lk_instruction *in = &program->code[i];
        const slot *s = &m->tiling->slots[i];
        const lk_chaining *chaining = &m->tiling->chains[i];
        char *buffer = m->scratch + s->buffer;
        if (lk_is_load(in)) {
            m->values[i] = fetch(m, i, buffer);
            continue;
        }
        if (in->action == LK_STORE) {
            store(m, in, s->contiguous);
            continue;
        }
        char *target =
            s->target < 0 ? NULL : consecutive(m, &m->kernel->operands[s->target], s->contiguous);
        m->values[i] = target ? target : buffer;
        if (in->action == LK_ACCUMULATE && first_of_job)
            start_sums(m, in, buffer);
        if (!chaining->is_member)
            compute(m, in, target ? target : buffer);
        else if (chaining->ends)
            run_chain(m, lk_cpu_simd(m->cpu, in->dtype), chaining);
    }
}

static void run_job(machine *m, int64_t job)
{
    const tiling *t = m->tiling;
    int64_t chunk = job / t->tiles[INNER] % t->chunks;
    int64_t at[3] = {job / t->tiles[INNER] / t->chunks * t->tile[OUTER],
                     chunk * TILES_IN_JOB * t->tile[REDUCED],
                     job % t->tiles[INNER] * t->tile[INNER]};
    int64_t size[3];
    for (int axis = 0; axis < 3; axis++)
        size[axis] = lk_imin(t->tile[axis], t->extents[axis] - at[axis]);

    int64_t end = lk_imin(at[REDUCED] + TILES_IN_JOB * t->tile[REDUCED], t->extents[REDUCED]);
    for (int64_t row = at[REDUCED]; row < end; row += t->tile[REDUCED]) {
        m->count = size[OUTER] * lk_imin(size[REDUCED], end - row) * size[INNER];
        run_tile(m, (at[OUTER] * t->extents[REDUCED] + row) * t->extents[INNER] + at[INNER],
                 row == at[REDUCED]);
    }

    const lk_program *program = &m->kernel->program;
    for (int i = 0; t->extents[REDUCED] > 1 && i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        if (in->action != LK_ACCUMULATE)
            continue;
        const lk_simd *simd = lk_cpu_simd(m->cpu, in->dtype);
        char *sums = t->chunks > 1 ? (char *)m->kernel->workspace + t->slots[i].partials
                                   : m->kernel->operands[in->operand].data;
        int64_t offset = (chunk * t->extents[OUTER] + at[OUTER]) * t->extents[INNER] + at[INNER];
        simd->fold(in->op, sums + offset * simd->size, m->scratch + t->slots[i].buffer, size[OUTER],
                   size[REDUCED], size[INNER]);
    }
}

static void run_task(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const tiling *t = launch->kernel->state;
    machine m;
    m.cpu = launch->cpu;
    m.kernel = launch->kernel;
    m.tiling = t;
    m.scratch = lk_cpu_scratch(launch->cpu, thread);
    for (int i = 0; i < m.kernel->program.length; i++) {
        const lk_instruction *in = &m.kernel->program.code[i];
        m.held[i] = 0;
        m.values[i] = m.scratch + t->slots[i].buffer;
        if (lk_is_load(in) && t->chains[i].needs_one_block)
            load_uniform(&m, i, LK_CHAIN_VECTORS * lk_cpu_simd(m.cpu, in->dtype)->width);
    }
    int64_t end = lk_imin((task + 1) * t->jobs_in_task, t->jobs);
    for (int64_t job = task * t->jobs_in_task; job < end; job++)
        run_job(&m, job);
}

void lk_cpu_run_program(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const tiling *t = kernel->state;
    lk_thread_pool_run(launch->cpu->pool, lk_ceil_div(t->jobs, t->jobs_in_task), run_task, launch);
    for (int i = 0; t->chunks > 1 && i < kernel->program.length; i++) {
        const lk_instruction *in = &kernel->program.code[i];
        if (in->action == LK_ACCUMULATE)
            lk_cpu_simd(launch->cpu, in->dtype)
                ->fold(in->op, kernel->operands[in->operand].data,
                       (char *)kernel->workspace + t->slots[i].partials, 1, t->chunks,
                       t->extents[OUTER] * t->extents[INNER]);
    }
}

/* Such rows are better taken one to a tile, where they lie, than copied together. */
static bool has_long_rows_apart(const lk_tensor *x)
{
    int last = x->shape.rank - 1;
    return last > 0 && x->shape.dims[last] >= LONG_ROW && x->strides[last] == 1 &&
           x->strides[last - 1] > x->shape.dims[last];
}

static void cut_tiles(const lk_kernel *kernel, int64_t threads, tiling *t)
{
    const lk_program *program = &kernel->program;
    int64_t total = lk_shape_size(&program->shape);
    t->extents[REDUCED] = program->reduced;
    t->extents[INNER] =
        program->reduced > 1 ? program->inner : program->shape.dims[program->shape.rank - 1];
    t->extents[OUTER] = total / t->extents[REDUCED] / t->extents[INNER];
    bool by_rows = false;
    for (int i = 0; program->reduced == 1 && i < kernel->operand_count; i++)
        by_rows |= has_long_rows_apart(&kernel->operands[i]);
    int64_t room = by_rows ? lk_imin(TILE, t->extents[INNER]) : TILE;
    for (int axis = INNER; axis >= OUTER; axis--) {
        t->tile[axis] = lk_imin(t->extents[axis], room);
        t->tiles[axis] = lk_ceil_div(t->extents[axis], t->tile[axis]);
        room /= t->tile[axis];
    }
    t->chunks = lk_ceil_div(t->tiles[REDUCED], TILES_IN_JOB);
    t->jobs = t->tiles[OUTER] * t->chunks * t->tiles[INNER];
    int64_t wanted = lk_imax(TILES_IN_TASK, lk_imin(total / TILE / (4 * threads), 64));
    t->jobs_in_task = lk_ceil_div(wanted, lk_imin(t->tiles[REDUCED], TILES_IN_JOB));
}

/* Decides which loads and stores can skip their copy without spoiling a value that is still needed.
 */
static void find_shortcuts(const lk_kernel *kernel, slot *slots)
{
    const lk_instruction *code = kernel->program.code;
    for (int i = 0; i < kernel->program.length; i++) {
        const lk_instruction *in = &code[i];
        slots[i].target = -1;
        for (int a = 0; a < in->argument_count; a++)
            slots[in->arguments[a]].last_use = i;
        if (in->action == LK_LOAD_NUMBER || in->action == LK_COMPUTE)
            continue;
        const lk_tensor *x = &kernel->operands[in->operand];
        slots[i].contiguous = lk_strides_are_contiguous(&x->shape, x->strides);
        slots[i].in_place = x->dtype == in->dtype;
        slots[i].repeats = !slots[i].contiguous;
        for (int axis = 0; axis < x->shape.rank - 1; axis++)
            slots[i].repeats &= x->strides[axis] == 0;
    }
    for (int i = 0; i < kernel->program.length; i++) {
        if (code[i].action != LK_STORE)
            continue;
        int value = code[i].arguments[0];
        lk_dtype dtype = kernel->operands[code[i].operand].dtype;
        bool direct =
            code[value].action == LK_COMPUTE && lk_dtypes[code[value].dtype].compute_type == dtype;
        for (int load = 0; load < i; load++)
            if (code[load].action == LK_LOAD && code[load].operand == code[i].overwrites) {
                direct &= slots[load].last_use <= value && code[value].op != LK_CAST;
                slots[load].in_place &= code[slots[load].last_use].action != LK_STORE;
            }
        if (direct) {
            slots[value].target = code[i].operand;
            slots[value].contiguous = slots[i].contiguous;
        }
    }
}

static void find_streams(const lk_kernel *kernel, tiling *t)
{
    const lk_program *program = &kernel->program;
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        bool streams = in->action == LK_LOAD || (in->action == LK_STORE && in->overwrites < 0);
        if (!streams || t->stream_count == MAX_STREAMS ||
            lk_shape_size(&program->shape) <= FEW_ELEMENTS)
            continue;
        if (t->slots[i].contiguous ||
            (program->reduced == 1 && has_long_rows_apart(&kernel->operands[in->operand])))
            t->streams[t->stream_count++] = in->operand;
    }
    int64_t elements = t->tile[OUTER] * t->tile[REDUCED] * t->tile[INNER];
    t->tile_step = t->tiles[REDUCED] > 1 ? t->tile[REDUCED] * t->extents[INNER] : elements;
}

/* A computed value takes the buffer of one that is dead. Returns the bytes that all take. */
static int64_t assign_buffers(const lk_program *program, const lk_chaining *chains, slot *slots)
{
    int64_t bytes = 0;
    bool taken[LK_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        lk_dtype compute_type = lk_dtypes[in->dtype].compute_type;
        taken[i] = chains[i].stays_in_registers; /* it has no buffer to give */
        if (chains[i].stays_in_registers)
            continue;
        int dead = in->action == LK_COMPUTE ? i - 1 : -1;
        while (dead >= 0 && (program->code[dead].action != LK_COMPUTE || taken[dead] ||
                             lk_dtypes[program->code[dead].dtype].compute_type != compute_type ||
                             chains[dead].needs_one_block != chains[i].needs_one_block ||
                             slots[dead].last_use > i - (in->op == LK_CAST)))
            dead--;
        if (dead >= 0) {
            taken[dead] = true;
            slots[i].buffer = slots[dead].buffer;
        } else {
            slots[i].buffer = bytes;
            bytes += chains[i].needs_one_block ? LK_CHAIN_VECTORS * LK_CACHE_LINE
                                               : TILE * lk_dtypes[compute_type].size + STAGGER;
        }
    }
    return bytes;
}

lk_chaining *lk_chains_of(const lk_kernel *kernel)
{
    return ((tiling *)kernel->state)->chains;
}

lk_status lk_cpu_prepare_program(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    const lk_program *program = &kernel->program;
    tiling *t = lk_region_alloc(region, 1, sizeof *t + program->length * sizeof(slot));
    if (!t)
        return LK_NO_MEMORY;
    kernel->state = t;
    cut_tiles(kernel, cpu->threads, t);
    find_shortcuts(kernel, t->slots);
    find_streams(kernel, t);
    t->chains = lk_find_chains(kernel, t->stream_count, region);
    t->steps = lk_region_alloc(region, program->length, sizeof *t->steps);
    if (!t->chains || !t->steps)
        return LK_NO_MEMORY;
    for (int i = 0; i < program->length; i++)
        if (!t->chains[i].needs_one_block || t->chains[i].ends)
            t->steps[t->step_count++] = i;
    for (int i = 0; t->chunks > 1 && i < program->length; i++)
        if (program->code[i].action == LK_ACCUMULATE) {
            int64_t sums = t->chunks * t->extents[OUTER] * t->extents[INNER];
            t->slots[i].partials = kernel->workspace_bytes;
            kernel->workspace_bytes +=
                lk_round_up(sums * lk_dtypes[program->code[i].dtype].size, LK_ALIGNMENT);
        }
    return lk_cpu_reserve_scratch(cpu, assign_buffers(program, t->chains, t->slots));
}

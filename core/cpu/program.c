/* Runs an element-wise program: each chain or instruction in turn over a tile that stays in L1. */
#include "core/cpu/tiling.h"

#include <math.h>
#include <string.h>

/* An element of the program's shape. */
typedef struct tile_position {
    int64_t flat, index[LK_MAX_RANK];
} tile_position;

typedef struct machine {
    const lk_cpu *cpu;
    const lk_kernel *kernel;
    const lk_program_tiling *tiling;
    const lk_shape *shape; /* the program's, or that of its rows */
    struct machine *rows;  /* which computes what is the same along a row */
    char *scratch;
    tile_position start;
    int64_t count;  /* of the tile */
    int64_t column; /* that it starts in */
    bool in_one_row;
    const void *values[LK_MAX_INSTRUCTIONS + LK_MAX_STREAMS];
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
    int last = m->shape->rank - 1;
    int64_t row = m->shape->dims[last], stride = x->strides[last];
    int64_t column = m->column, offset = offset_of(x, &m->start);
    int64_t rows = last ? m->shape->dims[last - 1] : 1,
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
            locate(m->shape, m->start.flat + done, &next);
            offset = offset_of(x, &next);
            rows_left = rows;
        }
    }
}

static void load_uniform(const machine *m, int i, void *buffer, int64_t count)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    lk_tensor number = {.data = (void *)&in->number,
                        .dtype = lk_is_real(in->dtype) ? LK_F64 : LK_I64};
    const lk_tensor *x = in->action == LK_LOAD ? &m->kernel->operands[in->operand] : &number;
    lk_cpu_simd(m->cpu, in->dtype)->load(buffer, x->data, x->dtype, 0, count);
}

static const void *fetch(machine *m, int i, char *buffer)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    const lk_slot *s = &m->tiling->slots[i];
    const lk_simd *simd = lk_cpu_simd(m->cpu, in->dtype);
    if (in->action == LK_LOAD_NUMBER) {
        if (m->held[i] < m->count)
            load_uniform(m, i, buffer, m->count);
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
    int64_t narrowed[LK_TILE];
    if (lk_dtypes[in->dtype].compute_type != in->dtype) {
        lk_cpu_simd(m->cpu, from)->store(x, narrowed, in->dtype, 1, m->count);
        x = narrowed;
        from = in->dtype;
    }
    lk_cpu_simd(m->cpu, in->dtype)->load(result, x, from, 1, m->count);
}

/* Where a later tile's elements are, for the chains to prefetch. */
static void aim_streams(machine *m)
{
    const lk_program_tiling *t = m->tiling;
    const lk_program *program = &m->kernel->program;
    int64_t end = t->extents[OUTER] * t->extents[REDUCED] * t->extents[INNER];
    tile_position next;
    locate(&program->shape, lk_imin(m->start.flat + t->ahead, end - m->count), &next);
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
    int64_t done = chaining->compiled ? m->count & -(LK_JIT_VECTORS * simd->width) : 0;
    if (done > 0)
        chaining->compiled(m->values, done * simd->size);
    if (done < m->count)
        simd->run_chain(chaining->ends, m->values, done, m->count);
}

static void move_to(machine *m, int64_t start)
{
    int last = m->shape->rank - 1;
    locate(m->shape, start, &m->start);
    m->column = m->start.index[last];
    m->in_one_row = m->column + m->count <= m->shape->dims[last];
}

static void combine_rows(const machine *m, int i, void *result)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    const lk_simd *simd = lk_cpu_simd(m->cpu, in->dtype);
    const lk_slot *slots = m->tiling->slots;
    int x = in->arguments[0];
    int64_t length = m->kernel->program.reduced;
    void *terms = (void *)m->values[x];
    if ((in->op != LK_ADD || length > LK_SHORT_RUN) && /* or else folding leaves them alone */
        (m->kernel->program.code[x].action != LK_COMPUTE || slots[x].last_use > i))
        terms = memcpy(m->scratch + slots[i].buffer, terms, m->count * simd->size);
    simd->fold(in->op, result, terms, m->rows->count, length, 1);
}

static void run_for_rows(const machine *m, int i)
{
    const lk_instruction *in = &m->kernel->program.code[i];
    const lk_slot *s = &m->tiling->slots[i];
    machine *rows = m->rows;
    char *value = (char *)rows->values[i];
    if (in->action == LK_COMBINE) {
        combine_rows(m, i, value);
    } else if (in->action == LK_COMPUTE) {
        compute(rows, in, value);
    } else if (in->action == LK_STORE) {
        transfer(rows, in, (char *)rows->values[in->arguments[0]]);
    } else if (in->action != LK_LOAD_NUMBER) {
        transfer(rows, in, value);
    } else if (rows->held[i] == 0) {
        load_uniform(m, i, value, rows->held[i] = LK_TILE_ROWS);
    }
    int64_t length = m->kernel->program.reduced;
    if (s->for_elements && !lk_is_load(in))
        lk_cpu_simd(m->cpu, in->dtype)
            ->copy_rows(m->scratch + s->buffer, length, value, 1, 0, rows->count, length);
}

static void run_tile(machine *m, int64_t start, bool first_of_job)
{
    const lk_program *program = &m->kernel->program;
    move_to(m, start);
    if (program->by_rows) {
        m->rows->count = m->count / program->reduced;
        move_to(m->rows, start / program->reduced);
    }
    if (m->tiling->chains_prefetch)
        aim_streams(m);
    LK_EACH (step, m->tiling->steps, m->tiling->step_count) {
        int i = *step;
        const lk_instruction *in = &program->code[i];
        const lk_slot *s = &m->tiling->slots[i];
        const lk_chaining *chaining = &m->tiling->chains[i];
        char *buffer = m->scratch + s->buffer;
        if (s->for_rows)
            run_for_rows(m, i);
        if (lk_is_load(in) && s->for_elements && !chaining->needs_one_block)
            m->values[i] = fetch(m, i, buffer);
        if (lk_is_load(in) || s->for_rows)
            continue;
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
    const lk_program_tiling *t = m->tiling;
    int64_t chunk = job / t->tiles[INNER] % t->chunks;
    int64_t at[3], size[3], start = lk_job_start(t, job, at);
    for (int axis = 0; axis < 3; axis++)
        size[axis] = lk_imin(t->tile[axis], t->extents[axis] - at[axis]);

    int64_t end = lk_imin(at[REDUCED] + t->tiles_in_job * t->tile[REDUCED], t->extents[REDUCED]);
    for (int64_t row = at[REDUCED]; row < end; row += t->tile[REDUCED]) {
        m->count = size[OUTER] * lk_imin(size[REDUCED], end - row) * size[INNER];
        run_tile(m, start + (row - at[REDUCED]) * t->extents[INNER], row == at[REDUCED]);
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

/* Not an initialiser, which would clear the large arrays for every task. */
static void start_machine(machine *m, const lk_launch *launch, const lk_shape *shape, int thread)
{
    m->cpu = launch->cpu;
    m->kernel = launch->kernel;
    m->tiling = launch->kernel->state;
    m->shape = shape;
    m->scratch = lk_cpu_scratch(launch->cpu, thread);
    m->start = (tile_position){0};
    m->count = m->column = 0;
    memset(m->held, 0, m->kernel->program.length * sizeof *m->held);
}

void lk_cpu_run_jobs(const lk_launch *launch, int64_t first, int64_t end, int thread)
{
    const lk_program *program = &launch->kernel->program;
    const lk_program_tiling *t = launch->kernel->state;
    machine m, rows;
    start_machine(&m, launch, &program->shape, thread);
    start_machine(m.rows = &rows, launch, &t->rows, thread);
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        char *buffer = m.scratch + t->slots[i].buffer;
        m.values[i] = buffer;
        if (t->slots[i].for_rows)
            rows.values[i] = m.scratch + t->row_buffers + sizeof(lk_number) * LK_TILE_ROWS * i;
        if (lk_is_load(in) && t->slots[i].for_elements && t->chains[i].needs_one_block)
            load_uniform(&m, i, buffer, LK_CHAIN_VECTORS * lk_cpu_simd(m.cpu, in->dtype)->width);
    }
    for (int64_t job = first; job < end; job++)
        run_job(&m, job);
}

void lk_cpu_fold_sums(const lk_launch *launch)
{
    const lk_kernel *kernel = launch->kernel;
    const lk_program_tiling *t = kernel->state;
    for (int i = 0; t->chunks > 1 && i < kernel->program.length; i++) {
        const lk_instruction *in = &kernel->program.code[i];
        if (in->action == LK_ACCUMULATE)
            lk_cpu_fold(launch->cpu, in->op, &kernel->operands[in->operand],
                        (char *)kernel->workspace + t->slots[i].partials, t->chunks);
    }
}

static void run_task(const void *context, int64_t task, int thread)
{
    const lk_launch *launch = context;
    const lk_program_tiling *t = launch->kernel->state;
    lk_cpu_run_jobs(launch, task * t->jobs / t->tasks, (task + 1) * t->jobs / t->tasks, thread);
}

void lk_cpu_run_program(const lk_launch *launch)
{
    const lk_program_tiling *t = launch->kernel->state;
    lk_thread_pool_run(launch->cpu->pool, t->tasks, run_task, launch);
    lk_cpu_fold_sums(launch);
}

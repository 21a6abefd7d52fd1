#include "core/cpu/tiling.h"

enum {
    FEWEST_TILES = 4, /* in a job, to repay the folding of its sums */
    MOST_TILES = 32,  /* which bounds the rounding error, since the rest of a sum is pairwise */
    WAVE = 64,        /* jobs that share a result come in multiples of this, to suit many threads */
    TASK_WORK = 1 << 15,    /* elements times instructions */
    OPERAND_WORK = 3,       /* instructions that take as long as an operand's traffic */
    FEW_ELEMENTS = 1 << 13, /* too few to be worth prefetching */
    LONG_ROW = 128,
    STAGGER = 9 * LK_CACHE_LINE, /* so that loads and stores are not a multiple of 4 KiB apart */
};

bool lk_cpu_takes_rows(const lk_shape *shape, int64_t length, bool columns)
{
    (void)shape, (void)columns;
    return length >= LK_SHORTEST_ROW && length <= LK_TILE;
}

/* Such rows are better taken one to a tile, where they lie, than copied together. */
static bool has_long_rows_apart(const lk_tensor *x)
{
    int last = x->shape.rank - 1;
    return last > 0 && x->shape.dims[last] >= LONG_ROW && x->strides[last] == 1 &&
           x->strides[last - 1] > x->shape.dims[last];
}

static void find_extents(const lk_program *program, int64_t *extents)
{
    extents[REDUCED] = program->reduced;
    extents[INNER] =
        program->reduced > 1 ? program->inner : program->shape.dims[program->shape.rank - 1];
    if (program->by_rows) {
        extents[REDUCED] = 1;
        extents[INNER] = program->reduced;
        LK_EACH (in, program->code, program->length)
            extents[REDUCED] = in->action == LK_ACCUMULATE ? program->outer : extents[REDUCED];
    }
    extents[OUTER] = lk_shape_size(&program->shape) / extents[REDUCED] / extents[INNER];
}

/* The jobs set the order of a sum, so they depend on neither the threads nor the other sums. */
static void cut_tiles(const lk_kernel *kernel, int64_t threads, lk_program_tiling *t)
{
    const lk_program *program = &kernel->program;
    find_extents(program, t->extents);
    bool row_by_row = false;
    for (int i = 0; program->reduced == 1 && i < kernel->operand_count; i++)
        row_by_row |= has_long_rows_apart(&kernel->operands[i]);
    int64_t room = row_by_row ? lk_imin(LK_TILE, t->extents[INNER]) : LK_TILE;
    for (int axis = INNER; axis >= OUTER; axis--) {
        t->tile[axis] = lk_imin(t->extents[axis], room);
        t->tiles[axis] = lk_ceil_div(t->extents[axis], t->tile[axis]);
        room /= t->tile[axis];
    }
    int64_t chunks =
        lk_round_up(lk_ceil_div(t->tiles[REDUCED], MOST_TILES), lk_ceil_div(WAVE, t->tiles[INNER]));
    t->tiles_in_job = lk_imax(FEWEST_TILES, lk_ceil_div(t->tiles[REDUCED], chunks));
    t->chunks = lk_ceil_div(t->tiles[REDUCED], t->tiles_in_job);
    t->jobs = t->tiles[OUTER] * t->chunks * t->tiles[INNER];

    int64_t work = program->length + OPERAND_WORK * kernel->operand_count;
    int64_t most = lk_ceil_div(lk_shape_size(&program->shape) * work, TASK_WORK);
    most = lk_imin(most, t->jobs);
    t->tasks = most < threads ? most : threads * lk_imin(most / threads, threads > 1 ? 8 : 1);
}

static bool is_even_along_rows(const lk_tensor *x, int64_t length)
{
    for (int axis = x->shape.rank - 1; length > 1; length /= x->shape.dims[axis--])
        if (x->strides[axis] != 0)
            return false;
    return true;
}

static bool is_one_for_each_row(const lk_kernel *kernel, int i, const bool *per_row)
{
    const lk_instruction *in = &kernel->program.code[i];
    if (in->action == LK_COMBINE || in->action == LK_LOAD_NUMBER || in->action == LK_ACCUMULATE)
        return in->action != LK_ACCUMULATE;
    bool is = in->action == LK_COMPUTE ||
              is_even_along_rows(&kernel->operands[in->operand], kernel->program.reduced);
    for (int a = 0; a < in->argument_count; a++)
        is &= per_row[in->arguments[a]];
    return is;
}

/* What is the same along a row is computed once, and then repeated if the elements need it. */
static void find_row_values(const lk_kernel *kernel, lk_program_tiling *t, bool *per_row)
{
    const lk_program *program = &kernel->program;
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        per_row[i] = program->by_rows && is_one_for_each_row(kernel, i, per_row);
        t->slots[i].for_rows = per_row[i] && !lk_is_load(in);
        t->slots[i].for_elements = !per_row[i];
        bool reads_rows = per_row[i] && in->action != LK_COMBINE;
        for (int a = 0; a < in->argument_count; a++) {
            t->slots[in->arguments[a]].for_rows |= reads_rows;
            t->slots[in->arguments[a]].for_elements |= !reads_rows;
        }
    }
    /* Where the axes have merged, no operand has one element for each row. */
    t->rows = program->shape;
    while (t->rows.rank > 1 && lk_shape_size(&t->rows) > program->outer)
        t->rows.rank--;
    if (lk_shape_size(&t->rows) != program->outer)
        t->rows = LK_SHAPE(program->outer);
}

/* Decides which loads and stores can skip their copy without spoiling a value that is still needed.
 */
static void find_shortcuts(const lk_kernel *kernel, lk_slot *slots)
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
        bool direct = code[value].action == LK_COMPUTE && !slots[value].for_rows &&
                      lk_dtypes[code[value].dtype].compute_type == dtype;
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

static void find_streams(const lk_kernel *kernel, lk_program_tiling *t)
{
    const lk_program *program = &kernel->program;
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        bool streams = in->action == LK_LOAD || (in->action == LK_STORE && in->overwrites < 0);
        if (!streams || t->stream_count == LK_MAX_STREAMS ||
            lk_shape_size(&program->shape) <= FEW_ELEMENTS)
            continue;
        if (t->slots[i].contiguous ||
            (program->reduced == 1 && has_long_rows_apart(&kernel->operands[in->operand])))
            t->streams[t->stream_count++] = in->operand;
    }
    int64_t elements = t->tile[OUTER] * t->tile[REDUCED] * t->tile[INNER];
    t->ahead = t->tiles[REDUCED] > 1 ? t->tile[REDUCED] * t->extents[INNER] : elements;
    t->ahead *= LK_TILE / elements;
}

/* A computed value takes the buffer of one that is dead. Returns the bytes that all take. */
static int64_t assign_buffers(const lk_program *program, const lk_chaining *chains, lk_slot *slots)
{
    int64_t bytes = 0;
    bool taken[LK_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < program->length; i++) {
        const lk_instruction *in = &program->code[i];
        lk_dtype compute_type = lk_dtypes[in->dtype].compute_type;
        taken[i] = chains[i].stays_in_registers || in->action == LK_STORE || /* no buffer to give */
                   (!slots[i].for_elements && in->action != LK_COMBINE);
        if (taken[i])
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
                                               : LK_TILE * lk_dtypes[compute_type].size + STAGGER;
        }
    }
    return bytes;
}

lk_chaining *lk_chains_of(const lk_kernel *kernel)
{
    return ((lk_program_tiling *)kernel->state)->chains;
}

lk_status lk_cpu_prepare_program(lk_cpu *cpu, lk_kernel *kernel, lk_region *region)
{
    const lk_program *program = &kernel->program;
    lk_program_tiling *t =
        lk_region_alloc(region, 1, sizeof *t + program->length * sizeof(lk_slot));
    if (!t)
        return LK_NO_MEMORY;
    kernel->state = t;
    cut_tiles(kernel, cpu->threads, t);
    bool per_row[LK_MAX_INSTRUCTIONS];
    find_row_values(kernel, t, per_row);
    find_shortcuts(kernel, t->slots);
    find_streams(kernel, t);
    t->chains_prefetch = t->stream_count > 0 && !kernel->matmul_operands;
    t->chains = lk_find_chains(kernel, per_row, t->chains_prefetch ? t->stream_count : 0, region);
    t->steps = lk_region_alloc(region, program->length, sizeof *t->steps);
    if (!t->chains || !t->steps)
        return LK_NO_MEMORY;
    for (int i = 0; i < program->length; i++)
        if (!t->chains[i].needs_one_block || t->chains[i].ends || t->slots[i].for_rows)
            t->steps[t->step_count++] = i;
    for (int i = 0; t->chunks > 1 && i < program->length; i++)
        if (program->code[i].action == LK_ACCUMULATE) {
            int64_t sums = t->chunks * t->extents[OUTER] * t->extents[INNER];
            t->slots[i].partials = kernel->workspace_bytes;
            kernel->workspace_bytes +=
                lk_round_up(sums * lk_dtypes[program->code[i].dtype].size, LK_ALIGNMENT);
        }
    t->row_buffers = assign_buffers(program, t->chains, t->slots);
    return lk_cpu_reserve_scratch(cpu, t->row_buffers + (int64_t)sizeof(lk_number) * LK_TILE_ROWS *
                                                            program->length * program->by_rows);
}

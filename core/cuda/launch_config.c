/* Spreads a program over threads. Where several teams share a sum they leave their parts in the
 * workspace, and a further program adds those up. */
#include "core/cuda/launch_config.h"

enum {
    WARP = 32,
    LARGEST_TEAM = 1024,
    BUSY_THREADS = 768,   /* on a multiprocessor, which leaves each 80 registers */
    BYTES_IN_FLIGHT = 64, /* for each of them, to keep the memory busy */
    FEW_TERMS = 16,       /* for one thread: they take less time than another launch */
    MAX_TERMS = 64,       /* for one thread: more would add up to an error that shows */
    LONGEST_PERIOD = 1 << 12,
};

bool lk_gpu_takes_rows(const lk_shape *shape, int64_t length, bool columns)
{
    if (columns) /* each thread keeps the sums of one packet */
        return length / lk_alignment_of(shape->dims[shape->rank - 1], 4) <= LARGEST_TEAM;
    return length <= 1 << 13 || (length <= 1 << 18 && lk_shape_size(shape) / length >= 64);
}

static int64_t power_of_two_from(int64_t count)
{
    return count > 1 ? (int64_t)2 << (63 - __builtin_clzll(count - 1)) : 1;
}

/* After how many of the program's elements the operand repeats. */
static int64_t period_of(const lk_tensor *x)
{
    int64_t period = lk_shape_size(&x->shape);
    for (int axis = 0; axis < x->shape.rank && x->strides[axis] == 0; axis++)
        period /= x->shape.dims[axis];
    return period;
}

/* For how many it stays the same. */
static int64_t run_of(const lk_tensor *x)
{
    int64_t run = 1;
    for (int axis = x->shape.rank - 1; axis >= 0 && x->strides[axis] == 0; axis--)
        run *= x->shape.dims[axis];
    return run;
}

bool lk_gpu_stays_put(const lk_launch_config *s, const lk_tensor *x)
{
    int64_t splits = s->members * s->chunks, step = s->inner * s->width;
    return splits >= s->reduced || splits * step % period_of(x) == 0 ||
           run_of(x) % (s->reduced * step) == 0;
}

static bool accumulates(const lk_program *program)
{
    for (int i = 0; i < program->length; i++)
        if (program->code[i].action == LK_ACCUMULATE)
            return true;
    return false;
}

static void cut_packets(lk_launch_config *s)
{
    const lk_program *program = s->program;
    bool sums = program->reduced > 1;
    s->outer = sums ? program->outer : 1;
    s->inner = sums ? program->inner : 1;
    s->reduced = lk_shape_size(&program->shape) / s->outer / s->inner;
    int64_t *along = s->inner > 1 ? &s->inner : &s->reduced, widest = 4, bytes = 0;
    for (int o = 0; o < s->operand_count; o++)
        widest = lk_is_half(s->operands[o].tensor.dtype) ? 8 : widest;
    s->width = (int)lk_alignment_of(program->shape.dims[program->shape.rank - 1] | *along, widest);
    *along /= s->width;

    for (const lk_instruction *in = program->code; in < program->code + program->length; in++) {
        const lk_tensor *x = &s->operands[in->operand].tensor;
        if (in->action == LK_LOAD && run_of(x) == 1 && period_of(x) == lk_shape_size(&x->shape))
            bytes += s->width * lk_dtypes[x->dtype].size;
    }
    s->at_once = bytes ? (int)lk_imax(1, lk_imin(BYTES_IN_FLIGHT / bytes, 16)) : 1;
}

/* The threads come to a whole number of periods of the small operands, which then stay put. */
static void spread_map(lk_launch_config *s, int64_t busy)
{
    int64_t period = 1;
    for (int o = 0; o < s->operand_count; o++) {
        int64_t own = period_of(&s->operands[o].tensor);
        period = own <= LONGEST_PERIOD ? lk_imax(period, own / s->width) : period;
    }
    int64_t terms = lk_imax(1, lk_imin(s->reduced / busy / 4, s->at_once * (period > 1 ? 2L : 1)));
    s->at_once = (int)lk_imin(s->at_once, terms);
    s->teams = s->chunks = lk_round_up(lk_ceil_div(s->reduced, terms), period);
}

/* A multiple of `takers`, who fill the GPU, that leaves none of them too many of the terms. */
static int64_t enough_for(int64_t terms, int64_t takers)
{
    return takers * lk_ceil_div(terms, takers * MAX_TERMS);
}

static void spread_sums(lk_launch_config *s, int64_t busy)
{
    s->lanes = lk_imin(power_of_two_from(s->inner), WARP);
    int64_t wanted = lk_imax(busy / (s->outer * s->inner), s->inner > 1 ? 1 : WARP);
    int64_t splits = lk_imin(wanted, lk_ceil_div(s->reduced, 4));
    int64_t fewest_lanes = lk_imin(s->lanes, 2); /* that still read a whole sector of memory */
    bool one_launch = s->reduced <= FEW_TERMS * (LK_BLOCK_THREADS / fewest_lanes);
    while (one_launch && s->lanes > fewest_lanes && s->lanes * splits > LK_BLOCK_THREADS)
        s->lanes /= 2;
    s->members = lk_imin(power_of_two_from(splits), LK_BLOCK_THREADS / s->lanes);
    s->tiles = lk_ceil_div(s->inner, s->lanes);
    s->chunks = one_launch ? 1 : lk_imax(1, splits * s->inner / (s->tiles * s->lanes) / s->members);
    s->chunks = enough_for(s->reduced, s->chunks * s->members) / s->members;
    s->teams = s->outer * s->chunks * s->tiles;
}

static void spread_rows(lk_launch_config *s, int64_t busy)
{
    bool columns = accumulates(s->program);
    s->members = s->reduced <= WARP ? power_of_two_from(s->reduced) : lk_round_up(s->reduced, WARP);
    if (!columns && s->members > LARGEST_TEAM / 2)
        s->members = LARGEST_TEAM / 2;
    s->teams =
        columns ? lk_imin(s->outer, enough_for(s->outer, lk_imax(1, busy / s->members))) : s->outer;
    if (s->members <= WARP)
        s->teams = lk_round_up(s->teams, LK_BLOCK_THREADS / s->members);
    s->iterations = lk_ceil_div(s->outer, s->teams);
}

static void spread(lk_launch_config *s, int processors)
{
    int64_t busy = (int64_t)processors * BUSY_THREADS;
    s->lanes = s->members = s->tiles = s->chunks = s->iterations = 1;
    cut_packets(s);
    if (s->program->by_rows)
        spread_rows(s, busy);
    else if (s->program->reduced > 1)
        spread_sums(s, busy);
    else
        spread_map(s, busy);
    s->at_once = (int)lk_imin(s->at_once, lk_imax(1, s->reduced / (s->members * s->chunks)));
    int64_t team = s->lanes * s->members;
    s->grid.threads = team > WARP ? (int)team : LK_BLOCK_THREADS;
    s->grid.blocks = lk_ceil_div(s->teams * team, s->grid.threads);
    s->grid.resident = accumulates(s->program) ? BUSY_THREADS / s->grid.threads : 0;
}

/* Sends the launch's sums to the workspace instead, and makes `fold` the program that ends them. */
static void divert_sums(lk_kernel *kernel, lk_launch_config *s, lk_launch_config *next,
                        lk_program *fold)
{
    for (const lk_instruction *in = s->program->code; in < s->program->code + s->program->length;
         in++) {
        if (in->action != LK_ACCUMULATE)
            continue;
        int at = fold->length;
        lk_gpu_operand parts = {{.dtype = in->dtype, .shape = fold->shape, .strides = {1}},
                                kernel->operand_count,
                                kernel->workspace_bytes};
        kernel->workspace_bytes +=
            lk_round_up(lk_shape_size(&fold->shape) * lk_dtypes[in->dtype].size, LK_ALIGNMENT);
        next->operands[at + 1] = s->operands[in->operand];
        next->operands[at] = s->operands[in->operand] = parts;
        fold->code[at] = (lk_instruction){.action = LK_LOAD, .dtype = in->dtype, .operand = at};
        fold->code[at + 1] = *in;
        fold->code[at + 1].arguments[0] = at;
        fold->code[at + 1].operand = at + 1;
        next->operand_count = fold->length += 2;
    }
}

static lk_status print_with_folds(lk_gpu *gpu, lk_gpu_module *module, lk_kernel *kernel,
                                  lk_launch_config *s)
{
    const lk_program *program = s->program;
    spread(s, gpu->processors);
    lk_instruction code[2 * LK_MAX_FUSED];
    lk_program fold = {code, .outer = program->outer, .reduced = s->chunks,
                       .inner = program->inner};
    if (program->by_rows)
        fold = (lk_program){code, .outer = 1, .reduced = s->teams, .inner = program->reduced};
    if (fold.reduced == 1 || !accumulates(program))
        return lk_gpu_print_launch(module, kernel, s);

    fold.shape = LK_SHAPE(fold.outer * fold.reduced * fold.inner);
    lk_launch_config next = {.program = &fold};
    divert_sums(kernel, s, &next, &fold);
    LK_TRY(lk_gpu_print_launch(module, kernel, s));
    return print_with_folds(gpu, module, kernel, &next);
}

lk_status lk_gpu_print_program(lk_gpu *gpu, lk_gpu_module *module, lk_kernel *kernel)
{
    lk_launch_config s = {.program = &kernel->program, .operand_count = kernel->operand_count};
    for (int o = 0; o < kernel->operand_count; o++) {
        s.operands[o] = (lk_gpu_operand){kernel->operands[o], o, 0};
        module->is_rough |= lk_is_half(kernel->operands[o].dtype);
    }
    return print_with_folds(gpu, module, kernel, &s);
}

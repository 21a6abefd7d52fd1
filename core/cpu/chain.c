#include "core/cpu/chain.h"

enum { LINKS_IN_MEMBER = 4 }; /* at most: a load, the op, a store, the end */

typedef struct linker {
    const lk_kernel *kernel;
    const lk_instruction *code;
    const bool *per_row;
    int uses[LK_MAX_INSTRUCTIONS];
    lk_chaining *found;
    lk_link *next;
} linker;

bool lk_has_link(lk_scalar_op op, lk_dtype dtype)
{
    static const bool in_any_type[LK_SCALAR_OP_COUNT] = {
        [LK_NEG] = true, [LK_ABS] = true,  [LK_SQRT] = true,  [LK_ADD] = true,
        [LK_SUB] = true, [LK_MUL] = true,  [LK_DIV] = true,   [LK_MAX] = true,
        [LK_MIN] = true, [LK_LESS] = true, [LK_EQUAL] = true, [LK_SELECT] = true};
    return (lk_is_real(dtype) && in_any_type[op]) ||
           (dtype == LK_F32 && (op == LK_EXP || op == LK_TANH || op == LK_ERF));
}

static bool can_be_chained(const linker *l, int i)
{
    const lk_instruction *in = &l->code[i];
    return (in->action == LK_COMPUTE || in->action == LK_ACCUMULATE) &&
           lk_has_link(in->op, in->dtype) && !l->per_row[i];
}

/* The member that follows `i` in its chain, or -1. */
static int successor(const linker *l, int i)
{
    int next = i + 1, length = l->kernel->program.length;
    while (next < length && lk_is_load(&l->code[next]))
        next++;
    bool follows = next < length && can_be_chained(l, next);
    return follows && l->code[next].dtype == l->code[i].dtype ? next : -1;
}

static bool is_uniform(const linker *l, int value)
{
    if (value >= l->kernel->program.length || l->code[value].action != LK_LOAD)
        return value < l->kernel->program.length && l->code[value].action == LK_LOAD_NUMBER;
    const lk_tensor *x = &l->kernel->operands[l->code[value].operand];
    bool uniform = true;
    for (int axis = 0; axis < x->shape.rank; axis++)
        uniform &= x->strides[axis] == 0;
    return uniform;
}

/* Those are the uniform values that only chains read, and what only its own chain reads. */
static void find_single_blocks(const linker *l)
{
    int starts[LK_MAX_INSTRUCTIONS]; /* of each member's chain */
    for (int i = 0, start = 0, next = -1; i < l->kernel->program.length; i++) {
        const lk_instruction *in = &l->code[i];
        bool is_member = can_be_chained(l, i);
        if (is_member) {
            start = i == next ? start : i;
            next = successor(l, i);
        }
        starts[i] = is_member ? start : -1;
        l->found[i].needs_one_block = is_member ? in->action == LK_COMPUTE : is_uniform(l, i);
        if (l->per_row[i] && in->action != LK_COMBINE) /* which reads no block */
            continue;
        for (const int *a = in->arguments; a < in->arguments + in->argument_count; a++)
            l->found[*a].needs_one_block &= is_member && (starts[*a] < 0 || starts[*a] == start);
    }
}

static int varies(const linker *l, int value)
{
    bool is_local = value < l->kernel->program.length && l->found[value].needs_one_block;
    return is_local || is_uniform(l, value) ? 0 : -1;
}

static void add_link(linker *l, int kind, int x, int y)
{
    *l->next++ = (lk_link){kind, {x, y}, {varies(l, x), varies(l, y)}};
}

static bool squares(const lk_instruction *in)
{
    return in->action == LK_COMPUTE && in->op == LK_MUL && in->arguments[0] == in->arguments[1];
}

static int position_of(const lk_instruction *in, int value)
{
    for (int position = 0; position < in->argument_count; position++)
        if (in->arguments[position] == value)
            return position;
    return -1;
}

/* Returns whether its value is stored. An accumulation's is its running sums. */
static bool add_member(linker *l, int i, int held)
{
    const lk_instruction *in = &l->code[i];
    const int *arguments = in->arguments;
    int position = position_of(in, held), last = in->argument_count - 1;
    if (position < 0)
        add_link(l, LK_LINK_LOAD, arguments[position = 0], i);
    if (in->action == LK_ACCUMULATE)
        add_link(l, LK_LINK(in->op, 1), i, i);
    else if (squares(in))
        add_link(l, LK_LINK_SQUARE, i, i);
    else
        add_link(l, LK_LINK(in->op, position), arguments[position == 0 && last > 0],
                 arguments[position == 2 ? 1 : last]);

    int next = successor(l, i);
    int handed_on =
        next < 0 || position_of(&l->code[next], i) < 0 ? 0 : 1 + squares(&l->code[next]);
    bool is_stored = in->action == LK_ACCUMULATE || l->uses[i] > handed_on;
    if (is_stored)
        add_link(l, LK_LINK_STORE, i, i);
    return is_stored;
}

lk_chaining *lk_find_chains(const lk_kernel *kernel, const bool *per_row, int streams,
                            lk_region *region)
{
    const lk_program *program = &kernel->program;
    linker l = {.kernel = kernel, .code = program->code, .per_row = per_row};
    int members = 0;
    for (const lk_instruction *in = l.code; in < l.code + program->length; in++) {
        members += can_be_chained(&l, (int)(in - l.code));
        for (int a = 0; a < in->argument_count; a++)
            l.uses[in->arguments[a]]++;
    }
    lk_chaining *found = l.found = lk_region_alloc(region, program->length, sizeof *found);
    l.next = lk_region_alloc(region, LINKS_IN_MEMBER * members + streams + 1, sizeof *l.next);
    if (!found || !l.next)
        return NULL;
    find_single_blocks(&l);

    const lk_link *first = l.next;
    for (int i = 0, held = -1, linked = 0, fetched = 0; i < program->length; i++) {
        if (!can_be_chained(&l, i))
            continue;
        /* Evenly spaced, so that memory and arithmetic overlap. */
        for (linked++; fetched * members < linked * streams; fetched++)
            add_link(&l, LK_LINK_PREFETCH, program->length + fetched, i);
        found[i].is_member = true;
        found[i].stays_in_registers = !add_member(&l, i, held);
        held = i;
        if (successor(&l, i) < 0) {
            add_link(&l, LK_LINK_END, i, i);
            found[i].ends = first;
            first = l.next;
            held = -1;
        }
    }
    return found;
}

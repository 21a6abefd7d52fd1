/* A chain becomes a loop over groups of vectors. Where the interpreter takes a link's other
 * arguments from memory, this keeps in registers those that are needed soonest.
 *
 * rdi points to the values, rdx counts the bytes that are done, and rsi is their total. */
#include "core/cpu/jit.h"

#include <limits.h>

enum { NONE = -1, NEVER = INT_MAX };

/* What a group of registers holds. */
typedef struct register_group {
    int value;    /* NONE for one that is only handed to the next link */
    int next_use; /* by which link */
    bool is_only_copy;
} register_group;

typedef struct allocator {
    lk_assembler *a;
    const lk_link *chain;
    int link;
    register_group groups[LK_JIT_GROUPS], *held;
} allocator;

static int count_reads(const lk_link *link)
{
    return link->kind < LK_LINK_LOAD ? lk_scalar_ops[link->kind / 3].max_inputs - 1
                                     : link->kind == LK_LINK_LOAD;
}

static int next_use(const allocator *r, int value)
{
    for (int i = r->link + 1; r->chain[i].kind != LK_LINK_END; i++)
        for (int other = 0; other < count_reads(&r->chain[i]); other++)
            if (r->chain[i].others[other] == value)
                return i;
    return NEVER;
}

static int in_registers(const allocator *r, const register_group *g)
{
    return (int)(g - r->groups) * LK_JIT_VECTORS;
}

static int in_memory(const allocator *r, int base, int value, bool varies)
{
    /* mov base, [rdi + ...] */
    lk_x86_bytes(r->a, base == LK_AT_RCX ? "\x48\x8B\x8F" : "\x48\x8B\x87");
    lk_x86_number(r->a, value * sizeof(void *), 4);
    return varies ? base + LK_PLUS_RDX : base;
}

static void move(const allocator *r, void (*how)(lk_assembler *a, int reg, int memory),
                 const register_group *g, bool varies)
{
    int memory = in_memory(r, LK_AT_RAX, g->value, varies);
    for (int v = 0; v < LK_JIT_VECTORS; v++)
        how(r->a, in_registers(r, g) + v, lk_jit_vector(r->a, memory, v));
}

/* Takes the group that is needed last, if that is after `link`. It is then in use until released.
 */
static register_group *allocate(allocator *r, int link)
{
    register_group *chosen = r->groups;
    LK_EACH (other, r->groups, LK_JIT_GROUPS)
        chosen = other->next_use > chosen->next_use ? other : chosen;
    if (chosen->next_use <= link)
        return NULL;
    if (chosen->is_only_copy && chosen->next_use != NEVER)
        move(r, lk_x86_store, chosen, false);
    *chosen = (register_group){NONE, r->link, false};
    return chosen;
}

static void release(const allocator *r, register_group *g)
{
    if (g)
        g->next_use = next_use(r, g->value);
}

/* NULL for an argument that is better read where it lies. */
static register_group *fetch(allocator *r, const lk_link *link, int other)
{
    int value = link->others[other];
    LK_EACH (g, r->groups, LK_JIT_GROUPS)
        if (g->value == value)
            return g;
    register_group *g = allocate(r, link->kind == LK_LINK_LOAD ? r->link : next_use(r, value));
    if (g) {
        g->value = value;
        move(r, lk_x86_load, g, link->varies[other]);
    }
    return g;
}

static void compile_approximation(allocator *r, lk_scalar_op op)
{
    int x = in_registers(r, r->held);
    release(r, r->held);
    r->held = allocate(r, r->link);
    register_group *first = allocate(r, r->link), *second = allocate(r, r->link);
    lk_jit_approximate(r->a, op, in_registers(r, r->held), x,
                       (int[]){in_registers(r, first), in_registers(r, second)});
    release(r, first);
    release(r, second);
}

static void compile_op(allocator *r, const lk_link *link, lk_scalar_op op)
{
    int count = count_reads(link), held = in_registers(r, r->held), others[2] = {held, held};
    register_group *fetched[2] = {NULL};
    r->held->next_use = r->link;
    for (int i = 0; i < count; i++)
        fetched[i] = fetch(r, link, i);
    release(r, r->held);
    for (int i = 0; i < count; i++)
        release(r, fetched[i]);
    r->held = allocate(r, r->link);

    lk_jit_set_constants(r->a, op);
    for (int i = 0; i < count; i++)
        others[i] = fetched[i]
                        ? in_registers(r, fetched[i])
                        : in_memory(r, i ? LK_AT_RCX : LK_AT_RAX, link->others[i], link->varies[i]);
    int position = op == LK_ADD || op == LK_MUL ? 0 : link->kind % 3; /* which spares a load */
    lk_jit_apply(r->a, op, in_registers(r, r->held), position == 0 ? held : others[0],
                 position == 1 ? held : others[position == 2], position == 2 ? held : others[1]);
}

static void compile_link(allocator *r, const lk_link *link)
{
    lk_scalar_op op = link->kind == LK_LINK_SQUARE ? LK_MUL : link->kind / 3;
    int value = link->others[0];
    if (link->kind == LK_LINK_LOAD) {
        release(r, r->held);
        r->held = fetch(r, link, 0);
    } else if (link->kind == LK_LINK_STORE) { /* what only this chain reads can wait */
        *r->held = (register_group){value, next_use(r, value), .is_only_copy = !link->varies[0]};
        if (link->varies[0])
            move(r, lk_x86_store, r->held, true);
    } else if (link->kind == LK_LINK_PREFETCH) {
        int memory = in_memory(r, LK_AT_RAX, value, true);
        for (int at = 0; at < LK_JIT_VECTORS * r->a->vector_bytes; at += LK_CACHE_LINE)
            lk_x86_prefetch(r->a, memory + at);
    } else if (op == LK_EXP || op == LK_TANH || op == LK_ERF) {
        compile_approximation(r, op);
    } else {
        compile_op(r, link, op);
    }
}

int64_t lk_jit_compile_chain(lk_assembler *a, const lk_simd *simd, const lk_link *chain)
{
    int64_t start = a->length = lk_round_up(a->length, LK_CACHE_LINE);
    a->lane_bytes = simd->size;
    a->vector_bytes = simd->width * simd->size;
    lk_x86_bytes(a, "\xF3\x0F\x1E\xFA" /* endbr64 */
                    "\x31\xD2");       /* xor edx, edx */
    int64_t top = a->length;
    allocator r = {.a = a, .chain = chain, .held = r.groups};
    LK_EACH (g, r.groups, LK_JIT_GROUPS)
        *g = (register_group){NONE, NEVER, false};
    for (; chain[r.link].kind != LK_LINK_END; r.link++)
        compile_link(&r, &chain[r.link]);
    lk_x86_bytes(a, "\x48\x81\xC2"); /* add rdx, ... */
    lk_x86_number(a, LK_JIT_VECTORS * a->vector_bytes, 4);
    lk_x86_bytes(a, "\x48\x39\xF2" /* cmp rdx, rsi */
                    "\x0F\x8C");   /* jl ... */
    lk_x86_number(a, top - a->length - 4, 4);
    lk_x86_bytes(a, "\xC5\xF8\x77" /* vzeroupper */
                    "\xC3");       /* ret */
    return start;
}

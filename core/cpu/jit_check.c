/* Checks generated code against the interpreter, before any result depends on it. */
#include "core/cpu/cpu.h"
#include "core/cpu/jit.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

/* A value fills a block and more, so that both loops of the interpreter run. */
enum {
    VECTORS = LK_CHAIN_VECTORS + LK_JIT_VECTORS,
    MOST_ELEMENTS = VECTORS * LK_CACHE_LINE / sizeof(float)
};
enum { HELD, FIRST, SECOND, UNIFORM, RESULT, VALUES };

typedef struct subject {
    const lk_simd *simd;
    lk_dtype dtype;
} subject;

typedef struct short_chain {
    lk_link links[5];
} short_chain;

/* Between them, the chains around the links have every other kind of link. */
static bool chain_around(const subject *t, int kind, bool uniform, short_chain *chain)
{
    *chain = (short_chain){{{LK_LINK_LOAD, {HELD}, {-1}},
                            {LK_LINK_PREFETCH, {RESULT}, {-1}},
                            {kind, {uniform ? UNIFORM : FIRST, SECOND}, {uniform ? 0 : -1, -1}},
                            {LK_LINK_STORE, {RESULT}, {-1}},
                            {.kind = LK_LINK_END}}};
    return kind >= LK_LINK_LOAD
               ? kind == LK_LINK_SQUARE
               : lk_has_link(kind / 3, t->dtype) && kind % 3 < lk_scalar_ops[kind / 3].max_inputs;
}

static void compile_chains(lk_assembler *a, const void *context)
{
    const subject *t = context;
    short_chain chain;
    for (int i = 0; i < 2 * LK_LINK_END; i++)
        if (chain_around(t, i / 2, i % 2, &chain))
            lk_jit_compile_chain(a, t->simd, chain.links);
}

/* Even the shortest has every pair of these in its first two values. */
static void fill(const subject *t, int value, void *lanes)
{
    static const double specials[] = {NAN, 0, -0.0, -1.5, 0.3, INFINITY};
    enum { SPECIALS = LK_COUNT(specials) };
    double numbers[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        int pick = value == HELD ? i : value == FIRST ? i / SPECIALS : i + i / SPECIALS + 1;
        double scale = i < SPECIALS * SPECIALS ? 1 : i / 64.0;
        numbers[i] = value == UNIFORM ? 0.7 : specials[pick % SPECIALS] * scale;
    }
    t->simd->load(lanes, numbers, LK_F64, 1, VECTORS * t->simd->width);
}

static bool gives_the_same(const subject *t, const lk_link *chain, lk_compiled_chain *compiled,
                           const void **values)
{
    int64_t count = VECTORS * t->simd->width;
    double results[2][MOST_ELEMENTS];
    for (int way = 0; way < 2; way++) {
        void *lanes = memset((void *)values[RESULT], 0x55, count * t->simd->size);
        if (way == 0)
            compiled(values, count * t->simd->size);
        else
            t->simd->run_chain(chain, values, 0, count);
        t->simd->store(lanes, results[way], LK_F64, 1, count);
    }
    bool same = true;
    for (int64_t i = 0; i < count; i++) {
        double x = results[0][i], y = results[1][i];
        same &= isnan(y) ? isnan(x) : x == y && !signbit(x) == !signbit(y);
    }
    return same;
}

bool lk_jit_matches_interpreter(const lk_simd *simd, lk_dtype dtype)
{
    const subject t = {simd, dtype};
    lk_assembler code, counted = {0};
    if (!lk_jit_assemble(&code, compile_chains, &t))
        return false;
    fenv_t hosts; /* whose traps and flags the NaNs must leave alone */
    feholdexcept(&hosts);
    _Alignas(LK_CACHE_LINE) char lanes[VALUES][VECTORS * LK_CACHE_LINE];
    const void *values[VALUES];
    for (int value = 0; value < VALUES; value++) {
        fill(&t, value, lanes[value]);
        values[value] = lanes[value];
    }
    bool matches = true;
    short_chain chain;
    for (int i = 0; matches && i < 2 * LK_LINK_END; i++)
        if (chain_around(&t, i / 2, i % 2, &chain)) {
            uint8_t *start = code.code + lk_jit_compile_chain(&counted, simd, chain.links);
            matches = gives_the_same(&t, chain.links, (lk_compiled_chain *)start, values);
        }
    fesetenv(&hosts);
    lk_jit_release(&code);
    return matches;
}

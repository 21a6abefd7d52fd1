/* Random graphs give the same results however they are fused, and wherever their values lie. */
#include "tests/support/rig.h"

enum { STATES = 3, MAX_STEPS = 200, MAX_RESULTS = STATES + 2 * MAX_STEPS };

/* Values are n x n, or broadcast to that. They are whole numbers, so sums are exact. */
typedef struct generator {
    rig r;
    int64_t n;
    int64_t reach; /* how far back operands are picked: 1 makes chains, and more makes width */
    lk_value values[STATES + MAX_STEPS], results[MAX_RESULTS]; /* both start with the states */
    int value_count, result_count;
} generator;

static lk_value pick_state(const generator *m)
{
    return m->values[random_integer(0, STATES - 1)];
}

static lk_value pick(const generator *m)
{
    if (random_integer(0, 5) == 0)
        return pick_state(m);
    return m->values[m->value_count - random_integer(1, lk_imin(m->reach, m->value_count))];
}

static lk_value square(const generator *m, lk_value x)
{
    return lk_expand(m->r.g, x, LK_SHAPE(m->n, m->n));
}

static lk_value random_map(const generator *m, lk_value a, lk_value b)
{
    static const lk_dtype detours[] = {LK_F32, LK_I64, LK_I32, LK_I8, LK_BOOL};
    lk_graph *g = m->r.g;
    switch (random_integer(0, 9)) {
    case 0: return lk_add(g, a, b);
    case 1: return lk_sub(g, a, b);
    case 2: return lk_max(g, a, b);
    case 3: return lk_neg(g, a);
    case 4: return lk_copy(g, a);
    case 5: return lk_clamp(g, lk_mul(g, a, b), -50, 50);
    case 6: return lk_select(g, lk_less(g, a, b), pick(m), b);
    case 7: return lk_add(g, a, lk_cast(g, lk_index(g, b->shape), LK_F64));
    case 8: {
        lk_value half = lk_cast(g, lk_cast(g, a, LK_F32), LK_BF16);
        return lk_cast(g, lk_cast(g, half, LK_F32), LK_F64);
    }
    default: return lk_cast(g, lk_cast(g, a, detours[random_integer(0, 4)]), LK_F64);
    }
}

static lk_value random_barrier(const generator *m, lk_value a, lk_value b)
{
    lk_graph *g = m->r.g;
    int axis = (int)random_integer(0, 1);
    int64_t cut = random_integer(0, m->n - 1);
    lk_axes axes = (lk_axes)random_integer(1, 3);
    a = square(m, a);
    b = square(m, b);
    switch (random_integer(0, 6)) {
    case 0: return lk_transpose(g, a);
    case 1: return lk_slice(g, a, axis, cut, 1);
    case 2: return lk_clamp(g, lk_sum(g, a, axes), -999, 999);
    case 3: return lk_reduce_max(g, a, axes);
    case 4: return lk_all_reduce(g, a);
    case 5: return lk_clamp(g, lk_matmul(g, a, b, NULL), -50, 50);
    default: {
        lk_value parts[] = {lk_slice(g, a, axis, cut, m->n - cut), lk_slice(g, b, axis, 0, cut)};
        return lk_concat(g, parts, 2, axis);
    }
    }
}

static void random_assignment(generator *m, lk_value x)
{
    lk_graph *g = m->r.g;
    lk_value state = pick_state(m), other = pick_state(m);
    int axis = (int)random_integer(0, 1);
    switch (random_integer(0, 6)) {
    case 0: lk_assign(g, state, x); break;
    case 1: lk_assign(g, lk_transpose(g, state), x); break;
    case 2: lk_assign(g, state, lk_transpose(g, state)); break;
    case 3: lk_assign(g, state, lk_add(g, state, x)); break;
    case 4: /* a shift, which overlaps its source if the two states are one */
        lk_assign(g, lk_slice(g, state, axis, 1, m->n - 1), lk_slice(g, other, axis, 0, m->n - 1));
        break;
    case 5: {
        lk_value saved = lk_copy(g, state);
        lk_assign(g, state, other);
        lk_assign(g, other, saved);
        break;
    }
    default: m->results[m->result_count++] = rig_keep(&m->r, x);
    }
}

static void generate(generator *m, int seed)
{
    static const int64_t sides[] = {1, 2, 3, 7, 25}, reaches[] = {1, 3, 10, MAX_STEPS};
    seed_random(seed);
    m->n = sides[random_integer(0, LK_COUNT(sides) - 1)];
    m->reach = reaches[random_integer(0, LK_COUNT(reaches) - 1)];
    for (int i = 0; i < STATES; i++)
        m->values[i] = m->results[i] =
            rig_input(&m->r, LK_F64, LK_SHAPE(m->n, m->n), random_small_integers(m->n * m->n));
    m->value_count = m->result_count = STATES;

    /* Where interruptions are rare, groups grow to their limits in size and number. */
    int64_t rarity = seed % 4 ? 3 : 60;
    for (int64_t steps = random_integer(3, seed % 4 ? 40 : MAX_STEPS); steps > 0; steps--) {
        lk_value a = pick(m), b = pick(m);
        int64_t kind = random_integer(0, rarity);
        if (kind == 0) {
            random_assignment(m, a);
            continue;
        }
        lk_value value = kind == 1 ? random_barrier(m, a, b) : random_map(m, a, b);
        m->values[m->value_count++] = value;
    }
    for (int i = STATES; i < m->value_count; i++)
        if (i == m->value_count - 1 || random_integer(0, 4) == 0)
            m->results[m->result_count++] = rig_keep(&m->r, m->values[i]);
}

static void compare_on_random_graphs(bool poison)
{
    for (int seed = 0; seed < (tests_a_gpu() ? 30 : 1500); seed++) {
        generator fused = {.r = rig_open(1)}, plain = {.r = rig_open_reference()};
        fused.r.device->poison = poison;
        note_case("seed %d", seed);
        generate(&fused, seed);
        generate(&plain, seed);
        rig_run(&fused.r);
        rig_run(&plain.r);
        for (int i = 0; i < plain.result_count; i++)
            assert_same(rig_read(&fused.r, fused.results[i]), rig_read(&plain.r, plain.results[i]),
                        lk_size(plain.results[i]));
        rig_close(&fused.r);
        rig_close(&plain.r);
        lk_region_free(&test_region);
    }
}

static void fused_equals_unfused(void)
{
    compare_on_random_graphs(false);
}

static void poisoned_equals_unfused(void)
{
    compare_on_random_graphs(true);
}

int main(void)
{
    TEST(fused_equals_unfused);
    TEST(poisoned_equals_unfused);
    return run_added_tests();
}

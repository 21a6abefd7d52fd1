/* The scan against the same body built once for each step, and what it costs. */
#include "tests/support/rig.h"

enum { WIDTH = 3, STATES = 2 };
enum { SEQUENCE, WEIGHT, BIAS, START, INPUTS };

/* A body takes the step's entry of the sequence as `x`, and may use the inputs as they are. */
typedef struct recurrence {
    const char *name;
    lk_value (*step)(lk_graph *g, const lk_value *in, lk_value x, lk_value *state);
} recurrence;

static lk_value gated(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    lk_value gates[WIDTH];
    lk_split(g, lk_linear(g, lk_add(g, x, state[0]), in[WEIGHT], in[BIAS]), 1, WIDTH, gates);
    state[1] = lk_add(g, lk_mul(g, lk_sigmoid(g, gates[0]), state[1]), lk_mul(g, gates[1], x));
    state[0] = lk_mul(g, lk_sigmoid(g, gates[2]), lk_tanh(g, state[1]));
    return state[0];
}

static lk_value swapping(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    (void)g, (void)in;
    lk_value oldest = state[0];
    state[0] = state[1];
    state[1] = x;
    return oldest;
}

static lk_value unchanging(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    (void)x;
    state[0] = lk_exp(g, in[START]);
    return lk_square(g, in[START]);
}

static lk_value tied(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    lk_value hidden = lk_softmax(g, lk_linear(g, state[0], in[WEIGHT], lk_sum_rows(g, x)));
    state[0] = lk_add(g, lk_matmul(g, hidden, in[WEIGHT], in[BIAS]), state[1]);
    return lk_concat(g, (lk_value[]){x, lk_slice(g, hidden, 1, 1, 2), in[START]}, 3, 1);
}

static lk_value running_mean(lk_graph *g, lk_value *state, void *sequence)
{
    return *state = lk_scale(g, lk_add(g, *state, lk_this_step(g, sequence)), 0.5);
}

/* The inner scan is unrolled only where the outer one is not. */
static lk_value nesting(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    lk_value sequence = lk_transpose(g, lk_add(g, lk_sin(g, state[0]), x));
    lk_value start = lk_reshape(g, lk_slice(g, in[START], 1, 0, 1), LK_SHAPE(lk_dim(x, 0)));
    lk_recurrence inner = {WIDTH, true, &start, 1, running_mean, (void *)sequence};
    return state[0] = lk_transpose(g, lk_scan(g, &inner));
}

static lk_value attending(lk_graph *g, const lk_value *in, lk_value x, lk_value *state)
{
    lk_value keys = lk_permute(g, in[SEQUENCE], (int[]){1, 0, 2});
    lk_value query = lk_reshape(g, lk_linear(g, state[0], in[WEIGHT], in[BIAS]),
                                LK_SHAPE(lk_dim(x, 0), 1, WIDTH));
    lk_value seen = lk_attention(g, query, keys, keys, NULL, 1, false);
    state[0] = lk_tanh(g, lk_add(g, x, lk_reshape(g, seen, x->shape)));
    return state[0];
}

static const recurrence recurrences[] = {
    {"gated", gated}, {"swapping", swapping},   {"unchanging", unchanging},
    {"tied", tied},   {"attending", attending},
};

typedef struct trial {
    const recurrence *recurrence;
    int64_t steps, rows;
    bool reverse;
    lk_value in[INPUTS];
} trial;

typedef lk_value form(lk_graph *g, trial *t, lk_value *states);

static lk_value body(lk_graph *g, lk_value *states, void *context)
{
    const trial *t = context;
    return t->recurrence->step(g, t->in, lk_this_step(g, t->in[SEQUENCE]), states);
}

static lk_value scanned(lk_graph *g, trial *t, lk_value *states)
{
    return lk_scan(g, &(lk_recurrence){t->steps, t->reverse, states, STATES, body, t});
}

static lk_value unrolled(lk_graph *g, trial *t, lk_value *states)
{
    lk_value *outputs = lk_graph_alloc(g, t->steps, sizeof(lk_value));
    assert_non_null(outputs);
    for (int64_t i = 0; i < t->steps; i++) {
        int64_t step = t->reverse ? t->steps - 1 - i : i;
        lk_value x = lk_reshape(g, lk_slice(g, t->in[SEQUENCE], 0, step, 1), states[0]->shape);
        lk_value y = t->recurrence->step(g, t->in, x, states);
        outputs[step] = lk_reshape(g, y, lk_shape_batch(1, &y->shape));
    }
    return lk_concat(g, outputs, (int)t->steps, 0);
}

static lk_value random_input(rig *r, lk_shape shape)
{
    return rig_input(r, LK_F64, shape, random_reals(lk_shape_size(&shape), -1, 1));
}

/* Two layers, so that one loop reads what another left. The result follows the gradients. */
static void build(rig *r, trial t, form *layer, lk_value *outcomes)
{
    lk_graph *g = r->g;
    seed_random(1);
    t.in[SEQUENCE] = random_input(r, LK_SHAPE(t.steps, t.rows, WIDTH));
    t.in[WEIGHT] = random_input(r, LK_SHAPE(WIDTH, WIDTH));
    t.in[BIAS] = random_input(r, LK_SHAPE(WIDTH));
    t.in[START] = random_input(r, LK_SHAPE(t.rows, WIDTH));
    trial second = t;
    second.reverse = !t.reverse;
    lk_value y = layer(g, &t, (lk_value[]){t.in[START], lk_sin(g, t.in[START])});
    second.in[SEQUENCE] = lk_slice(g, y, 2, 0, WIDTH);
    y = layer(g, &second, (lk_value[]){t.in[START], t.in[START]});
    outcomes[INPUTS] = rig_keep(r, y);
    lk_value loss = lk_sum_all(g, lk_mul(g, y, random_input(r, y->shape)));
    for (int i = 0; i < INPUTS; i++) /* so that each has a gradient */
        loss = lk_add(g, loss, lk_sum_all(g, t.in[i]));
    rig_keep_gradients(r, loss, t.in, INPUTS, outcomes);
}

static void matches_the_unrolled_steps(const void *row)
{
    for (int i = 0; i < 4 * 3 * 2; i++) {
        trial t = {row, .steps = 1 + i % 4, .rows = i / 4 % 3, .reverse = i / 12};
        note_case("%d steps of %d rows, reverse %d", (int)t.steps, (int)t.rows, t.reverse);
        rig r = rig_open(1), reference = rig_open_reference();
        r.device->poison = true;
        lk_value outcomes[INPUTS + 1], expected[INPUTS + 1];
        build(&r, t, scanned, outcomes);
        build(&reference, t, unrolled, expected);
        rig_run(&r);
        rig_run(&r); /* sums over the steps must start from zero */
        rig_run(&reference);
        for (int o = 0; o <= INPUTS; o++)
            assert_close(rig_read(&r, outcomes[o]), rig_read(&reference, expected[o]),
                         lk_size(expected[o]), 1e-12);
        rig_close(&r);
        rig_close(&reference);
    }
}

typedef struct cost {
    int64_t nodes, arena_bytes, kernels, matmuls;
} cost;

/* The CPU's back end, but that it notes the addresses that each kernel was prepared for. */
static const lk_backend *cpu_backend;
static lk_kernel prepared[256];
static int prepared_count;

static lk_status note_and_prepare(lk_device *device, lk_compiled_plan *compiled, lk_kernel *kernel)
{
    LK_TRY(cpu_backend->prepare(device, compiled, kernel));
    assert_in_range(prepared_count, 0, LK_COUNT(prepared) - 1);
    prepared[prepared_count] = *kernel;
    prepared[prepared_count++].operands =
        lk_region_copy(&test_region, kernel->operands, kernel->operand_count, sizeof(lk_tensor));
    return LK_OK;
}

static lk_status check_alignment(lk_device *device, const lk_kernel *kernel)
{
    (void)device;
    const lk_kernel *first = prepared;
    while (first->state != kernel->state)
        first++;
    for (int o = 0; kernel->state && o < kernel->operand_count; o++)
        assert_true(__builtin_ctzl((uintptr_t)kernel->operands[o].data | LK_ALIGNMENT) >=
                    __builtin_ctzl((uintptr_t)first->operands[o].data | LK_ALIGNMENT));
    return LK_OK;
}

static cost cost_of(const recurrence *row, int64_t steps, int64_t rows)
{
    rig r = rig_open_reference();
    r.device->unfused = false;
    r.g->attention = &r.device->attention;
    cpu_backend = r.device->backend;
    lk_backend noting = *cpu_backend;
    noting.prepare = note_and_prepare;
    r.device->backend = &noting;
    prepared_count = 0;

    lk_value outcomes[INPUTS + 1];
    build(&r, (trial){row, .steps = steps, .rows = rows}, scanned, outcomes);
    rig_run(&r);
    lk_compiled_plan compiled = {0};
    compiled.kernels = (lk_kernel *)lk_plan_kernels(r.plan, &compiled.count);
    assert_ok(lk_compiled_plan_walk(r.device, &compiled, 0, compiled.count, check_alignment));
    cost c = {r.g->count, lk_plan_arena_bytes(r.plan), compiled.count};
    for (int i = 0; i < compiled.count; i++)
        c.matmuls += compiled.kernels[i].op == LK_OP_MATMUL || compiled.kernels[i].matmul_operands
                         ? compiled.kernels[i].iterations
                         : 0;
    rig_close(&r);
    return c;
}

static void only_memory_grows_with_the_length(const void *row)
{
    cost few = cost_of(row, 20, 5), many = cost_of(row, 200, 5);
    assert_int_equal(many.nodes, few.nodes);
    assert_int_equal(many.kernels, few.kernels);
    assert_in_range(many.arena_bytes, few.arena_bytes, 10 * few.arena_bytes);
}

static void a_weights_gradient_is_one_product(void)
{
    int64_t layers = 2, steps = 7;
    assert_int_equal(cost_of(&recurrences[0], steps, 2).matmuls, layers * (2 * steps + 1));
}

static int64_t graph_bytes_of_a_stack(int layers)
{
    rig r = rig_open(1);
    lk_value start = random_input(&r, LK_SHAPE(2, WIDTH)), gradient = NULL;
    lk_value x = random_input(&r, LK_SHAPE(4, 2, WIDTH));
    trial t = {&recurrences[1], .steps = 4, .in = {x}};
    for (int i = 0; i < layers; i++)
        t.in[SEQUENCE] = scanned(r.g, &t, (lk_value[]){start, start});
    rig_keep_gradients(&r, lk_sum_all(r.g, t.in[SEQUENCE]), &x, 1, &gradient);
    assert_ok(r.g->status);
    int64_t bytes = lk_region_bytes(&r.g->region);
    rig_close(&r);
    return bytes;
}

static void a_graph_grows_in_proportion_to_its_scans(void)
{
    int64_t few = graph_bytes_of_a_stack(32);
    assert_in_range(graph_bytes_of_a_stack(8 * 32), 7 * few, 9 * few);
}

static void a_scan_that_nothing_reads_does_not_run(void)
{
    rig r = rig_open(1);
    lk_value x = random_input(&r, LK_SHAPE(2, WIDTH));
    trial t = {&recurrences[1], .steps = 4, .in = {random_input(&r, LK_SHAPE(4, 2, WIDTH))}};
    scanned(r.g, &t, (lk_value[]){x, x});
    rig_run(&r);
    int count = -1;
    lk_plan_kernels(r.plan, &count);
    assert_int_equal(count, 0);
    rig_close(&r);
}

static lk_value shrinking(lk_graph *g, lk_value *states, void *context)
{
    (void)context;
    return states[0] = lk_sum_all(g, states[0]);
}

static lk_value summing(lk_graph *g, lk_value *states, void *context)
{
    (void)context;
    return lk_all_reduce(g, states[0]);
}

static void assert_refused(lk_recurrence how, const char *words)
{
    lk_graph g = {0};
    lk_value x = lk_input(&g, NULL, LK_F32, LK_SHAPE(3, 2));
    how.states = (lk_value[]){x, x};
    how.state_count = STATES;
    how.context = &(trial){&recurrences[1], .steps = 3, .in = {x}};
    assert_ptr_equal(lk_scan(&g, &how), LK_NONE);
    assert_invalid(g.status, words);
    lk_graph_free(&g);
}

static void bad_scans_are_refused(void)
{
    assert_refused((lk_recurrence){.steps = 0, .body = body}, "at least one step");
    assert_refused((lk_recurrence){.steps = 4, .body = body}, "[3, 2] is not a sequence of");
    assert_refused((lk_recurrence){.steps = 3, .body = summing}, "cannot sum over the ranks");
    assert_refused((lk_recurrence){.steps = 3, .body = shrinking}, "f32 [3, 2] into f32 []");
}

int main(void)
{
    for (const recurrence *row = recurrences; row < recurrences + LK_COUNT(recurrences); row++) {
        add_row_test(matches_the_unrolled_steps, row, "unrolled", row->name);
        add_row_test(only_memory_grows_with_the_length, row, "cost", row->name);
    }
    static const recurrence nested = {"nesting", nesting};
    add_row_test(matches_the_unrolled_steps, &nested, "unrolled", nested.name);
    TEST(a_weights_gradient_is_one_product);
    TEST(a_graph_grows_in_proportion_to_its_scans);
    TEST(a_scan_that_nothing_reads_does_not_run);
    TEST(bad_scans_are_refused);
    return run_added_tests();
}

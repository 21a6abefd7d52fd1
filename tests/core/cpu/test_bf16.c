/* The kernels for bf16 against those in f64: widened, on emulated bf16 instructions, and on real
 * ones where the processor has them. */
#include "core/base/half.h"
#include "core/cpu/cpu.h"
#include "tests/support/rig.h"

static const struct form {
    const char *name, *variable;
} forms[] = {{"emulated_avx512_bf16", "LOCKSTEP_DEBUG"},
             {"emulated_amx", "LOCKSTEP_DEBUG"},
             {"portable", "LOCKSTEP_ISA"},
             {"avx2", "LOCKSTEP_ISA"},
             {"avx512", "LOCKSTEP_ISA"},
             {"avx512_bf16", "LOCKSTEP_ISA"},
             {"amx", "LOCKSTEP_ISA"}};

static rig open_form(const struct form *form, int threads)
{
    rig r = {.g = lk_region_alloc(&test_region, 1, sizeof *r.g)};
    setenv(form->variable, form->name, true);
    lk_status status = lk_cpu_open(threads, &r.device);
    unsetenv(form->variable);
    if (status != LK_OK && strstr(lk_error_message(), "this processor runs only"))
        skip();
    assert_ok(status);
    assert_non_null(strstr(r.device->kind.text, form->name));
    r.device->poison = true;
    r.g->attention = &r.device->attention;
    r.g->autocast = LK_BF16;
    return r;
}

enum { MOST_INPUTS = 3 };

typedef struct problem {
    lk_value (*build)(lk_graph *g, const lk_value *in, const struct problem *p);
    lk_shape shapes[MOST_INPUTS];
    lk_window window;
    int option;
    double tolerance; /* 0: the sums are exact, and only rounded once */
} problem;

/* The result comes first, and then the gradients. */
static int solve(rig *r, const problem *p, lk_dtype dtype, bool integers, lk_value *kept)
{
    lk_value in[MOST_INPUTS] = {0};
    int count = 0;
    seed_random(1);
    for (; count < MOST_INPUTS && p->shapes[count].rank > 0; count++) {
        int64_t size = lk_shape_size(&p->shapes[count]);
        in[count] = rig_input(r, dtype, p->shapes[count],
                              integers ? random_small_integers(size) : random_reals(size, -1, 1));
    }
    lk_value y = p->build(r->g, in, p);
    assert_ok(r->g->status);
    lk_value dy = rig_input(r, dtype, y->shape, random_small_integers(lk_size(y)));
    kept[0] = rig_keep(r, y);
    rig_keep_gradients(r, lk_mul(r->g, y, dy), in, count, kept + 1);
    rig_run(r);
    return 1 + count;
}

static void check(const struct form *form, const problem *p)
{
    note_case("%s and %s, option %d", lk_shape_text(p->shapes[0]).text,
              lk_shape_text(p->shapes[1]).text, p->option);
    lk_value got[1 + MOST_INPUTS], expected[1 + MOST_INPUTS];
    bool integers = !p->tolerance || p->window.rank > 0;
    rig r = open_form(form, 1), reference = rig_open_reference();
    int count = solve(&r, p, LK_F32, integers, got);
    solve(&reference, p, LK_F64, integers, expected);
    for (int i = 0; i < count; i++) {
        double *x = rig_read(&r, got[i]), *exact = rig_read(&reference, expected[i]);
        for (int64_t at = 0; at < lk_size(got[i]); at++)
            if (!p->tolerance && x[at] != exact[at])
                exact[at] = lk_from_bf16(lk_to_bf16((float)exact[at]));
        assert_close(x, exact, lk_size(got[i]), p->tolerance);
    }
    rig_close(&reference);
    rig_close(&r);
}

/* With real numbers, whose sums depend on their order. */
static void check_threads(const struct form *form, const problem *p)
{
    lk_value got[1 + MOST_INPUTS], expected[1 + MOST_INPUTS];
    rig alone = open_form(form, 1), many = open_form(form, 13);
    int count = solve(&alone, p, LK_F32, false, expected);
    solve(&many, p, LK_F32, false, got);
    const lk_cpu *cpu = (lk_cpu *)many.device;
    assert_true(cpu->bf16_is_started || !cpu->bf16);
    for (int i = 0; i < count; i++)
        assert_memory_equal(rig_read(&many, got[i]), rig_read(&alone, expected[i]),
                            lk_size(got[i]) * sizeof(double));
    rig_close(&many);
    rig_close(&alone);
}

static lk_value matmul(lk_graph *g, const lk_value *in, const problem *p)
{
    return lk_matmul(g, p->option & 1 ? lk_transpose(g, in[0]) : in[0],
                     p->option & 2 ? lk_transpose(g, in[1]) : in[1], in[2]);
}

static problem matmul_of(int64_t m, int64_t k, int64_t n, int option)
{
    return (problem){matmul,
                     {option & 1 ? LK_SHAPE(k, m) : LK_SHAPE(m, k),
                      option & 2 ? LK_SHAPE(n, k) : LK_SHAPE(k, n),
                      option & 4 ? LK_SHAPE(n) : (lk_shape){0}},
                     .option = option};
}

static void matmuls(const void *form)
{
    static const int64_t sizes[][3] = {{1, 1, 1},    {1, 33, 17},    {9, 16, 31},   {32, 32, 32},
                                       {47, 65, 48}, {17, 1059, 19}, {261, 18, 290}};
    for (int i = 0; i < LK_COUNT(sizes); i++)
        for (int option = 0; option < 8; option++) {
            problem p = matmul_of(sizes[i][0], sizes[i][1], sizes[i][2], option);
            check(form, &p);
        }
    check(form, &(problem){matmul, {{3, {3, 270, 21}}, {3, {3, 21, 259}}}});
    problem p = matmul_of(131, 1100, 97, 6);
    check_threads(form, &p);
}

static lk_value multiply_state(lk_graph *g, lk_value *state, void *weight)
{
    return *state = lk_tanh(g, lk_matmul(g, *state, weight, NULL));
}

static lk_value recurrence(lk_graph *g, const lk_value *in, const problem *p)
{
    lk_value state = in[0];
    return lk_scan(g, &(lk_recurrence){.steps = p->option,
                                       .states = &state,
                                       .state_count = 1,
                                       .body = multiply_state,
                                       .context = (void *)lk_scale(g, in[1], 0.0625)});
}

static void a_weight_stays_packed_through_a_scan(const void *form)
{
    problem p = {recurrence, {{2, {20, 290}}, {2, {290, 290}}}, .option = 3, .tolerance = 0x1p-4};
    check(form, &p);
    check_threads(form, &p);
}

static lk_value conv(lk_graph *g, const lk_value *in, const problem *p)
{
    return lk_conv(g, in[0], in[1], NULL, &p->window);
}

/* Strides and padding often exceed the kernel, which leaves some phases without taps. */
static problem random_conv(int64_t fewest_channels)
{
    int rank = (int)random_integer(1, 3);
    int64_t channels = random_integer(fewest_channels, 40);
    problem p = {conv,
                 {{rank + 2, {random_integer(1, 3)}},
                  {rank + 2, {random_integer(fewest_channels, 40), channels}}},
                 .window = {rank, .groups = 1}};
    lk_window *w = &p.window;
    for (int axis = 0; axis < rank; axis++) {
        p.shapes[1].dims[2 + axis] = w->kernel[axis] = random_integer(1, 5 - rank);
        w->stride[axis] = random_integer(1 + (axis == 1), 3); /* never Winograd's, which rounds */
        w->dilation[axis] = random_integer(1, 2);
        w->before[axis] = random_integer(0, 2);
        w->after[axis] = random_integer(0, 2);
        p.shapes[0].dims[1 + axis] =
            w->dilation[axis] * (w->kernel[axis] - 1) + random_integer(1, 24 / rank / rank);
    }
    p.shapes[0].dims[rank + 1] = channels;
    return p;
}

static void convolutions(const void *form)
{
    problem trials[30];
    for (int i = 0; i < LK_COUNT(trials); i++)
        trials[i] = random_conv(i % 2 ? 16 : 1);
    for (int i = 0; i < LK_COUNT(trials); i++)
        check(form, &trials[i]);
    /* Several boxes and chunks; and several blocks both ways */
    problem boxes = {conv, {{3, {3, 900, 17}}, {3, {18, 17, 3}}}, {1, {3}, {1}, {1}, {1}, {1}, 1}};
    check(form, &boxes);
    check_threads(form, &boxes);
    check(form, &(problem){
                    conv, {{3, {1, 9, 270}}, {3, {260, 270, 2}}}, {1, {2}, {1}, {1}, {1}, {0}, 1}});
}

static lk_value pool(lk_graph *g, const lk_value *in, const problem *p)
{
    return lk_pool(g, lk_cast(g, lk_autocast(g, in[0]), in[0]->dtype), &p->window);
}

/* What converts its images a piece at a time, and beside each the case that cannot. */
static void groups_winograd_and_pools(const void *form)
{
    const lk_window same = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1};
    const problem problems[] = {
        {conv, {{3, {5, 70, 38}}, {3, {42, 19, 3}}}, {1, {3}, {2}, {1}, {1}, {1}, 2}},
        {conv, {{3, {5, 70, 19}}, {3, {19, 1, 3}}}, {1, {3}, {1}, {1}, {1}, {1}, 19}},
        {conv, {{4, {5, 9, 10, 16}}, {4, {32, 16, 3, 3}}}, same, .tolerance = 0x1p-8},
        {conv, {{4, {5, 9, 10, 16}}, {4, {9, 16, 3, 3}}}, same, .tolerance = 0x1p-8},
        {pool, {{4, {3, 7, 6, 19}}}, {2, {2, 2}, {2, 2}, {1, 1}}},
        {pool, {{4, {3, 7, 6, 19}}}, {2, {3, 3}, {2, 2}, {1, 1}}},
        {pool, {{3, {2, 9000, 30}}}, {1, {2}, {2}, {1}}},
    };
    for (int i = 0; i < LK_COUNT(problems); i++)
        check(form, &problems[i]);
}

enum { CAUSAL = 1, MASKED = 2 };

static lk_value attention(lk_graph *g, const lk_value *in, const problem *p)
{
    lk_value first = lk_reshape(g, lk_slice(g, in[1], 2, 0, 1), LK_SHAPE(2, lk_dim(in[1], 1)));
    lk_value mask = p->option & MASKED ? lk_less(g, first, lk_like(g, first, 0)) : NULL;
    return lk_attention(g, in[0], in[1], in[2], mask, 2, p->option & CAUSAL);
}

/* The tolerance is that of the widened kernel in test_attention.c. */
static void attentions(const void *form)
{
    static const int64_t sizes[][4] = {
        {1, 1, 1, 1}, {33, 33, 7, 5}, {70, 45, 16, 32}, {17, 50, 67, 70}, {35, 521, 16, 3}};
    for (int i = 0; i < LK_COUNT(sizes); i++)
        for (int option = 0; option < 4; option++) {
            const int64_t *s = sizes[i];
            problem p = {
                attention,
                {{3, {2, s[0], 2 * s[2]}}, {3, {2, s[1], 2 * s[2]}}, {3, {2, s[1], 2 * s[3]}}},
                .option = option,
                .tolerance = 0x1p-5};
            check(form, &p);
            if (i == 2)
                check_threads(form, &p);
        }
}

static const lk_bf16_kernels *sound;

static void multiply_one_square_less(lk_square_sums sums, bool accumulate, int64_t rows,
                                     const lk_bf16_square *a, const lk_bf16_square *b,
                                     int64_t length)
{
    sound->multiply(sums, accumulate, rows, a, b, length - accumulate);
}

static void wrong_kernels_are_refused(void)
{
    rig r = open_form(forms, 1);
    lk_cpu *cpu = (lk_cpu *)r.device;
    lk_bf16_kernels wrong = *(sound = cpu->bf16);
    wrong.multiply = multiply_one_square_less;
    cpu->bf16 = &wrong;
    lk_value x = rig_input(&r, LK_F32, LK_SHAPE(4, 4), zeros(16));
    rig_keep(&r, lk_matmul(r.g, x, x, NULL));
    assert_int_equal(lk_plan_measure(r.device, r.g, &(int64_t){0}), LK_FAILED);
    assert_non_null(strstr(lk_error_message(), "give wrong results here; LOCKSTEP_ISA=avx512"));
    rig_close(&r);
}

int main(void)
{
    for (const struct form *form = forms; form < forms + LK_COUNT(forms); form++) {
        add_row_test(matmuls, form, "matmuls", form->name);
        add_row_test(a_weight_stays_packed_through_a_scan, form, "scan", form->name);
        add_row_test(convolutions, form, "convolutions", form->name);
        add_row_test(groups_winograd_and_pools, form, "groups_winograd_and_pools", form->name);
        add_row_test(attentions, form, "attentions", form->name);
    }
    TEST(wrong_kernels_are_refused);
    return run_added_tests();
}

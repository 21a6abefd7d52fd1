/* The pool runs each task once, and no result depends on its size. */
#include "core/base/thread_pool.h"
#include "tests/support/rig.h"

#include <stdatomic.h>
#include <unistd.h>

enum { MOST_TASKS = 300, INPUTS = 6 };
static const int team_sizes[] = {1, 2, 3, 5};
static atomic_int starts, strangers, runs[MOST_TASKS];

static void count_start(void)
{
    starts++;
}

static void count_run(const void *threads, int64_t task, int thread)
{
    runs[task]++;
    strangers += thread < 0 || thread >= *(const int *)threads;
}

static void every_task_runs_once(void)
{
    for (const int *size = team_sizes; size < team_sizes + LK_COUNT(team_sizes); size++) {
        lk_thread_pool *pool = NULL;
        assert_ok(lk_thread_pool_create(*size, count_start, &pool));
        for (int count = 0; count < MOST_TASKS; count += 1 + count / 8) {
            lk_thread_pool_run(pool, count, count_run, size);
            for (int task = 0; task < MOST_TASKS; task++)
                assert_int_equal(atomic_exchange(&runs[task], 0), task < count);
        }
        lk_thread_pool_free(pool);
        assert_int_equal(atomic_exchange(&starts, 0), *size - 1);
        assert_int_equal(strangers, 0);
    }
}

static void count_own_run(const void *context, int64_t task, int thread)
{
    (void)context;
    runs[task]++;
    strangers += task != thread;
}

static void each_thread_runs_its_own_task_even_after_sleeping(void)
{
    enum { THREADS = 7 };
    lk_thread_pool *pool = NULL;
    assert_ok(lk_thread_pool_create(THREADS, NULL, &pool));
    for (int round = 0; round < 20; round++) {
        usleep(round % 10 ? 0 : 100000);
        lk_thread_pool_run_on_each(pool, count_own_run, NULL);
        lk_thread_pool_run(pool, THREADS, count_run, &(int){THREADS});
        for (int task = 0; task < THREADS; task++)
            assert_int_equal(atomic_exchange(&runs[task], 0), 2);
    }
    lk_thread_pool_free(pool);
    assert_int_equal(strangers, 0);
}

static atomic_bool may_start;

static void wait_to_start(void)
{
    while (!may_start)
        usleep(1000);
}

static void a_round_does_not_wait_for_absent_threads(void)
{
    lk_thread_pool *pool = NULL;
    assert_ok(lk_thread_pool_create(20, wait_to_start, &pool));
    lk_thread_pool_run(pool, MOST_TASKS, count_own_run, NULL);
    for (int task = 0; task < MOST_TASKS; task++)
        assert_int_equal(atomic_exchange(&runs[task], 0), 1);
    assert_int_equal(atomic_exchange(&strangers, 0), MOST_TASKS - 1);
    may_start = true;
    lk_thread_pool_free(pool);
}

/* Every kind of kernel, each large enough for several tasks. The loss follows the gradients. */
static void run_network(rig *r, lk_value *results)
{
    static const lk_shape shapes[INPUTS] = {
        {4, {67, 12, 12, 3}}, {4, {15, 3, 3, 3}}, {1, {15}},
        {2, {540, 470}},      {2, {470, 10}},     {4, {15, 15, 3, 3}}};
    lk_graph *g = r->g;
    lk_value in[INPUTS];
    seed_random(1);
    for (int i = 0; i < INPUTS; i++)
        in[i] = rig_input(r, LK_F32, shapes[i], random_reals(lk_shape_size(&shapes[i]), -0.1, 0.1));
    lk_window window = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1};
    lk_value x = lk_conv(g, in[0], in[1], in[2], &window);
    x = lk_conv(g, x, in[5], NULL, &window);
    x = lk_normalize(g, x,
                     &(lk_normalization){.axes = LK_FIRST_AXES(3),
                                         .count = lk_like(g, x, 67.0 * 12 * 12),
                                         .weight = in[2]});
    x = lk_pool(g, lk_tanh(g, x), &(lk_window){2, {2, 2}, {2, 2}, {1, 1}});
    x = lk_matmul(g, lk_reshape(g, x, LK_SHAPE(67, 540)), in[3], NULL);
    lk_value loss = lk_sum_all(g, lk_log_softmax(g, lk_matmul(g, x, in[4], NULL)));
    rig_keep_gradients(r, loss, in, INPUTS, results);
    results[INPUTS] = rig_keep(r, loss);
    rig_run(r);
}

static void bits_do_not_depend_on_threads(void)
{
    lk_value expected[INPUTS + 1], results[INPUTS + 1];
    rig alone = rig_open(1);
    run_network(&alone, expected);
    assert_true(isfinite(*rig_read(&alone, expected[INPUTS])));
    for (int t = 1; t < LK_COUNT(team_sizes); t++) {
        rig r = rig_open(team_sizes[t]);
        run_network(&r, results);
        for (int i = 0; i <= INPUTS; i++)
            assert_memory_equal(rig_read(&r, results[i]), rig_read(&alone, expected[i]),
                                lk_size(expected[i]) * sizeof(double));
        rig_close(&r);
    }
    rig_close(&alone);
}

/* Wide enough that many threads cut boxes, panels and Winograd's channels further. */
static void run_convolutions(rig *r, lk_value *gradients)
{
    static const lk_shape shapes[] = {
        {4, {17, 14, 14, 40}}, {4, {70, 40, 3, 3}}, {4, {36, 70, 3, 3}}};
    lk_value in[3];
    seed_random(1);
    for (int i = 0; i < 3; i++)
        in[i] = rig_input(r, LK_F32, shapes[i], random_reals(lk_shape_size(&shapes[i]), -0.1, 0.1));
    lk_window window = {2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1};
    lk_value x = lk_conv(r->g, in[0], in[1], NULL, &window);
    window.stride[0] = window.stride[1] = 2;
    rig_keep_gradients(r, lk_square(r->g, lk_conv(r->g, x, in[2], NULL, &window)), in, 3,
                       gradients);
    rig_run(r);
}

static void convolutions_do_not_depend_on_many_threads(void)
{
    lk_value expected[3], results[3];
    rig alone = rig_open(1);
    run_convolutions(&alone, expected);
    for (int threads = 7; threads < 64; threads *= 3) {
        rig r = rig_open(threads);
        run_convolutions(&r, results);
        for (int i = 0; i < 3; i++)
            assert_memory_equal(rig_read(&r, results[i]), rig_read(&alone, expected[i]),
                                lk_size(expected[i]) * sizeof(double));
        rig_close(&r);
    }
    rig_close(&alone);
}

int main(void)
{
    TEST(every_task_runs_once);
    TEST(each_thread_runs_its_own_task_even_after_sleeping);
    TEST(a_round_does_not_wait_for_absent_threads);
    TEST_ON_EACH_ISA(bits_do_not_depend_on_threads);
    if (!tests_a_gpu())
        TEST_ON_EACH_ISA(convolutions_do_not_depend_on_many_threads);
    return run_added_tests();
}

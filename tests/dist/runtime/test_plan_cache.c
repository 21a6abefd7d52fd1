/* The plan cache, with graphs of its own. */
#include "dist/comm/cancel.h"
#include "dist/runtime/plan_cache.h"
#include "tests/support/test.h"

enum { NOTHING_TO_DO = -1, BROKEN = -2 };

static lk_runtime runtime;
static lk_plan_cache cache = {&runtime};
static double values[3];
static int builds;

/* Adds the variant to the batch's rows. */
static bool build_add(lk_graph *g, const lk_batch *batch, int variant, void *count)
{
    ++*(int *)count;
    if (variant == BROKEN)
        lk_graph_fail(g, "the graph is broken");
    if (variant < 0)
        return false;
    lk_value x = lk_input(g, batch->fields->data, LK_F64, LK_SHAPE(batch->rows));
    lk_assign(g, x, lk_add(g, x, lk_constant(g, LK_F64, variant)));
    return true;
}

static bool build_add_tenfold(lk_graph *g, const lk_batch *batch, int variant, void *count)
{
    return build_add(g, batch, 10 * variant, count);
}

static lk_status get(lk_graph_builder *build, int variant, int64_t rows, lk_plan **plan)
{
    lk_batch batch = {rows, &(lk_tensor){.data = values, .dtype = LK_F64}};
    return lk_plan_cache_get(&cache, (lk_plan_kind){build, variant, &builds}, batch, plan);
}

static void run(lk_graph_builder *build, int variant, int64_t rows)
{
    lk_plan *plan = NULL;
    assert_ok(get(build, variant, rows, &plan));
    assert_ok(lk_plan_run(plan));
}

static void start(void)
{
    lk_plan_cache_clear(&cache);
    memset(values, 0, sizeof values);
    builds = 0;
}

static void each_builder_variant_and_size_is_planned_once(void)
{
    start();
    for (int round = 0; round < 2; round++) {
        run(build_add, 1, 3);
        run(build_add, 1, 2);
        run(build_add, 2, 2);
        run(build_add_tenfold, 2, 2);
    }
    assert_int_equal(builds, 4);
    assert_same(values, ((double[]){48, 48, 2}), 3);
    lk_plan_cache_clear(&cache);
    run(build_add, 1, 3);
    assert_int_equal(builds, 5);
}

static void having_nothing_to_do_is_remembered_but_a_failure_is_not(void)
{
    lk_plan *plan = NULL;
    start();
    assert_ok(get(build_add, 1, 1, &plan));
    for (int round = 0; round < 2; round++) {
        assert_ok(get(build_add, NOTHING_TO_DO, 1, &plan));
        assert_null(plan);
        assert_invalid(get(build_add, BROKEN, 1, &plan), "the graph is broken");
    }
    assert_int_equal(builds, 1 + 1 + 2);
}

static void a_cancelled_rank_makes_no_new_plan(void)
{
    lk_plan *plan = NULL;
    start();
    run(build_add, 1, 1);
    lk_world_arm_cancel(runtime.world, (lk_stop_cause){.deadline = 0, .grace = -INFINITY});
    assert_ok(get(build_add, 1, 1, &plan));
    assert_int_equal(get(build_add, 1, 2, &plan), LK_STOPPED);
    lk_world_disarm_cancel(runtime.world);
    assert_int_equal(builds, 1);
}

int main(void)
{
    const lk_resources resources = {"cpu", 1};
    lk_world *world = NULL;
    assert_ok(lk_world_alone(&world));
    runtime = lk_runtime_of(world, &resources);
    assert_ok(lk_runtime_open_device(&runtime, &resources));
    TEST(each_builder_variant_and_size_is_planned_once);
    TEST(having_nothing_to_do_is_remembered_but_a_failure_is_not);
    TEST(a_cancelled_rank_makes_no_new_plan);
    int result = run_added_tests();
    lk_plan_cache_clear(&cache);
    lk_runtime_close(&runtime);
    lk_world_close(world);
    return result;
}

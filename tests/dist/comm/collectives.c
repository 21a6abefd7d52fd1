/* Collectives and notifications, on nodes of any sizes. It runs under mpirun, on enough ranks for
 * two rounds. */
#include "core/base/half.h"
#include "dist/comm/all_reduce.h"
#include "dist/comm/schedule.h"
#include "dist/comm/tree_sum.h"
#include "dist/data/sampler.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { RANKS = 11, LONG_SLICE = 100000 }; /* which takes two passes */

static lk_world *world;

/* Small integers, whose sums are exact. */
static float term_of(int rank, int64_t i)
{
    return (float)((i * 7 + rank * (i % 13)) % 1009);
}

static float sum_of(int64_t i)
{
    float sum = 0;
    for (int rank = 0; rank < RANKS; rank++)
        sum += term_of(rank, i);
    return sum;
}

static void check_exchange(lk_all_reducer *r, float *array, lk_exchange_kind kind, int64_t count)
{
    int64_t slice = lk_ceil_div(count, RANKS), wrong = 0;
    uint64_t hash = 0, roots = 0;
    for (int64_t i = 0; i < count; i++)
        array[i] = term_of(world->rank, i);
    array[count] = -1;
    assert_ok(lk_all_reducer_run(r, (lk_exchange_request){kind, (char *)array, LK_F32, count},
                                 (lk_wait){.world = world}));
    for (int64_t i = 0; i < count; i++) {
        hash = hash * 31 + lk_to_bits(array[i]);
        if (kind == LK_ALL_GATHER)
            wrong += array[i] != term_of((int)(i / slice), i);
        else if (kind & LK_LOSSY) /* three roundings at most */
            wrong += fabsf(array[i] - sum_of(i)) > 3 * 0x1p-8F * sum_of(i);
        else if (kind == LK_ALL_REDUCE || i / slice == world->rank)
            wrong += array[i] != sum_of(i);
    }
    roots = hash;
    assert_ok(lk_world_broadcast(world, &roots, sizeof roots));
    assert_true(wrong == 0 && array[count] == -1 && (kind == LK_REDUCE_SCATTER || hash == roots));
}

static void check_array(lk_all_reducer *r, float *array, int64_t longest_slice)
{
    const int64_t slices[] = {1, 70, longest_slice};
    LK_EACH (slice, slices, LK_COUNT(slices)) {
        check_exchange(r, array, LK_REDUCE_SCATTER, RANKS * *slice);
        check_exchange(r, array, LK_ALL_GATHER, RANKS * *slice);
        check_exchange(r, array, LK_ALL_REDUCE, RANKS * *slice - 4);
        check_exchange(r, array, LK_ALL_REDUCE | LK_LOSSY, RANKS * *slice - 4);
    }
}

static void check_nodes(int *node_of, int64_t longest_slice)
{
    const lk_world real = *world;
    int64_t bytes = (RANKS * longest_slice + 1) * (int64_t)sizeof(float);
    MPI_Comm_split(world->all, node_of[world->rank], 0, &world->node);
    MPI_Comm_rank(world->node, &world->node_rank);
    MPI_Comm_size(world->node, &world->node_size);
    world->node_of = node_of;
    lk_shared_window *window = NULL;
    lk_all_reducer *r = NULL;
    float *private = malloc(bytes);
    assert_ok(lk_shared_window_open(world, (lk_window_size){.own = bytes}, &window));
    assert_ok(lk_all_reducer_create(world, window, true, &r));
    check_array(r, lk_shared_window_own(window), longest_slice);
    check_array(r, private, longest_slice);
    free(private);
    lk_all_reducer_free(r);
    lk_shared_window_close(window);
    MPI_Comm_free(&world->node);
    *world = real;
}

static void exchanges_are_right_on_nodes_of_any_sizes(void)
{
    assert_int_equal(world->size, RANKS);
    check_nodes((int[RANKS]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 200);
    check_nodes((int[RANKS]){0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 4}, LONG_SLICE);
    check_nodes((int[RANKS]){0, 1, 0, 2, 0, 1, 0, 1, 0, 1, 0}, 200);
    check_nodes((int[RANKS]){0}, 200);
}

static lk_leaves leaves_of(int64_t count, int rank, int ranks)
{
    lk_local_batch own = lk_local_batch_of(count, 1, rank, ranks);
    return (lk_leaves){own.first, own.first + own.count};
}

/* Of leaves so unlike that another order gives other bits. */
static float subtree(int64_t count, int64_t first, int64_t width, int64_t i)
{
    if (width == 1)
        return sinf((float)(first * 131 + i)) * expf((float)((first + i) % 7));
    float left = subtree(count, first, width / 2, i);
    return first + width / 2 < count ? left + subtree(count, first + width / 2, width / 2, i)
                                     : left;
}

static void a_tree_sum_has_the_bits_of_the_tree(void)
{
    enum { SLICE = 9, COUNT = SLICE * RANKS };
    static float rows[LK_MAX_PARTIAL_SUMS][COUNT];
    for (int64_t count = 1; count < 300; count += 1 + count / 8) {
        lk_tree_sum sum = {count, leaves_of, {(char *)rows[0]}, LK_F32, COUNT};
        lk_leaves own = leaves_of(count, world->rank, RANKS);
        for (int64_t first = own.first, depth = 0, width = 0; first < own.end; first += width) {
            for (width = lk_tree_width(count);
                 width > 1 && (first % width || lk_imin(first + width, count) > own.end);)
                width /= 2;
            for (int i = 0; i < COUNT; i++)
                rows[depth][i] = subtree(count, first, width, i);
            sum.partial_sums[depth] = (char *)rows[depth];
            depth++;
        }
        char *scratch = malloc(lk_tree_sum_scratch_bytes(world, &sum));
        assert_ok(lk_tree_sum_run(world, &sum, scratch));
        free(scratch);
        for (int i = world->rank * SLICE; i < (world->rank + 1) * SLICE; i++)
            assert_true(rows[0][i] == subtree(count, 0, lk_tree_width(count), i));
    }
}

static void assert_nothing_is_left(void)
{
    int found = 0;
    assert_ok(lk_world_drain_notifications(world));
    assert_ok(lk_world_agree(world, LK_OK));
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world->all, &found, MPI_STATUS_IGNORE);
    assert_false(found);
    assert_ok(lk_world_agree(world, LK_OK));
}

static void heartbeats_of_any_rank_reach_all(void)
{
    lk_world_set_timeout(world, 2);
    lk_world_begin(world, LK_NO_STEP, "a test");
    for (double end = lk_now() + 3; world->rank == 5 && lk_now() < end; usleep(10000))
        lk_world_beat(world);
    assert_ok(lk_world_agree(world, LK_OK));
    assert_nothing_is_left();
}

/* The ranks from `first` on have a cause. Returns how many messages this one got. */
static int64_t stop_from(int first)
{
    volatile sig_atomic_t flag = world->rank >= first;
    int64_t before = world->notifications.received;
    assert_ok(lk_world_agree(world, LK_OK));
    lk_world_arm_cancel(world, (lk_stop_cause){&flag, .deadline = INFINITY});
    for (double end = lk_now() + 60; !lk_world_is_stopping(world); usleep(1000))
        assert_true(lk_now() < end);
    lk_world_disarm_cancel(world);
    assert_nothing_is_left();
    return world->notifications.received - before;
}

static void a_stop_reaches_each_rank_once(void)
{
    assert_int_equal(stop_from(RANKS - 1), 1);
    assert_in_range(stop_from(0), world->rank > 0, world->rank > 0 ? 1 : RANKS - 1);
}

int main(void)
{
    TEST(exchanges_are_right_on_nodes_of_any_sizes);
    TEST(a_tree_sum_has_the_bits_of_the_tree);
    TEST(heartbeats_of_any_rank_reach_all);
    TEST(a_stop_reaches_each_rank_once);
    int failures = lk_world_open(&world) == LK_OK ? run_added_tests() : 1;
    if (!failures)
        lk_world_close(world);
    return failures;
}

/* Exchanges of more elements than an int can count. It runs under mpirun. */
#include "dist/comm/mpi_queue.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PIECE = 1 << 20 }; /* elements */

static const int64_t count = ((int64_t)1 << 31) + PIECE;
static lk_world *world;

/* It takes little memory: all its pieces but the first and the last show the same zeros. */
static float *map_long_array(void)
{
    int zeros = memfd_create("zeros", 0), access = PROT_READ | PROT_WRITE;
    assert_int_equal(ftruncate(zeros, PIECE * sizeof(float)), 0);
    float *array = mmap(NULL, count * sizeof(float), access,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(array, MAP_FAILED);
    for (float *piece = array + PIECE; piece < array + count - PIECE; piece += PIECE)
        assert_ptr_equal(mmap(piece, PIECE * sizeof(float), access,
                              MAP_SHARED | MAP_FIXED | MAP_POPULATE, zeros, 0),
                         piece);
    close(zeros);
    return array;
}

static void check_sum(lk_mpi_queue *queue, float *array)
{
    float *last = array + count - PIECE;
    assert_int_equal(lk_world_size(world), 2);
    for (int i = 0; i < PIECE; i++)
        array[i] = last[i] = (float)(i * (lk_world_rank(world) + 1));
    lk_collective collective = lk_mpi_queue_collective(queue);
    assert_ok(collective.exchange(queue, LK_ALL_REDUCE, array, LK_F32, count));
    assert_ok(collective.finish(queue));
    for (int i = 0; i < PIECE; i++)
        assert_true(array[i] == (float)(3 * i) && last[i] == array[i] && array[PIECE + i] == 0);
    lk_mpi_queue_close(queue);
}

static void a_sum_by_messages_reaches_the_end_of_a_long_array(void)
{
    float *array = map_long_array();
    lk_mpi_queue *queue = NULL;
    assert_ok(lk_mpi_queue_open(world, (lk_mpi_queue_options){0}, &queue));
    check_sum(queue, array);
    munmap(array, count * sizeof(float));
}

/* This one takes 17 GB. */
static void a_sum_in_shared_memory_reaches_the_end_of_a_long_array(void)
{
    if (!getenv("LOCKSTEP_TEST_HUGE"))
        skip();
    lk_mpi_queue *queue = NULL;
    assert_ok(lk_mpi_queue_open(
        world, (lk_mpi_queue_options){.shared.own = count * (int64_t)sizeof(float)}, &queue));
    assert_non_null(lk_mpi_queue_memory(queue));
    check_sum(queue, lk_mpi_queue_memory(queue));
}

int main(void)
{
    TEST(a_sum_by_messages_reaches_the_end_of_a_long_array);
    TEST(a_sum_in_shared_memory_reaches_the_end_of_a_long_array);
    int failures = lk_world_open(&world) == LK_OK ? run_added_tests() : 1;
    if (!failures)
        lk_world_close(world);
    return failures;
}

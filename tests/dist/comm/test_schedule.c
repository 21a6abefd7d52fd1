/* The schedules of more ranks than a test can start, played through together. */
#include "dist/comm/schedule.h"
#include "tests/support/test.h"

/* The `index`th of those that a rank gives to `peer`. */
static const lk_transfer *given_to(lk_transfers given, int peer, int index)
{
    LK_EACH (t, given.items, given.count)
        if (t->peer == peer && index-- == 0)
            return t;
    return NULL;
}

static uint64_t term_of(int rank)
{
    return (uint64_t)(rank + 1) * (rank + 1) * (rank + 1);
}

/* Returns the most messages that a rank sends to other nodes. */
static int check_reduce_scatter(int ranks, int node_size)
{
    lk_scoped_region region = {0};
    int *node_of = lk_region_alloc(&region, ranks, sizeof *node_of), most = 0, unmatched = 0;
    lk_exchange_schedule *all = lk_region_alloc(&region, ranks, sizeof *all);
    uint64_t *sums = lk_region_alloc(&region, (size_t)ranks * ranks, sizeof *sums), total = 0;
    for (int rank = 0; rank < ranks; rank++)
        node_of[rank] = rank / node_size;
    for (int rank = 0; rank < ranks; total += term_of(rank++)) {
        assert_ok(lk_exchange_schedule_create(&region, rank, ranks, node_of, &all[rank]));
        for (int piece = 0; piece < ranks; piece++)
            sums[rank * ranks + piece] = term_of(rank);
    }
    for (int round = 0; round < all->round_count; round++)
        for (int rank = 0; rank < ranks; rank++) {
            lk_transfers taken = all[rank].rounds[round].taken;
            unmatched += all[rank].rounds[round].given.count - taken.count;
            LK_EACH (t, taken.items, taken.count) {
                int earlier = 0;
                LK_EACH (other, taken.items, t - taken.items)
                    earlier += other->peer == t->peer;
                const lk_transfer *sent = given_to(all[t->peer].rounds[round].given, rank, earlier);
                assert_true(sent && sent->first == t->first && sent->end == t->end);
                for (int piece = t->first; piece < t->end; piece++)
                    sums[rank * ranks + piece] += sums[t->peer * ranks + piece];
            }
        }
    assert_int_equal(unmatched, 0);
    for (int rank = 0; rank < ranks; rank++) {
        int messages = 0;
        assert_int_equal(all[rank].owners[all[rank].own_piece], rank);
        assert_int_equal(sums[rank * ranks + all[rank].own_piece], total);
        for (int round = 1; round < all->round_count; round++)
            messages += all[rank].rounds[round].given.count;
        most = (int)lk_imax(most, messages);
    }
    return most;
}

static void every_owner_gets_each_term_once(void)
{
    for (int ranks = 1; ranks <= 80; ranks++)
        for (int node_size = 1; node_size <= 7; node_size += 3)
            check_reduce_scatter(ranks, node_size);
    check_reduce_scatter(601, 1);
    check_reduce_scatter(1000, 128);
}

static void messages_grow_with_the_logarithm_of_the_nodes(void)
{
    assert_int_equal(check_reduce_scatter(16, 2), 7);
    assert_int_equal(check_reduce_scatter(128, 2), 14);
    assert_int_equal(check_reduce_scatter(1024, 2), 21);
}

int main(void)
{
    TEST(every_owner_gets_each_term_once);
    TEST(messages_grow_with_the_logarithm_of_the_nodes);
    return run_added_tests();
}

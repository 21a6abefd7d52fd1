/* The shuffle, and the shares of a batch. */
#include "dist/data/sampler.h"
#include "tests/support/test.h"

static void a_shuffle_is_a_permutation(void)
{
    for (int64_t examples = 1; examples < 70000; examples += examples < 260 ? 1 : examples - 1) {
        lk_sampler order = lk_sampler_shuffled(examples, 1, 3, examples);
        double *seen = zeros(examples);
        for (int64_t position = 0; position < examples; position++) {
            int64_t example = lk_sampler_at(&order, position);
            assert_in_range(example, 0, examples - 1);
            assert_true(seen[example]++ == 0);
        }
    }
}

static void a_shuffle_spans_more_than_32_bits(void)
{
    enum { SAMPLES = 1000 };
    int64_t examples = (int64_t)3 << 39, drawn[SAMPLES], in_upper_half = 0;
    lk_sampler order = lk_sampler_shuffled(examples, 1, 0, 0);
    for (int64_t i = 0; i < SAMPLES; i++) {
        drawn[i] = lk_sampler_at(&order, i / 4 << 32 | i % 4);
        assert_in_range(drawn[i], 0, examples - 1);
        in_upper_half += drawn[i] >= examples / 2;
        for (int64_t j = 0; j < i; j++)
            assert_int_not_equal(drawn[i], drawn[j]);
    }
    assert_in_range(in_upper_half, 430, 570);
}

static void blocks_stay_together_and_the_short_one_moves(void)
{
    enum { EXAMPLES = 103, EPOCHS = 40 };
    for (int64_t block = 2; block < 2 * EXAMPLES; block += block / 2) {
        int64_t ends_in_place = 0;
        for (int epoch = 0; epoch < EPOCHS; epoch++) {
            lk_sampler order = lk_sampler_shuffled(EXAMPLES, block, 0, epoch);
            bool seen[EXAMPLES] = {false};
            for (int64_t position = 0; position < EXAMPLES; position++) {
                int64_t example = lk_sampler_at(&order, position);
                assert_in_range(example, 0, EXAMPLES - 1);
                assert_false(seen[example]);
                seen[example] = true;
                if (example % block)
                    assert_int_equal(lk_sampler_at(&order, position - 1), example - 1);
            }
            ends_in_place += lk_sampler_at(&order, EXAMPLES - 1) == EXAMPLES - 1;
        }
        assert_true(block > EXAMPLES ? ends_in_place == EPOCHS : ends_in_place < EPOCHS * 3 / 4);
    }
}

static int agreements(lk_sampler a, lk_sampler b)
{
    int count = 0;
    for (int64_t position = 0; position < a.examples; position++)
        count += lk_sampler_at(&a, position) == lk_sampler_at(&b, position);
    return count;
}

/* Two random permutations agree in one place on average. */
static void seed_and_epoch_each_change_the_order(void)
{
    lk_sampler order = lk_sampler_shuffled(1000, 1, 1, 2), unshuffled = {.examples = 1000};
    assert_int_equal(lk_sampler_at(&unshuffled, 617), 617);
    assert_in_range(agreements(order, unshuffled), 0, 7);
    assert_in_range(agreements(order, lk_sampler_shuffled(1000, 1, 1, 3)), 0, 7);
    assert_in_range(agreements(order, lk_sampler_shuffled(1000, 1, 2, 2)), 0, 7);
    assert_in_range(agreements(order, lk_sampler_shuffled(1000, 1, 2, 1)), 0, 7);
}

static void each_pair_is_as_likely_to_come_first(void)
{
    enum { EXAMPLES = 10, CELLS = EXAMPLES * EXAMPLES, PAIRS = CELLS - EXAMPLES, EACH = 200 };
    double counts[EXAMPLES][EXAMPLES] = {{0}}, chi_square = 0;
    for (int epoch = 0; epoch < PAIRS * EACH; epoch++) {
        lk_sampler order = lk_sampler_shuffled(EXAMPLES, 1, 0, epoch);
        counts[lk_sampler_at(&order, 0)][lk_sampler_at(&order, 1)]++;
    }
    for (int a = 0; a < EXAMPLES; a++)
        for (int b = 0; b < EXAMPLES; b++)
            chi_square += a == b ? 0 : pow(counts[a][b] - EACH, 2) / EACH;
    assert_in_range(chi_square, 45, 145); /* 89 on average, give or take 13 */
}

/* Checkpoints continue in this order. If it must change, so must LK_SHUFFLE_VERSION. */
static void the_order_is_that_of_its_version(void)
{
    static const struct {
        int64_t examples, seed, epoch, first[3];
    } pinned[] = {
        {10, 0, 0, {0, 1, 2}},
        {60000, 42, 3, {23818, 28245, 16986}},
        {5000000000, 1, 1, {2453963535, 1381122686, 2993740613}},
    };
    assert_int_equal(LK_SHUFFLE_VERSION, 1);
    for (int i = 0; i < LK_COUNT(pinned); i++) {
        lk_sampler order =
            lk_sampler_shuffled(pinned[i].examples, 1, pinned[i].seed, pinned[i].epoch);
        for (int position = 0; position < LK_COUNT(pinned[i].first); position++)
            assert_int_equal(lk_sampler_at(&order, position), pinned[i].first[position]);
    }
}

static void check_shares(int64_t examples, int64_t micro_batch_size, int ranks)
{
    int64_t next = 0, fewest = examples, most = 0;
    for (int rank = 0; rank < ranks; rank++) {
        lk_local_batch share = lk_local_batch_of(examples, micro_batch_size, rank, ranks);
        assert_int_equal(share.first, next);
        assert_true(lk_count_micro_batches(&share) >= 1);
        for (int64_t piece = 0; piece < lk_count_micro_batches(&share); piece++) {
            int64_t rows = lk_micro_batch_rows(&share, piece);
            if (micro_batch_size && share.count)
                assert_int_equal(rows, lk_imin(micro_batch_size, examples - next));
            next += rows;
        }
        assert_int_equal(share.first + share.count, next);
        int64_t units = micro_batch_size ? lk_ceil_div(share.count, micro_batch_size) : share.count;
        fewest = lk_imin(fewest, units);
        most = lk_imax(most, units);
    }
    assert_int_equal(next, examples);
    assert_in_range(most - fewest, 0, 1);
}

static void shares_cover_a_batch_evenly_in_whole_micro_batches(void)
{
    for (int examples = 0; examples <= 40; examples++)
        for (int micro_batch_size = 0; micro_batch_size <= 9; micro_batch_size++)
            for (int ranks = 1; ranks <= 9; ranks++)
                check_shares(examples, micro_batch_size, ranks);
}

int main(void)
{
    TEST(a_shuffle_is_a_permutation);
    TEST(a_shuffle_spans_more_than_32_bits);
    TEST(blocks_stay_together_and_the_short_one_moves);
    TEST(seed_and_epoch_each_change_the_order);
    TEST(each_pair_is_as_likely_to_come_first);
    TEST(the_order_is_that_of_its_version);
    TEST(shares_cover_a_batch_evenly_in_whole_micro_batches);
    return run_added_tests();
}

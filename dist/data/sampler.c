#include "dist/data/sampler.h"

#include "core/base/memory.h"
#include "core/base/random.h"

/* A Feistel network on very few bits is far from uniform. */
enum { MIN_BITS = 8 };

lk_sampler lk_sampler_shuffled(int64_t examples, int64_t block, uint64_t seed, int64_t epoch)
{
    uint64_t key = lk_random_key(seed, "/shuffle");
    lk_sampler sampler = {examples, block, examples / block, .bits = MIN_BITS};
    sampler.rest_at =
        block * (int64_t)(lk_philox(key, epoch, LK_SHUFFLE_ROUNDS) % (sampler.blocks + 1));
    while ((int64_t)1 << sampler.bits < sampler.blocks)
        sampler.bits++;
    for (int round = 0; round < LK_SHUFFLE_ROUNDS; round++)
        sampler.keys[round] = lk_philox(key, epoch, round);
    return sampler;
}

bool lk_sampler_equal(const lk_sampler *a, const lk_sampler *b)
{
    return a->examples == b->examples && a->block == b->block && a->keys[0] == b->keys[0] &&
           a->patch_key == b->patch_key;
}

/* Multiply, fold, multiply: the upper bits of the result depend on all bits of x. */
static uint64_t scramble(uint64_t x)
{
    x *= 0x9E3779B97F4A7C15U;
    return (x ^ x >> 32) * 0xD6E8FEB86659FD93U;
}

/* Each half of the number in turn is changed by a function of the other, which can be undone. */
static uint64_t permute(const lk_sampler *sampler, uint64_t x)
{
    int low_bits = sampler->bits / 2, high_bits = sampler->bits - low_bits;
    uint64_t high = x >> low_bits, low = x - (high << low_bits);
    for (int round = 0; round < LK_SHUFFLE_ROUNDS; round += 2) {
        high ^= scramble(low + sampler->keys[round]) >> (64 - high_bits);
        low ^= scramble(high + sampler->keys[round + 1]) >> (64 - low_bits);
    }
    return high << low_bits | low;
}

/* Permuting again until the number is in range gives a permutation of the range. */
static int64_t block_at(const lk_sampler *sampler, int64_t block)
{
    do
        block = (int64_t)permute(sampler, block);
    while (block >= sampler->blocks);
    return block;
}

int64_t lk_sampler_at(const lk_sampler *sampler, int64_t position)
{
    if (sampler->block <= 1)
        return sampler->bits ? block_at(sampler, position) : position;
    int64_t in_blocks = sampler->blocks * sampler->block, rest = sampler->examples - in_blocks;
    if (position >= sampler->rest_at && position < sampler->rest_at + rest)
        return in_blocks + position - sampler->rest_at;
    position -= position >= sampler->rest_at ? rest : 0;
    return block_at(sampler, position / sampler->block) * sampler->block +
           position % sampler->block;
}

lk_local_batch lk_local_batch_of(int64_t examples, int64_t micro_batch_size, int rank, int ranks)
{
    int64_t unit = lk_imax(micro_batch_size, 1), units = lk_ceil_div(examples, unit);
    int64_t first = lk_imin(lk_ceil_div(units * rank, ranks) * unit, examples);
    int64_t count = lk_imin(lk_ceil_div(units * (rank + 1), ranks) * unit, examples) - first;
    return (lk_local_batch){first, count, micro_batch_size ? micro_batch_size : lk_imax(count, 1)};
}

int64_t lk_count_micro_batches(const lk_local_batch *batch)
{
    return lk_imax(1, lk_ceil_div(batch->count, batch->micro_batch_size));
}

int64_t lk_micro_batch_rows(const lk_local_batch *batch, int64_t index)
{
    return lk_imax(
        0, lk_imin(batch->micro_batch_size, batch->count - index * batch->micro_batch_size));
}

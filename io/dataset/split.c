#include "io/dataset/split.h"

#include "io/dataset/pairing.h"
#include "io/dataset/patch.h"
#include "io/dataset/ranges.h"
#include "io/dataset/table.h"

#include <inttypes.h>

static lk_status disagree(const lk_source *a, int64_t ours, const char *what, const lk_source *b,
                          int64_t theirs)
{
    bool from_matlab =
        a->table->shards->array.is_from_matlab && !lk_tree_get(a->spec, "example_axis");
    return lk_tree_fail(a->spec, "field '%s' has %" PRId64 " %s, but field '%s' has %" PRId64 "%s",
                        a->spec->key, ours, what, b->spec->key, theirs,
                        from_matlab ? "; MATLAB reverses the axes, so try example_axis: -1" : "");
}

static lk_status check_shard_rows(const lk_source *a, const lk_source *b)
{
    int64_t count = a->table->shard_count;
    for (int64_t i = 0; count > 1 && count == b->table->shard_count && i < count; i++) {
        const lk_shard *ours = &a->table->shards[i], *theirs = &b->table->shards[i];
        if (ours->shape.dims[0] != theirs->shape.dims[0])
            return lk_tree_fail(
                a->spec,
                "fields '%s' and '%s' must agree shard by shard, but %s has %" PRId64
                " rows and %s has %" PRId64,
                a->spec->key, b->spec->key, ours->array.name, ours->shape.dims[0],
                theirs->array.name, theirs->shape.dims[0]);
    }
    return LK_OK;
}

static int64_t count_sequences(const lk_source *source)
{
    return source->follows == LK_OWN_WINDOWS && source->axis == 0 ? source->table->shard_count
                                                                  : source->table->rows;
}

/* A field without windows has a row for each sequence, for each window of a sequence, or for each
 * example.
 */
static lk_status follow(lk_source *source, const lk_source *leader)
{
    int64_t sequences = count_sequences(leader), rows = source->table->rows;
    bool over_shards = leader->windowed && leader->axis == 0;
    if (!source->windowed && leader->windowed &&
        (rows != sequences ||
         (over_shards && sequences == 1 && lk_source_ignores(source->spec, LK_LENGTHS))))
        source->follows = over_shards && source->table->shard_count == sequences
                              ? LK_OWN_WINDOWS
                              : LK_ROW_FOR_EXAMPLE;
    if (source->follows == LK_ROW_FOR_EXAMPLE)
        return LK_OK;
    if (source->windowed == leader->windowed ? !source->axis == !leader->axis : !over_shards)
        LK_TRY(check_shard_rows(source, leader));
    if (count_sequences(source) == sequences)
        return LK_OK;
    return disagree(source, count_sequences(source),
                    !leader->windowed ? "examples"
                    : over_shards     ? "shards for its windows"
                                      : "trajectories",
                    leader, sequences);
}

static lk_status add_ranges(lk_region *region, lk_data_split *split, const lk_source *leader)
{
    for (int64_t sequence = 0, all = count_sequences(leader); sequence < all;) {
        lk_sequences alike = {all - sequence, leader->windowed ? INT64_MAX : 1};
        EACH_SOURCE (source, split)
            if (source->follows == LK_OWN_WINDOWS) {
                lk_sequences own = lk_source_sequences(source, sequence);
                alike = (lk_sequences){lk_imin(alike.count, own.count),
                                       lk_imin(alike.windows, own.windows)};
            }
        lk_sequence_range range = {.start = {split->examples, .sequence = sequence},
                                   .sequences = alike,
                                   .examples_before = split->examples,
                                   .sequences_before = sequence,
                                   .windows = alike.windows};
        LK_TRY(LK_APPEND(region, split->ranges, split->range_count, range));
        split->examples += alike.count * alike.windows;
        sequence += alike.count;
    }
    return LK_OK;
}

lk_source *lk_split_leader(const lk_data_split *split)
{
    lk_source *leader = NULL;
    EACH_SOURCE (source, split)
        if (!leader || (source->windowed && !leader->windowed))
            leader = source;
    return leader;
}

lk_status lk_split_align(lk_region *region, lk_data_split *split)
{
    const lk_source *leader = lk_split_leader(split);
    if (!leader)
        return lk_fail(LK_INVALID, "what is asked for depends on none of the fields");
    LK_TRY(lk_split_check_shards(split));
    EACH_SOURCE (source, split)
        LK_TRY(follow(source, leader));
    LK_TRY(lk_split_check_windows(split));
    LK_TRY(add_ranges(region, split, leader));
    if (split->examples == 0)
        return lk_tree_fail(leader->spec, "no window fits all the fields");
    EACH_SOURCE (source, split)
        if (source->follows == LK_ROW_FOR_EXAMPLE && source->table->rows != split->examples)
            return lk_tree_fail(source->spec,
                                "field '%s' has %" PRId64 " rows, but field '%s' has %" PRId64
                                " windows in %" PRId64 " %s; it needs a row for each of either",
                                source->spec->key, source->table->rows, leader->spec->key,
                                split->examples, count_sequences(leader),
                                leader->axis ? "trajectories" : "shards");
    split->first_index = leader->windowed ? 0 : leader->table->first_row;
    return lk_split_check_patches(split);
}

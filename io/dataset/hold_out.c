/* Which examples of a split are held out, and from there where each example lies. */
#include "core/base/random.h"
#include "io/dataset/fingerprint.h"
#include "io/dataset/groups.h"
#include "io/dataset/ranges.h"
#include "io/dataset/table.h"
#include "io/dataset/tiling.h"

#include <inttypes.h>
#include <string.h>

/* floor(a * b / c) */
static int64_t scaled(int64_t a, int64_t b, int64_t c)
{
    return (int64_t)((__uint128_t)a * b / c);
}

static int64_t held_at(const lk_hold_out *h, int64_t index)
{
    if (h->members)
        return h->members[index];
    int64_t first = scaled(index, h->all, h->held), end = scaled(index + 1, h->all, h->held);
    return first + (int64_t)((__uint128_t)lk_philox(h->key, 0, index) * (end - first) >> 64);
}

/* The last index whose interval begins at or before `number`, if `all` are cut into `held`. */
static int64_t interval_with(int64_t number, int64_t all, int64_t held)
{
    return (int64_t)(((__uint128_t)(number + 1) * held - 1) / all);
}

/* Member i has members[i] - i of the rest before it, which never decreases with i. */
static int64_t rest_at(const lk_hold_out *h, int64_t index)
{
    int64_t low = 0;
    for (int64_t high = h->held; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (h->members[middle] - middle <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return index + low;
}

static int64_t chosen_at(const lk_hold_out *h, int64_t index)
{
    if (!h->is_rest)
        return held_at(h, index);
    if (h->members)
        return rest_at(h, index);
    if (index >= h->all - h->held)
        return index + h->held;
    int64_t held_before = interval_with(index, h->all - h->held, h->held);
    return index + held_before + (index + held_before >= held_at(h, held_before));
}

static int64_t chosen_before(const lk_hold_out *h, int64_t number)
{
    int64_t held = h->members         ? lk_count_below(h->members, h->held, number)
                   : number >= h->all ? h->held
                                      : interval_with(number, h->all, h->held);
    held += held < h->held && held_at(h, held) < number;
    return h->is_rest ? number - held : held;
}

static void hold_out_sequences(lk_data_split *split)
{
    split->examples = 0;
    LK_EACH (s, split->ranges, split->range_count) {
        s->examples_before = split->examples;
        s->sequences_before = chosen_before(&split->sequences, s->start.sequence);
        int64_t end = chosen_before(&split->sequences, s->start.sequence + s->sequences.count);
        split->examples += (end - s->sequences_before) * s->windows;
    }
}

/* The last range that begins at or before `number`, among the examples or the sequences before any
 * hold-out. */
static const lk_sequence_range *range_at(const lk_data_split *split, int64_t number,
                                         bool is_sequence)
{
    const lk_sequence_range *s = split->ranges;
    for (int64_t count = split->range_count; count > 1; count -= count / 2) {
        const lk_example_ref *start = &s[count / 2].start;
        s += (is_sequence ? start->sequence : start->example) <= number ? count / 2 : 0;
    }
    return s;
}

/* How far `rows` puts one field ahead of another in the same dataset. */
static int64_t rows_ahead(const lk_source *a, const lk_source *b, int64_t sequence)
{
    if (a->axis || b->axis)
        return 0;
    const lk_shard *ours = &a->table->shards[sequence], *theirs = &b->table->shards[sequence];
    return strcmp(ours->array.name, theirs->array.name) == 0
               ? lk_imax(ours->kept.start[0] - theirs->kept.start[0], 0)
               : 0;
}

/* How many windows before `example` share a row with it, in any two fields that move together. */
static int64_t count_overlapping(const lk_data_split *split, int64_t example)
{
    const lk_example_ref *start = &range_at(split, example, false)->start;
    int64_t most = 0;
    EACH_SOURCE (a, split)
        EACH_SOURCE (b, split)
            if (a->follows == LK_OWN_WINDOWS && b->follows == LK_OWN_WINDOWS &&
                a->stride == b->stride) {
                int64_t ahead = rows_ahead(a, b, start->sequence) + a->shift - b->shift;
                most = lk_imax(most, (ahead + a->window - 1) / a->stride);
            }
    return lk_imin(most, example - start->example);
}

/* Here each range is one sequence. */
static void keep_examples(lk_data_split *split, int64_t first, int64_t end)
{
    split->examples = 0;
    LK_EACH (s, split->ranges, split->range_count) {
        s->examples_before = split->examples;
        s->skipped = lk_imax(first - s->start.example, 0);
        s->windows = lk_imax(lk_imin(end - s->start.example, s->sequences.windows) - s->skipped, 0);
        split->examples += s->windows;
    }
}

/* At least one on each side, if there are two. */
static int64_t count_held(double fraction, int64_t all)
{
    return lk_imax(1, lk_imin(llround(fraction * (double)all), all - 1));
}

static void divide_windows(lk_data_split *split, double fraction, bool is_rest)
{
    lk_partition *p = &split->partition;
    if (!p->validation) {
        p->validation = count_held(fraction, p->examples);
        p->training = p->examples - p->validation;
        p->training -= count_overlapping(split, p->training);
    }
    keep_examples(split, is_rest ? 0 : p->examples - p->validation,
                  is_rest ? p->training : p->examples);
}

/* Draws among the groups of the first `known` sequences, in the order of their values. A later
 * sequence goes where its group went, and one of a new group belongs to the rest. */
static lk_hold_out choose_groups(const lk_groups *groups, double fraction, int64_t known,
                                 uint64_t key)
{
    int64_t *values = groups->room, *members = groups->room + groups->sequences;
    int64_t count = lk_groups_list(groups, known);
    lk_hold_out drawn = {count, count_held(fraction, count), .key = key};
    lk_hold_out h = {groups->sequences, .key = key, .members = members};
    for (int64_t i = 0; i < drawn.held; i++) {
        values[i] = values[held_at(&drawn, i)];
        h.key = lk_hash_add(h.key, values[i]);
    }
    for (int64_t s = 0; s < groups->sequences; s++) {
        int64_t at = lk_count_below(values, drawn.held, groups->values[s]);
        if (at < drawn.held && values[at] == groups->values[s])
            members[h.held++] = s;
    }
    return h;
}

static void divide_sequences(lk_data_split *split, double fraction, bool is_rest)
{
    lk_partition *p = &split->partition;
    const lk_sequence_range *last = range_at(split, p->examples - 1, false);
    int64_t all = last->start.sequence +
                  lk_ceil_div(p->examples - last->start.example, last->sequences.windows);
    split->examples = 0;
    if (all < 2)
        return;
    uint64_t key = lk_random_key(p->seed, "/validation");
    split->sequences = split->groups ? choose_groups(split->groups, fraction, all, key)
                                     : (lk_hold_out){all, count_held(fraction, all), .key = key};
    split->sequences.is_rest = is_rest;
    hold_out_sequences(split);
    if (!p->validation) {
        p->validation = is_rest ? p->examples - split->examples : split->examples;
        p->training = p->examples - p->validation;
    }
}

/* For windows that were divided when there were an unknown number of them. */
static bool could_be_all(const lk_data_split *split, double fraction, const lk_partition *p,
                         int64_t examples)
{
    int64_t cut = examples - p->validation;
    return p->validation == count_held(fraction, examples) &&
           cut - p->training <= count_overlapping(split, cut);
}

static bool holds_out_end(const lk_data_split *split)
{
    const lk_source *leader = lk_split_leader(split);
    const lk_sequence_range *last = &split->ranges[split->range_count - 1];
    return leader->windowed && !split->groups &&
           (leader->axis == 0 || last->start.sequence + last->sequences.count == 1);
}

lk_status lk_split_refit(const lk_data_split *split, lk_partition drawn, lk_partition *p)
{
    *p = drawn;
    if (drawn.examples == split->examples || !lk_split_leader(split)->windowed)
        return LK_OK;
    *p = (lk_partition){.seed = drawn.seed};
    if (!holds_out_end(split))
        return LK_OK;
    int64_t lost = (drawn.examples - split->examples) / split->range_count; /* by each series */
    for (int64_t i = split->range_count - 1, left = drawn.validation; i >= 0 && left > 0; i--) {
        int64_t held = lk_imin(left, split->ranges[i].sequences.windows + lost);
        p->validation += lk_imax(held - lost, 0);
        left -= held;
    }
    p->examples = split->examples;
    p->training = p->examples - p->validation;
    return p->validation ? LK_OK
                         : lk_fail(LK_INVALID, "the rows that were held out are too few for these "
                                               "windows; name other examples with --data");
}

lk_status lk_split_hold_out(lk_data_split *split, double fraction, lk_partition p, bool is_rest)
{
    const lk_sequence_range *last = &split->ranges[split->range_count - 1];
    int64_t examples = last->start.example + last->sequences.count * last->sequences.windows;
    bool at_end = holds_out_end(split);
    if (!p.examples && p.validation && !at_end)
        p.examples = p.training + p.validation;
    bool fits = p.examples || !p.validation ? p.examples <= examples
                                            : could_be_all(split, fraction, &p, examples);
    int64_t before = lk_imax(p.examples, p.training + p.validation);
    p.examples = p.examples ? p.examples : examples;
    if (!fits || p.examples < p.training + p.validation)
        return lk_fail(LK_INVALID,
                       "the data has changed since the validation set was held out of it: it now "
                       "has %" PRId64 " examples, and had %" PRId64,
                       examples, before);
    split->partition = p;
    if (at_end)
        divide_windows(split, fraction, is_rest);
    else
        divide_sequences(split, fraction, is_rest);
    if (split->examples > 0 && split->partition.training > 0)
        return LK_OK;
    if (split->groups)
        return lk_fail(LK_INVALID, "all examples are of one group, so none can be held out");
    return lk_fail(LK_INVALID, "%" PRId64 " example%s too few to hold out %s of them", examples,
                   examples > 1 ? "s are" : " is", lk_real_text(fraction).text);
}

lk_example_ref lk_split_locate(const lk_data_split *split, int64_t example)
{
    if (split->tiling)
        return lk_tile_at(split->tiling, example).ref;
    const lk_sequence_range *s = split->ranges;
    for (int64_t count = split->range_count; count > 1; count -= count / 2)
        s += s[count / 2].examples_before <= example ? count / 2 : 0;
    int64_t within = example - s->examples_before;
    int64_t sequences = s->windows == 1 ? within : within / s->windows;
    lk_example_ref ref = {.sequence = s->sequences_before + sequences,
                          .window = s->skipped + within - sequences * s->windows};
    if (split->sequences.held)
        ref.sequence = chosen_at(&split->sequences, ref.sequence);
    ref.example =
        s->start.example + (ref.sequence - s->start.sequence) * s->sequences.windows + ref.window;
    return ref;
}

static lk_strided_range range_of_windows(const lk_source *source, const lk_sequence_range *s,
                                         int64_t origin)
{
    int64_t first = origin + source->shift + s->skipped * source->stride;
    int64_t length = s->windows ? (s->windows - 1) * source->stride + source->window : 0;
    return (lk_strided_range){first, first + length, source->stride, source->window};
}

/* Those of the shard's longest trajectory. */
static lk_strided_range steps_of(const lk_data_split *split, const lk_source *source,
                                 const lk_shard *shard)
{
    const lk_sequence_range *longest = range_at(split, shard->row, true);
    const lk_sequence_range *last =
        range_at(split, shard->row + shard->kept.shape.dims[0] - 1, true);
    for (const lk_sequence_range *s = longest; shard->offsets && s <= last; s++)
        longest = s->windows > longest->windows ? s : longest;
    return range_of_windows(source, longest, 0);
}

/* No formula gives the rows of groups, so a shard that has both sides is known by their hash. */
static void describe_groups(const lk_hold_out *h, int64_t first, int64_t count, lk_shard_part *e)
{
    int64_t chosen = chosen_before(h, first + count) - chosen_before(h, first);
    e->all = e->held = 0;
    e->key = chosen < count ? h->key : 0;
    if (chosen == 0)
        e->rows.end = e->rows.first;
}

lk_shard_part lk_split_shard_part(const lk_data_split *split, const lk_source *source,
                                  int64_t shard)
{
    const lk_shard *s = &source->table->shards[shard];
    int64_t first = s->kept.start[0];
    lk_shard_part e = {.rows = {first, first + s->kept.shape.dims[0], 1, 1},
                       .steps = {0, INT64_MAX, 1, 1},
                       .first_sequence = s->row - first,
                       .all = split->sequences.all,
                       .held = split->sequences.held,
                       .key = split->sequences.key};
    if (source->follows == LK_STATIC)
        e.rows.end = first;
    else if (source->follows != LK_OWN_WINDOWS)
        e.rows.end = lk_split_leader(split)->windowed ? first : e.rows.end;
    else if (source->axis)
        e.steps = steps_of(split, source, s);
    else
        e.rows = range_of_windows(source, range_at(split, shard, true), first);
    bool is_one_sequence = source->follows == LK_OWN_WINDOWS && source->axis == 0;
    if (split->sequences.members)
        describe_groups(&split->sequences, is_one_sequence ? shard : s->row,
                        is_one_sequence ? 1 : s->kept.shape.dims[0], &e);
    return e;
}

bool lk_shard_part_is_valid(const lk_shard_part *e)
{
    return e->rows.first >= 0 && e->rows.stride > 0 && e->steps.first >= 0 && e->steps.stride > 0 &&
           e->held >= 0 && e->held <= e->all && e->first_sequence <= LK_MAX_ELEMENTS &&
           e->first_sequence >= -e->rows.first;
}

static bool covers(const lk_strided_range *range, int64_t position)
{
    return range->stride <= range->window ||
           (position - range->first) % range->stride < range->window;
}

/* The first position from `from` on that lies in both, or -1. */
static int64_t next_in_both(const lk_strided_range *a, const lk_strided_range *b, int64_t from)
{
    for (int64_t at = lk_imax(from, lk_imax(a->first, b->first)); at < a->end && at < b->end; at++)
        if (covers(a, at) && covers(b, at))
            return at;
    return -1;
}

static bool is_held(const lk_shard_part *e, int64_t row)
{
    lk_hold_out h = {e->all, e->held, .key = e->key};
    int64_t sequence = e->first_sequence + row;
    return sequence < h.all && held_at(&h, interval_with(sequence, h.all, h.held)) == sequence;
}

int64_t lk_shard_parts_overlap(const lk_shard_part *training, const lk_shard_part *validation)
{
    const lk_shard_part *t = training, *v = validation;
    bool are_complements = v->key && t->held == v->held && t->all == v->all && t->key == v->key &&
                           t->first_sequence == v->first_sequence;
    if (are_complements || next_in_both(&t->steps, &v->steps, 0) < 0)
        return -1;
    int64_t row = next_in_both(&t->rows, &v->rows, 0);
    while (row >= 0 && ((t->held && is_held(t, row)) || (v->held && !is_held(v, row))))
        row = next_in_both(&t->rows, &v->rows, row + 1);
    return row;
}

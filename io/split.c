#include "io/split.h"

#include "core/random.h"
#include "io/table.h"

#include <inttypes.h>

/* Consecutive tracks with equally many windows. */
typedef struct lk_stretch {
    lk_place start; /* of its first example, before any hold-out */
    lk_tracks tracks;

    /* What a hold-out has left of it: `windows` of each track that is chosen, from `skipped` on. */
    int64_t examples_before, tracks_before, skipped, windows;
} stretch;

#define EACH_SOURCE(source, split)                                                              \
    for (lk_source * (source) = (split)->sources; (source) < (split)->sources + (split)->count; \
         (source)++)                                                                            \
        if ((source)->table)

static lk_status disagree(const lk_source *a, int64_t ours, const char *what, const lk_source *b,
                          int64_t theirs)
{
    bool from_matlab =
        a->table->shards->array.is_from_matlab && !lk_tree_get(a->spec, "example_axis");
    return lk_tree_fail(a->spec, "field '%s' has %" PRId64 " %s, but field '%s' has %" PRId64 "%s",
                        a->spec->key, ours, what, b->spec->key, theirs,
                        from_matlab ? "; MATLAB reverses the axes, so try example_axis: -1" : "");
}

static lk_status check_pieces(const lk_source *a, const lk_source *b)
{
    int64_t count = a->table->shard_count;
    for (int64_t i = 0; count > 1 && count == b->table->shard_count && i < count; i++) {
        const lk_shard *ours = &a->table->shards[i], *theirs = &b->table->shards[i];
        if (ours->shape.dims[0] != theirs->shape.dims[0])
            return lk_tree_fail(
                a->spec,
                "fields '%s' and '%s' must agree piece by piece, but %s has %" PRId64
                " rows and %s has %" PRId64,
                a->spec->key, b->spec->key, ours->array.name, ours->shape.dims[0],
                theirs->array.name, theirs->shape.dims[0]);
    }
    return LK_OK;
}

static int64_t count_tracks(const lk_source *source)
{
    return source->follows == LK_OWN_WINDOWS && source->axis == 0 ? source->table->shard_count
                                                                  : source->table->rows;
}

/* A field without windows has a row for each track, for each window of a track, or for each
 * example.
 */
static lk_status follow(lk_source *source, const lk_source *leader)
{
    int64_t tracks = count_tracks(leader), rows = source->table->rows;
    bool over_shards = leader->windowed && leader->axis == 0;
    if (!source->windowed && leader->windowed && (rows != tracks || (over_shards && tracks == 1)))
        source->follows = over_shards && source->table->shard_count == tracks ? LK_OWN_WINDOWS
                                                                              : LK_ROW_FOR_EXAMPLE;
    if (source->follows == LK_ROW_FOR_EXAMPLE)
        return LK_OK;
    if (source->windowed == leader->windowed ? !source->axis == !leader->axis : !over_shards)
        LK_TRY(check_pieces(source, leader));
    if (count_tracks(source) == tracks)
        return LK_OK;
    return disagree(source, count_tracks(source),
                    !leader->windowed ? "examples"
                    : over_shards     ? "pieces for its windows"
                                      : "trajectories",
                    leader, tracks);
}

/* The tracks from `track` on that are alike in this source. */
static lk_tracks tracks_from(const lk_source *source, int64_t track)
{
    const lk_data_table *t = source->table;
    if (source->axis == 0)
        return lk_source_tracks(source, track);
    const lk_shard *shard = lk_table_shard_at(t, track);
    lk_tracks tracks = lk_source_tracks(source, shard - t->shards);
    return (lk_tracks){tracks.count - (track - shard->row), tracks.windows};
}

static lk_status add_stretches(lk_region *region, lk_data_split *split, const lk_source *leader)
{
    for (int64_t track = 0, all = count_tracks(leader); track < all;) {
        lk_tracks alike = {all - track, leader->windowed ? INT64_MAX : 1};
        EACH_SOURCE (source, split)
            if (source->follows == LK_OWN_WINDOWS) {
                lk_tracks own = tracks_from(source, track);
                alike = (lk_tracks){lk_least(alike.count, own.count),
                                    lk_least(alike.windows, own.windows)};
            }
        stretch *grown =
            lk_region_grow(region, split->stretches, split->stretch_count, sizeof *grown);
        if (!(split->stretches = grown))
            return LK_NO_MEMORY;
        grown[split->stretch_count++] = (stretch){.start = {split->examples, track, 0},
                                                  .tracks = alike,
                                                  .examples_before = split->examples,
                                                  .tracks_before = track,
                                                  .windows = alike.windows};
        split->examples += alike.count * alike.windows;
        track += alike.count;
    }
    return LK_OK;
}

static lk_source *find_leader(const lk_data_split *split)
{
    lk_source *leader = NULL;
    EACH_SOURCE (source, split)
        if (!leader || (source->windowed && !leader->windowed))
            leader = source;
    return leader;
}

lk_status lk_split_align(lk_region *region, lk_data_split *split)
{
    const lk_source *leader = find_leader(split);
    if (!leader)
        return lk_fail(LK_INVALID, "what is asked for depends on none of the fields");
    EACH_SOURCE (source, split) {
        LK_TRY(follow(source, leader));
        if (!source->windowed && source->follows == LK_OWN_WINDOWS && leader->stride > 1 &&
            source->table->rows == leader->table->rows)
            split->lagging = source;
    }
    LK_TRY(add_stretches(region, split, leader));
    if (split->examples == 0)
        return lk_tree_fail(leader->spec, "no window fits all the fields");
    EACH_SOURCE (source, split)
        if (source->follows == LK_ROW_FOR_EXAMPLE && source->table->rows != split->examples)
            return lk_tree_fail(source->spec,
                                "field '%s' has %" PRId64 " rows, but field '%s' has %" PRId64
                                " windows in %" PRId64 " %s; it needs a row for each of either",
                                source->spec->key, source->table->rows, leader->spec->key,
                                split->examples, count_tracks(leader),
                                leader->axis ? "trajectories" : "pieces");
    split->first_index = leader->windowed ? 0 : leader->table->first_row;
    return LK_OK;
}

/* floor(a * b / c) */
static int64_t scaled(int64_t a, int64_t b, int64_t c)
{
    return (int64_t)((__uint128_t)a * b / c);
}

static int64_t held_at(const lk_hold_out *h, int64_t place)
{
    int64_t first = scaled(place, h->all, h->held), end = scaled(place + 1, h->all, h->held);
    return first + (int64_t)((__uint128_t)lk_philox(h->key, 0, place) * (end - first) >> 64);
}

/* The last place whose stretch begins at or before `number`, if `all` are cut into `held`. */
static int64_t stretch_with(int64_t number, int64_t all, int64_t held)
{
    return (int64_t)(((__uint128_t)(number + 1) * held - 1) / all);
}

static int64_t chosen_at(const lk_hold_out *h, int64_t place)
{
    if (!h->is_rest)
        return held_at(h, place);
    int64_t held_before = stretch_with(place, h->all - h->held, h->held);
    return place + held_before + (place + held_before >= held_at(h, held_before));
}

static int64_t chosen_before(const lk_hold_out *h, int64_t number)
{
    int64_t held = number == h->all ? h->held : stretch_with(number, h->all, h->held);
    held += held < h->held && held_at(h, held) < number;
    return h->is_rest ? number - held : held;
}

static void hold_out_tracks(lk_data_split *split)
{
    split->examples = 0;
    LK_EACH (s, split->stretches, split->stretch_count) {
        s->examples_before = split->examples;
        s->tracks_before = chosen_before(&split->tracks, s->start.track);
        int64_t end = chosen_before(&split->tracks, s->start.track + s->tracks.count);
        split->examples += (end - s->tracks_before) * s->windows;
    }
}

/* How many windows before a given one share a row with it, in any two fields that move together. */
static int64_t count_overlapping(const lk_data_split *split)
{
    int64_t most = 0;
    EACH_SOURCE (a, split)
        EACH_SOURCE (b, split)
            if (a->follows == LK_OWN_WINDOWS && b->follows == LK_OWN_WINDOWS &&
                a->stride == b->stride)
                most = lk_most(most, (a->shift + a->window - b->shift - 1) / a->stride);
    return most;
}

/* Here each stretch is one track. */
static void hold_out_end(lk_data_split *split, int64_t held, bool is_rest)
{
    int64_t cut = split->examples - held, gap = count_overlapping(split);
    split->examples = 0;
    LK_EACH (s, split->stretches, split->stretch_count) {
        int64_t before = lk_most(0, lk_least(cut - s->start.example, s->windows));
        s->examples_before = split->examples;
        s->skipped = is_rest ? 0 : before;
        s->windows = !is_rest              ? s->windows - before
                     : before < s->windows ? lk_most(before - gap, 0)
                                           : before;
        split->examples += s->windows;
    }
}

lk_status lk_split_hold_out(lk_data_split *split, double fraction, uint64_t seed, bool is_rest)
{
    const lk_source *leader = find_leader(split);
    int64_t examples = split->examples, tracks = count_tracks(leader);
    bool at_end = leader->windowed && (leader->axis == 0 || tracks == 1);
    int64_t all = at_end ? examples : tracks;
    int64_t held = lk_most(1, lk_least(llround(fraction * (double)all), all - 1));
    if (at_end) {
        hold_out_end(split, held, is_rest);
    } else if (all > 1) {
        split->tracks = (lk_hold_out){all, held, lk_random_key(seed, "/validation"), is_rest};
        hold_out_tracks(split);
    }
    if (all > 1 && split->examples > 0)
        return LK_OK;
    return lk_fail(LK_INVALID, "%" PRId64 " example%s too few to hold out %s of them", examples,
                   examples > 1 ? "s are" : " is", lk_real_text(fraction).text);
}

lk_place lk_split_place(const lk_data_split *split, int64_t example)
{
    const stretch *s = split->stretches;
    for (int64_t count = split->stretch_count; count > 1; count -= count / 2)
        s += s[count / 2].examples_before <= example ? count / 2 : 0;
    int64_t within = example - s->examples_before;
    int64_t tracks = s->windows == 1 ? within : within / s->windows;
    lk_place place = {.track = s->tracks_before + tracks,
                      .window = s->skipped + within - tracks * s->windows};
    if (split->tracks.held)
        place.track = chosen_at(&split->tracks, place.track);
    place.example =
        s->start.example + (place.track - s->start.track) * s->tracks.windows + place.window;
    return place;
}

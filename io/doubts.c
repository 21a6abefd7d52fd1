#include "io/doubts.h"

#include "io/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t longest_track(const lk_source *source)
{
    int64_t longest = 0;
    LK_EACH (shard, source->table->shards, source->table->shard_count)
        longest = lk_most(longest, shard->kept.shape.dims[source->axis]);
    return longest;
}

/* Unlike strides are right for series that were sampled at unlike rates, which differ in length. */
static bool outruns(const lk_source *a, const lk_source *b)
{
    if (!a->windowed || !b->windowed || a->stride <= b->stride ||
        (lk_tree_get(a->spec, "stride") && lk_tree_get(b->spec, "stride")))
        return false;
    int64_t length = longest_track(a);
    return length >= a->shift + a->stride + a->window &&
           llabs(length - longest_track(b)) < a->window;
}

/* What the wildcards stand for in a piece's name. */
static lk_text label_of(const lk_data_table *t, int64_t piece)
{
    const char *pattern = t->name, *name = t->shards[piece].array.name;
    while (*name && *name == *pattern)
        name++, pattern++;
    size_t length = strlen(name), rest = strlen(pattern);
    while (length > 0 && rest > 0 && name[length - 1] == pattern[rest - 1])
        length--, rest--;
    lk_text label;
    snprintf(label.text, sizeof label.text, "%.*s", (int)length, name);
    return label;
}

static bool same_label(const lk_data_table *a, int64_t i, const lk_data_table *b, int64_t j)
{
    return strcmp(label_of(a, i).text, label_of(b, j).text) == 0;
}

/* The first place where two patterns' pieces are labelled differently, or -1. Patterns that have no
 * label in common just follow two schemes. */
static int64_t find_odd_pair(const lk_data_table *a, const lk_data_table *b)
{
    int64_t count = a->shard_count, odd = 0;
    if (count != b->shard_count || lk_table_names(a->spec)->count > 1 ||
        lk_table_names(b->spec)->count > 1)
        return -1;
    while (odd < count && same_label(a, odd, b, odd))
        odd++;
    for (int64_t i = 0; odd < count && i < count; i++)
        if (same_label(a, i, b, i) || same_label(a, i, b, odd) || same_label(a, odd, b, i))
            return odd;
    return -1;
}

static bool tell_of_pair(const lk_source *a, const lk_source *b,
                         void (*notice)(void *context, const char *text), void *context)
{
    int64_t odd = a < b ? find_odd_pair(a->table, b->table) : -1;
    if (odd >= 0)
        lk_tell(notice, context,
                "fields '%s' and '%s' pair %s with %s, since pieces go by their sorted order and "
                "not by name; look for a missing one, or list the pieces",
                a->spec->key, b->spec->key, a->table->shards[odd].array.name,
                b->table->shards[odd].array.name);
    else if (outruns(a, b))
        lk_tell(notice, context,
                "field '%s' moves on by %" PRId64 " rows an example and field '%s' by %" PRId64
                ", so they drift apart: `stride` is by default a field's own `window`. Give both "
                "the same `stride`",
                a->spec->key, a->stride, b->spec->key, b->stride);
    else
        return false;
    return true;
}

void lk_split_tell_doubts(const lk_data_split *split,
                          void (*notice)(void *context, const char *text), void *context)
{
    LK_EACH (a, split->sources, split->count)
        LK_EACH (b, split->sources, split->count)
            if (a->table && b->table && tell_of_pair(a, b, notice, context))
                return;
}

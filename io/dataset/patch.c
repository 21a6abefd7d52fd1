#include "io/dataset/patch.h"

#include "io/dataset/table.h"

static const lk_shard *shard_of(const lk_source *source, const lk_example_ref *ref)
{
    return lk_source_locate(source, ref, &(lk_hyperslab){0});
}

static lk_shape extent_in(const lk_source *source, const lk_shard *shard)
{
    lk_shape extent = source->patch;
    for (int i = 0; i < extent.rank; i++)
        extent.dims[i] = shard->shape.dims[lk_patch_axis(i, source->axis)];
    return extent;
}

lk_shape lk_patch_extent(const lk_source *source, const lk_example_ref *ref)
{
    return extent_in(source, shard_of(source, ref));
}

void lk_patch_narrow(const lk_source *source, uint64_t patch, lk_hyperslab *box)
{
    uint64_t rest = patch - 1;
    for (int i = source->patch.rank - 1; i >= 0; i--) {
        int axis = lk_patch_axis(i, source->axis);
        uint64_t places = box->shape.dims[axis] - source->patch.dims[i] + 1;
        box->start[axis] += (int64_t)(patch ? rest % places : (places - 1) / 2);
        box->shape.dims[axis] = source->patch.dims[i];
        rest /= places;
    }
}

uint64_t lk_patch_number(const lk_hyperslab *box, const lk_shape *extent)
{
    uint64_t number = 0;
    for (int i = 0; i < extent->rank; i++)
        number = number * (extent->dims[i] - box->shape.dims[i] + 1) + box->start[i];
    return number + 1;
}

const lk_source *lk_split_find_patched(const lk_data_split *split)
{
    LK_EACH (source, split->sources, split->count)
        if (source->table && source->patch.rank > 0)
            return source;
    return NULL;
}

static lk_status check_fit(const lk_source *source)
{
    LK_EACH (shard, source->table->shards, source->table->shard_count) {
        lk_shape extent = extent_in(source, shard);
        for (int i = 0; shard->kept.shape.dims[0] > 0 && i < extent.rank; i++)
            if (extent.dims[i] < source->patch.dims[i])
                return lk_tree_fail(source->spec,
                                    "field '%s': %s measures %s, too little for a `patch` of %s",
                                    source->spec->key, shard->array.name,
                                    lk_shape_text(extent).text, lk_shape_text(source->patch).text);
    }
    return LK_OK;
}

/* Examples pass through the shards in order, so a range that begins and ends in the same two shards
 * needs only one comparison. */
static lk_status check_extents(const lk_data_split *split, const lk_source *a, const lk_source *b,
                               int64_t first, int64_t last)
{
    lk_example_ref from = lk_split_locate(split, first), to = lk_split_locate(split, last);
    const lk_shard *ours = shard_of(a, &from), *theirs = shard_of(b, &from);
    if (ours != shard_of(a, &to) || theirs != shard_of(b, &to)) {
        LK_TRY(check_extents(split, a, b, first, (first + last) / 2));
        return check_extents(split, a, b, (first + last) / 2 + 1, last);
    }
    lk_shape extent = extent_in(a, ours), other = extent_in(b, theirs);
    if (lk_shape_equal(&extent, &other))
        return LK_OK;
    return lk_tree_fail(b->spec,
                        "fields '%s' and '%s' take the same box of each example, but %s measures "
                        "%s and %s measures %s",
                        a->spec->key, b->spec->key, ours->array.name, lk_shape_text(extent).text,
                        theirs->array.name, lk_shape_text(other).text);
}

lk_status lk_split_check_patches(const lk_data_split *split)
{
    const lk_source *first = lk_split_find_patched(split);
    LK_EACH (source, split->sources, split->count) {
        if (!source->table || source->patch.rank == 0)
            continue;
        if (!lk_shape_equal(&source->patch, &first->patch))
            return lk_tree_fail(source->spec,
                                "fields '%s' and '%s' take the same box of each example, so they "
                                "need the same `patch`",
                                first->spec->key, source->spec->key);
        LK_TRY(check_extents(split, first, source, 0, split->examples - 1));
        LK_TRY(check_fit(source));
    }
    return LK_OK;
}

#include "io/dataset/groups.h"

#include "io/dataset/table.h"

#include <stdlib.h>
#include <string.h>

/* Whole numbers are themselves, whatever their type, so that they keep their order. */
static int64_t bits_at(const void *values, lk_dtype dtype, int64_t index)
{
    double value = lk_read_element(values, dtype, index);
    int64_t bits = 0;
    if (dtype == LK_I64 || dtype == LK_U64)
        return ((const int64_t *)values)[index];
    memcpy(&bits, &value, sizeof bits);
    return value == floor(value) && fabs(value) < 0x1p62 ? (int64_t)value : bits;
}

static lk_status read_values(const lk_source *source, lk_groups *groups)
{
    const lk_data_table *t = source->table;
    lk_scoped_reader *reader = NULL;
    LK_TRY(lk_reader_create(&reader));
    LK_EACH (s, t->shards, t->shard_count) {
        if (s->kept.shape.dims[0] > 0)
            LK_TRY(lk_shard_fetch(t, reader, s, &s->kept, (char *)groups->room));
        for (int64_t i = 0; i < s->kept.shape.dims[0]; i++) {
            lk_scoped_region region = {0};
            if (isnan(lk_read_element(groups->room, t->dtype, i)))
                return lk_fail(LK_INVALID, "%s holds NaN, which is no group",
                               lk_source_describe(&region, source,
                                                  &(lk_example_ref){.sequence = s->row + i}, -1));
            groups->values[s->row + i] = bits_at(groups->room, t->dtype, i);
        }
    }
    return LK_OK;
}

lk_status lk_split_read_groups(lk_region *region, lk_data_split *split, const lk_source *source)
{
    if (source->follows != LK_ROW_FOR_SEQUENCE || source->padded_to || source->patch.rank ||
        lk_shape_size(&source->shape) != 1)
        return lk_fail(LK_INVALID,
                       "the group '%s' must hold one value for each example or, with windows, for "
                       "each trajectory or shard",
                       source->spec->key);
    lk_groups *groups = split->groups = lk_region_alloc(region, 1, sizeof *groups);
    if (!groups)
        return LK_NO_MEMORY;
    groups->sequences = source->table->rows;
    groups->values = lk_region_alloc(region, groups->sequences, sizeof *groups->values);
    groups->room = lk_region_alloc(region, 2 * groups->sequences, sizeof *groups->room);
    return groups->values && groups->room ? read_values(source, groups) : LK_NO_MEMORY;
}

int64_t lk_groups_list(const lk_groups *groups, int64_t known)
{
    int64_t *distinct = memcpy(groups->room, groups->values, known * sizeof *distinct), count = 0;
    qsort(distinct, known, sizeof *distinct, lk_compare_integers);
    for (int64_t i = 0; i < known; i++)
        if (count == 0 || distinct[i] != distinct[count - 1])
            distinct[count++] = distinct[i];
    return count;
}

lk_status lk_groups_check_apart(const lk_source *trained, const lk_source *other)
{
    lk_scoped_region region = {0};
    lk_data_split ours = {0}, theirs = {0};
    LK_TRY(lk_split_read_groups(&region, &ours, trained));
    LK_TRY(lk_split_read_groups(&region, &theirs, other));
    const int64_t *known = ours.groups->room;
    int64_t count = lk_groups_list(ours.groups, ours.groups->sequences);
    for (int64_t s = 0; s < theirs.groups->sequences; s++) {
        int64_t value = theirs.groups->values[s], at = lk_count_below(known, count, value);
        if (at < count && known[at] == value)
            return lk_tree_fail(
                other->spec,
                "data.test: the '%s' of %s is in the training data too. Keep each "
                "group in one split, or leave that field out of data.test",
                other->spec->key,
                lk_source_describe(&region, other, &(lk_example_ref){.sequence = s}, -1));
    }
    return LK_OK;
}

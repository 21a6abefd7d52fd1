/* A shard is the same as one that was trained on if it has its signature and lies at its path. The
 * signature alone finds copies and virtual datasets. But fields such as labels or a grid can agree
 * by chance, so then all inputs must agree with an earlier run's, or all fields with this run's. */
#include "io/dataset/leakage.h"

#include "io/dataset/fingerprint.h"
#include "io/dataset/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The path outlasts a file that is written anew, and the inode sees through hard links. */
static void locate(const lk_array *array, lk_trained_shard *shard)
{
    lk_path real;
    struct stat file = {0};
    bool is_contiguous = array->route == LK_BY_PREAD;
    stat(is_contiguous ? array->home : array->file, &file);
    uint64_t inode = lk_hash_add(lk_hash_add(0, file.st_dev), file.st_ino);
    const char *dataset = array->path + strspn(array->path, "/");
    shard->path = lk_hash_text(
        lk_hash_text(0, realpath(array->file, real.text) ? real.text : array->file), dataset);
    shard->inode =
        is_contiguous ? lk_hash_add(inode, array->address) : lk_hash_text(inode, dataset);
}

static bool is_empty(const lk_shard_part *part)
{
    return part->rows.first >= part->rows.end || part->steps.first >= part->steps.end;
}

static lk_status describe(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                          lk_trained_shard *own)
{
    int64_t end = own->signed_rows = (int64_t)1 << (63 - __builtin_clzll(own->part.rows.end));
    locate(&shard->array, own);
    LK_TRY(lk_shard_signature(table, reader, shard, end, &own->signature));
    if (end == 1) /* there is nowhere for its row to move */
        return LK_OK;
    LK_TRY(lk_shard_hash_rows(table, reader, shard, end / 4, 1, &own->probes[0]));
    return lk_shard_hash_rows(table, reader, shard, end - 1, 1, &own->probes[1]);
}

lk_status lk_trained_list(lk_region *region, const lk_data_split *split, lk_trained_shards *trained)
{
    int64_t shards = 0;
    lk_scoped_reader *reader = NULL;
    LK_EACH (source, split->sources, split->count)
        shards += source->table ? source->table->shard_count : 0;
    *trained = (lk_trained_shards){lk_region_alloc(region, shards, sizeof *trained->items), 0};
    LK_TRY(trained->items ? lk_reader_create(&reader) : LK_NO_MEMORY);
    LK_EACH (source, split->sources, split->count)
        for (int64_t i = 0; source->table && i < source->table->shard_count; i++) {
            lk_trained_shard own = {.part = lk_split_shard_part(split, source, i)};
            if (is_empty(&own.part))
                continue;
            LK_TRY(describe(source->table, reader, &source->table->shards[i], &own));
            trained->items[trained->count++] = own;
        }
    return LK_OK;
}

static int compare_content(const lk_trained_shard *a, const lk_trained_shard *b)
{
    return memcmp(a, b, offsetof(lk_trained_shard, path));
}

static int compare_own_first(const void *first, const void *second)
{
    const lk_trained_shard *a = first, *b = second;
    int order = compare_content(a, b);
    return order ? order : (int)(a->is_inherited - b->is_inherited);
}

lk_status lk_trained_inherit(lk_region *region, lk_trained_shards *trained,
                             const lk_trained_shards *earlier, bool was_trained)
{
    int64_t count = 0;
    lk_trained_shard *all = lk_region_alloc(region, trained->count + earlier->count, sizeof *all);
    if (!all)
        return LK_NO_MEMORY;
    LK_EACH (shard, trained->items, trained->count)
        all[count++] = *shard;
    LK_EACH (shard, earlier->items, earlier->count)
        if (was_trained || shard->is_inherited) {
            all[count] = *shard;
            all[count++].is_inherited = true;
        }
    qsort(all, count, sizeof *all, compare_own_first);
    *trained = (lk_trained_shards){all, 0};
    LK_EACH (shard, all, count)
        if (!shard->is_inherited || shard == all ||
            compare_content(&all[trained->count - 1], shard))
            all[trained->count++] = *shard;
    return LK_OK;
}

/* The trained shards, sorted under each of the keys that they can be found by. */
typedef struct entry {
    uint64_t key;
    const lk_trained_shard *shard;
} entry;

typedef struct leak_search {
    const lk_data_split *split;
    lk_reader *reader;
    entry *entries;
    int64_t count;
    uint64_t signed_rows; /* a bit for each that occurs */
} leak_search;

static int compare_entries(const void *first, const void *second)
{
    uint64_t a = ((const entry *)first)->key, b = ((const entry *)second)->key;
    return (a > b) - (a < b);
}

static uint64_t signature_key(uint64_t signature, bool is_inherited)
{
    return lk_hash_add(signature, is_inherited);
}

static lk_status begin_search(leak_search *s, const lk_trained_shards *trained)
{
    LK_TRY(lk_reader_create(&s->reader));
    if (!(s->entries = lk_alloc(3 * trained->count, sizeof *s->entries)))
        return LK_NO_MEMORY;
    LK_EACH (shard, trained->items, trained->count) {
        s->signed_rows |= shard->signed_rows;
        s->entries[s->count++] = (entry){shard->path, shard};
        s->entries[s->count++] = (entry){shard->inode, shard};
        if (shard->signature)
            s->entries[s->count++] =
                (entry){signature_key(shard->signature, shard->is_inherited), shard};
    }
    qsort(s->entries, s->count, sizeof *s->entries, compare_entries);
    return LK_OK;
}

static void end_search(leak_search *s)
{
    free(s->entries);
    lk_reader_free(&s->reader);
}

static const entry *first_entry(const leak_search *s, uint64_t key)
{
    const entry *low = s->entries, *high = low + s->count;
    while (low < high) {
        const entry *middle = low + (high - low) / 2;
        if (middle->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_key(const leak_search *s, const entry *e, uint64_t key)
{
    return e < s->entries + s->count && e->key == key;
}

/* What is known against one field. */
typedef struct evidence {
    lk_leak in_place, elsewhere, copied; /* the last is of a shard that this run trains on */
    const char *rewritten;
    bool is_distinctive; /* some shard of it has a signature */
} evidence;

/* Fills `leak`, unless it is known already. Returns whether an earlier run knew this shard. */
static bool look_up(const leak_search *s, uint64_t key, const lk_trained_shard *own, lk_leak found,
                    lk_leak *leak)
{
    bool was_known = false;
    for (const entry *e = first_entry(s, key); has_key(s, e, key) && !leak->source; e++)
        if (e->shard->signed_rows == own->signed_rows && e->shard->signature == own->signature) {
            was_known |= found.is_inherited = e->shard->is_inherited;
            found.row = lk_shard_parts_overlap(&e->shard->part, &own->part);
            *leak = found.row >= 0 ? found : *leak;
        }
    return was_known || leak->source;
}

/* For a shard that has changed since an earlier run, and not just by growing. It may hold new data,
 * or the old rows after some were removed, inserted or shuffled. */
static lk_status find_moved_row(const leak_search *s, const lk_shard *shard, uint64_t path,
                                lk_leak found, lk_leak *leak)
{
    uint64_t hashes[1024];
    bool has_probes = true;
    for (int64_t first = 0; has_probes && !leak->source && first < shard->shape.dims[0];
         first += LK_COUNT(hashes)) {
        int64_t count = lk_imin(shard->shape.dims[0] - first, LK_COUNT(hashes));
        has_probes = false;
        for (const entry *e = first_entry(s, path); has_key(s, e, path); e++) {
            if (!e->shard->is_inherited || e->shard->signed_rows == 1)
                continue;
            if (!has_probes)
                LK_TRY(lk_shard_hash_rows(found.source->table, s->reader, shard, first, count,
                                          hashes));
            has_probes = true;
            for (int64_t i = 0; i < count; i++)
                if (hashes[i] == e->shard->probes[0] || hashes[i] == e->shard->probes[1])
                    *leak =
                        (lk_leak){found.source, found.shard, first + i, true, .has_moved = true};
        }
    }
    return LK_OK;
}

static lk_status examine_shard(const leak_search *s, const lk_source *source, int64_t index,
                               lk_field_role role, evidence *ev)
{
    const lk_shard *shard = &source->table->shards[index];
    lk_trained_shard own = {.part = lk_split_shard_part(s->split, source, index)};
    lk_leak found = {source, .shard = shard->array.name};
    bool was_known = false;
    if (is_empty(&own.part))
        return LK_OK;
    locate(&shard->array, &own);
    for (own.signed_rows = 1; own.signed_rows <= shard->shape.dims[0]; own.signed_rows *= 2) {
        if (!(s->signed_rows & own.signed_rows))
            continue;
        LK_TRY(
            lk_shard_signature(source->table, s->reader, shard, own.signed_rows, &own.signature));
        ev->is_distinctive |= own.signature != 0;
        was_known |= look_up(s, own.path, &own, found, &ev->in_place);
        look_up(s, own.inode, &own, found, &ev->in_place);
        look_up(s, signature_key(own.signature, true), &own, found, &ev->elsewhere);
        look_up(s, signature_key(own.signature, false), &own, found, &ev->copied);
    }
    if (was_known || role != LK_FIELD_INPUT)
        return LK_OK;
    for (const entry *e = first_entry(s, own.path); has_key(s, e, own.path); e++)
        if (e->shard->is_inherited && lk_shard_parts_overlap(&e->shard->part, &own.part) >= 0)
            ev->rewritten = found.shard;
    return find_moved_row(s, shard, own.path, found, &ev->elsewhere);
}

/* Whether one field that overlaps in place makes a leak. Labels may repeat: new data can have the
 * old ones, and a split can list one dataset of them for several of inputs. */
static bool suffices(const lk_data_split *split, lk_field_role role, const lk_leak *found)
{
    if (found->source->windowed)
        return true;
    return found->is_inherited ? role == LK_FIELD_INPUT : !split->sequences.held;
}

lk_status lk_find_leak(const lk_trained_shards *trained, const lk_data_split *validation,
                       const lk_field_role *roles, lk_leak *leak)
{
    __attribute__((cleanup(end_search))) leak_search s = {.split = validation};
    LK_TRY(begin_search(&s, trained));
    lk_leak of_inputs = {0}, copied = {0};
    const char *rewritten = NULL;
    bool has_new_input = false, has_new_field = false;
    LK_EACH (source, validation->sources, validation->count) {
        lk_field_role role = source->table ? roles[source - validation->sources] : LK_FIELD_IGNORED;
        evidence ev = {0};
        for (int64_t i = 0; role && !ev.in_place.source && i < source->table->shard_count; i++)
            LK_TRY(examine_shard(&s, source, i, role, &ev));
        if (ev.in_place.source && suffices(validation, role, &ev.in_place)) {
            *leak = ev.in_place;
            return LK_OK;
        }
        lk_leak own = ev.in_place.source ? ev.in_place : ev.elsewhere;
        has_new_input |= role == LK_FIELD_INPUT && !own.source && ev.is_distinctive;
        of_inputs = role == LK_FIELD_INPUT && !of_inputs.source ? own : of_inputs;
        has_new_field |= !ev.in_place.source && !ev.copied.source && ev.is_distinctive;
        copied = role == LK_FIELD_INPUT && !copied.source ? ev.copied : copied;
        rewritten = rewritten ? rewritten : ev.rewritten;
    }
    *leak = (lk_leak){0};
    if (of_inputs.source && !has_new_input)
        *leak = of_inputs;
    else if (!has_new_field)
        *leak = copied;
    leak->rewritten = rewritten;
    return LK_OK;
}

/* Other fields may have read other columns of it. */
static bool has_changed(const leak_search *s, const lk_trained_shard *own)
{
    bool was_read = false;
    for (const entry *e = first_entry(s, own->path); has_key(s, e, own->path); e++) {
        if (compare_content(e->shard, own) == 0)
            return false;
        was_read |=
            !e->shard->is_inherited && memcmp(&e->shard->part, &own->part, sizeof own->part) == 0;
    }
    return was_read;
}

lk_status lk_trained_find_changed(const lk_trained_shards *trained, const lk_data_split *split,
                                  const char **changed)
{
    __attribute__((cleanup(end_search))) leak_search s = {.split = split};
    *changed = NULL;
    if (trained->count == 0)
        return LK_OK;
    LK_TRY(begin_search(&s, trained));
    LK_EACH (source, split->sources, split->count) {
        const lk_data_table *table = source->table;
        for (int64_t i = 0; table->shard_count > 1 && i < table->shard_count && !*changed; i++) {
            lk_trained_shard own = {.part = lk_split_shard_part(split, source, i)};
            if (is_empty(&own.part) || table->shards[i].kept.start[0] > 0)
                continue; /* its signature may be of rows that the run does not read */
            LK_TRY(describe(table, s.reader, &table->shards[i], &own));
            *changed = has_changed(&s, &own) ? table->shards[i].array.name : NULL;
        }
    }
    return LK_OK;
}

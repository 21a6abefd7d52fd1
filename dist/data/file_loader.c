#include "dist/data/file_loader.h"

#include "core/base/random.h"
#include "dist/comm/watchdog.h"
#include "dist/data/cache.h"
#include "dist/data/example_check.h"
#include "io/dataset/patch.h"
#include "nn/model/label_check.h"

#include <inttypes.h>

/* A local batch on the host. */
typedef struct lk_batch_slot {
    lk_example_ref *examples;
    lk_field_values *values;
} lk_batch_slot;

static lk_status prepare_field(lk_loader *l, int f)
{
    const lk_source *source = &l->data.sources[f];
    const lk_field *field = &l->format.fields[f];
    lk_shape stored = lk_shape_without_ones(source->shape),
             wanted = lk_shape_without_ones(field->shape);
    if (!lk_shape_equal(&stored, &wanted))
        return lk_tree_fail(source->spec,
                            "field '%s': %s has examples of shape %s, but the model takes %s",
                            field->name, source->name, lk_shape_text(source->shape).text,
                            lk_shape_text(field->shape).text);
    l->fields[f].dtype = source->dtype;
    l->fields[f].shape = lk_source_is_constant(source) ? LK_ONE_FOR_ALL : LK_SCALAR;
    int64_t rows = lk_source_is_constant(source) ? 1 : l->max_micro_batch;
    return lk_device_allocate(l->runtime->device, rows * source->example_bytes, &l->fields[f].data);
}

static bool is_gathered(const lk_source *source)
{
    return source->table && !lk_source_is_constant(source);
}

lk_status lk_loader_prepare(lk_loader *l)
{
    lk_local_batch largest =
        lk_loader_local_batch(l, lk_imin(l->format.batch_size, l->data.examples), 0);
    l->max_local_batch = largest.count;
    l->max_micro_batch = lk_micro_batch_rows(&largest, 0);
    if (!(l->indices = lk_region_alloc(&l->region, largest.count, sizeof *l->indices)))
        return LK_NO_MEMORY;
    for (int f = 0; f < l->data.count; f++)
        if (l->data.sources[f].table)
            LK_TRY(prepare_field(l, f));
    return LK_OK;
}

/* The ranks divide the examples, and skip what a window shares with the one before it. */
static lk_status check_cached_labels(const lk_loader *l, const lk_class_rule *rule)
{
    const lk_source *source = &l->data.sources[rule->output];
    lk_local_batch own =
        lk_local_batch_of(l->data.examples, 0, l->runtime->rank, l->runtime->ranks);
    const char *checked = NULL;
    if (!lk_class_rule_applies(rule, source->dtype))
        return LK_OK;
    for (int64_t i = own.first; lk_source_is_resident(source) && i < own.first + own.count; i++) {
        lk_example_ref example = lk_split_locate(&l->data, i);
        const char *values = lk_source_peek(source, &example);
        int64_t known = checked ? lk_imax(checked - values, 0) / lk_dtypes[source->dtype].size : 0;
        LK_TRY(lk_check_labels(l, rule, &example, values, known));
        checked = values + source->example_bytes;
    }
    return LK_OK;
}

static lk_status fill_slot(void *loader, const lk_batch_request *request, int index, int thread)
{
    const lk_loader *l = loader;
    const lk_source *sources = l->data.sources;
    const lk_batch_slot *slot = &l->slots[index];
    lk_local_batch batch = lk_loader_local_batch(l, request->examples, l->runtime->rank);
    const lk_sampler *sampler = &request->sampler;
    bool draws = sampler->patch_key && lk_split_find_patched(&l->data);
    for (int64_t i = 0; i < batch.count; i++) {
        lk_example_ref *ref = &slot->examples[i];
        *ref =
            lk_split_locate(&l->data, lk_sampler_at(sampler, request->position + batch.first + i));
        if (draws)
            ref->patch = lk_philox(sampler->patch_key, 0, ref->example);
    }
    for (int f = 0; f < l->data.count; f++)
        if (is_gathered(&sources[f]))
            LK_TRY(lk_source_read(&sources[f], l->readers[thread], slot->examples, batch.count,
                                  slot->values[f].data));
    LK_EACH (rule, l->format.label_rules, l->format.label_rule_count) {
        const lk_source *source = &sources[rule->output];
        for (int64_t i = 0;
             is_gathered(source) && !lk_source_is_resident(source) && i < batch.count; i++)
            LK_TRY(lk_check_labels(l, rule, &slot->examples[i],
                                   slot->values[rule->output].data + i * source->example_bytes, 0));
    }
    return LK_OK;
}

static void use_slot(lk_loader *l, int index)
{
    l->examples = l->slots[index].examples;
    l->values = l->slots[index].values;
}

/* Gives it to the device, and to the loader's `values`, from which the slots take it. */
static lk_status load_constant(lk_loader *l, int f)
{
    const lk_source *source = &l->data.sources[f];
    const lk_example_ref any = {0};
    lk_scoped_reader *reader = NULL;
    char *data = lk_region_alloc(&l->region, 1, source->example_bytes);
    LK_TRY(data ? lk_reader_create(&reader) : LK_NO_MEMORY);
    LK_TRY(lk_source_read(source, reader, &any, 1, data));
    LK_EACH (rule, l->format.label_rules, l->format.label_rule_count)
        if (rule->output == f)
            LK_TRY(lk_check_labels(l, rule, &any, data, 0));
    l->values[f] = (lk_field_values){.is_present = true, .is_constant = true, .data = data};
    return lk_device_upload(l->runtime->device, l->fields[f].data, data, source->example_bytes);
}

static lk_status add_slots(lk_loader *l, int count)
{
    for (int f = 0; f < l->data.count; f++)
        if (lk_source_is_constant(&l->data.sources[f]))
            LK_TRY(load_constant(l, f));
    if (!(l->slots = lk_region_alloc(&l->region, count, sizeof *l->slots)))
        return LK_NO_MEMORY;
    LK_EACH (slot, l->slots, count) {
        slot->examples = lk_region_alloc(&l->region, l->max_local_batch, sizeof *slot->examples);
        slot->values = lk_region_copy(&l->region, l->values, l->data.count, sizeof *slot->values);
        if (!slot->examples || !slot->values)
            return LK_NO_MEMORY;
        for (int f = 0; f < l->data.count; f++) {
            const lk_source *source = &l->data.sources[f];
            if (!is_gathered(source))
                continue;
            char *data = lk_region_alloc(&l->region, l->max_local_batch, source->example_bytes);
            if (!data)
                return LK_NO_MEMORY;
            slot->values[f] = (lk_field_values){.is_present = true, .data = data};
        }
    }
    use_slot(l, 0);
    return LK_OK;
}

int lk_prefetch_slots(double batch_bytes)
{
    enum { MIN_SLOTS = 3, MAX_SLOTS = 16, RING_BYTES = 64 << 20 };
    return (int)fmax(MIN_SLOTS, fmin(RING_BYTES / batch_bytes, MAX_SLOTS));
}

static lk_status start_reading(lk_loader *l)
{
    int64_t bytes = sizeof(lk_example_ref), threads = LK_PREFETCH_THREADS;
    bool streams = false;
    LK_EACH (source, l->data.sources, l->data.count)
        if (is_gathered(source)) {
            bytes += source->example_bytes;
            streams |= lk_source_streams(source);
            threads = lk_imin(threads, lk_source_most_threads(source));
        }
    int slots = lk_prefetch_slots((double)(bytes * l->max_local_batch));
    threads = streams ? lk_imin(threads, slots - 1) : 0;
    LK_TRY(add_slots(l, threads ? slots : 1));
    for (; l->reader_count < lk_imax(threads, 1); l->reader_count++)
        LK_TRY(lk_reader_create(&l->readers[l->reader_count]));
    LK_EACH (rule, l->format.label_rules, l->format.label_rule_count)
        LK_TRY(check_cached_labels(l, rule));
    lk_prefetch_options options = {fill_slot,           l, slots, (int)threads, l->data.examples,
                                   l->format.batch_size};
    return threads ? lk_prefetcher_start(&options, &l->prefetcher) : LK_OK;
}

/* Each node finds the files for itself, and one that lacks a shard would shuffle differently. */
static lk_status check_same_length(const lk_loader *l)
{
    int64_t at_root = l->data.examples;
    LK_TRY(lk_world_broadcast(l->runtime->world, &at_root, sizeof at_root));
    if (at_root == l->data.examples)
        return LK_OK;
    return lk_tree_fail(l->split,
                        "rank 0 sees %" PRId64 " examples in this data, but another sees %" PRId64,
                        at_root, l->data.examples);
}

lk_status lk_loader_start(lk_loader *l)
{
    lk_world *world = l->runtime->world;
    if (l->is_started)
        return LK_OK;
    lk_world_begin(world, LK_NO_STEP, "loading the data");
    LK_TRY(lk_world_agree(world, check_same_length(l)));
    LK_TRY(lk_loader_cache(l));
    LK_TRY(lk_world_agree(world, start_reading(l)));
    l->is_started = true;
    return LK_OK;
}

lk_status lk_loader_read(lk_loader *l, const lk_sampler *sampler, int64_t position,
                         int64_t examples)
{
    return lk_loader_serve(l, &(lk_batch_request){*sampler, position, .examples = examples});
}

lk_status lk_loader_serve(lk_loader *l, const lk_batch_request *request)
{
    l->batch = lk_loader_local_batch(l, request->examples, l->runtime->rank);
    l->uploaded = -1;
    int slot = 0;
    if (l->prefetcher)
        LK_TRY(lk_prefetcher_take(l->prefetcher, request, &slot));
    else
        LK_TRY(fill_slot(l, request, slot, 0));
    use_slot(l, slot);
    for (int64_t i = 0; i < l->batch.count; i++)
        l->indices[i] = l->data.first_index + l->examples[i].example;
    return LK_OK;
}

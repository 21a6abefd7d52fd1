/* A feed's way from the sources to the host: each batch is gathered into a slot, and its classes
 * are checked. From memory the caller does that itself, and from files threads do it ahead of time.
 */
#include "dist/api/trainer.h"
#include "dist/data/cache.h"

#include <inttypes.h>

/* For data that is not in memory. Several threads hide a disk's latency. */
enum { READING_THREADS = 4, MOST_SLOTS = 16, FEWEST_SLOTS = 3, SLOTS_BYTES = 64 << 20 };

/* Looks at an example's values from the one at `first` on. */
static lk_status check_classes(const lk_loader *feed, const lk_class_rule *rule,
                               const lk_example_ref *place, const char *example, int64_t first)
{
    const lk_source *source = &feed->data.sources[rule->field];
    for (int64_t i = first, size = source->example_bytes / lk_dtypes[source->dtype].size; i < size;
         i++) {
        double value = lk_read_element(example, source->dtype, i);
        if (lk_is_class(rule, value))
            continue;
        lk_region region = {0};
        const char *remedy = lk_tree_get(source->spec, "classes")
                                 ? "; raise the model's `units`, `classes` or `vocabulary`"
                                 : "; raise the model's `units`, `classes` or `vocabulary`, or if "
                                   "they count from 1, add `subtract: 1`";
        lk_set_message("%s holds the class %s, but field '%s' must hold %s%s",
                       lk_source_describe(&region, source, place, i), lk_real_text(value).text,
                       source->spec->key, lk_class_rule_text(rule).text,
                       value == (double)rule->classes && !rule->soft ? remedy : "");
        lk_region_free(&region);
        return LK_INVALID;
    }
    return LK_OK;
}

/* The ranks divide the examples, and skip what a window shares with the one before it. */
static lk_status check_cached_classes(const lk_loader *feed, const lk_class_rule *rule)
{
    const lk_world *world = feed->trainer->world;
    const lk_source *source = &feed->data.sources[rule->field];
    lk_local_batch share =
        lk_local_batch_of(feed->examples, 0, lk_world_rank(world), lk_world_size(world));
    const char *checked = NULL;
    for (int64_t i = share.first; lk_source_is_at_hand(source) && i < share.first + share.count;
         i++) {
        lk_example_ref place = lk_split_place(&feed->data, i);
        const char *example = lk_source_peek(source, &place);
        int64_t known = checked ? lk_imax(checked - example, 0) / lk_dtypes[source->dtype].size : 0;
        LK_TRY(check_classes(feed, rule, &place, example, known));
        checked = example + source->example_bytes;
    }
    return LK_OK;
}

static lk_status fill_slot(void *context, const lk_request *request, int slot, int thread)
{
    const lk_loader *feed = context;
    const lk_model *model = feed->trainer->job.model;
    const lk_source *sources = feed->data.sources;
    const lk_staged *staged = &feed->slots[slot];
    lk_local_batch share =
        lk_loader_share(feed, request->examples, lk_world_rank(feed->trainer->world));
    for (int64_t i = 0; i < share.count; i++)
        staged->places[i] = lk_split_place(
            &feed->data, lk_sampler_at(&request->order, request->position + share.first + i));
    for (int f = 0; f < feed->data.count; f++)
        if (sources[f].table)
            LK_TRY(lk_source_read(&sources[f], feed->readers[thread], staged->places, share.count,
                                  staged->fields[f]));
    for (int r = 0; r < model->class_rule_count; r++) {
        const lk_class_rule *rule = &model->class_rules[r];
        const lk_source *source = &sources[rule->field];
        for (int64_t i = 0; source->table && !lk_source_is_at_hand(source) && i < share.count; i++)
            LK_TRY(check_classes(feed, rule, &staged->places[i],
                                 staged->fields[rule->field] + i * source->example_bytes, 0));
    }
    return LK_OK;
}

static lk_status add_slots(lk_loader *feed, int count)
{
    lk_region *region = &feed->region;
    if (!(feed->staged = feed->slots = lk_region_alloc(region, count, sizeof *feed->slots)))
        return LK_NO_MEMORY;
    for (lk_staged *slot = feed->slots; slot < feed->slots + count; slot++) {
        slot->places = lk_region_alloc(region, feed->largest_share, sizeof *slot->places);
        if (!slot->places ||
            !(slot->fields = lk_region_alloc(region, feed->data.count, sizeof(char *))))
            return LK_NO_MEMORY;
        for (int f = 0; f < feed->data.count; f++) {
            const lk_source *source = &feed->data.sources[f];
            slot->fields[f] = lk_region_alloc(region, source->table ? feed->largest_share : 0,
                                              source->example_bytes);
            if (!slot->fields[f])
                return LK_NO_MEMORY;
        }
    }
    return LK_OK;
}

static lk_status start_reading(lk_loader *feed)
{
    const lk_job *job = &feed->trainer->job;
    int64_t bytes = sizeof(lk_example_ref), threads = READING_THREADS;
    bool streams = false;
    for (const lk_source *s = feed->data.sources; s < feed->data.sources + feed->data.count; s++)
        if (s->table) {
            bytes += s->example_bytes;
            streams |= lk_source_streams(s);
            threads = lk_imin(threads, lk_source_most_threads(s));
        }
    int64_t slots =
        lk_imax(FEWEST_SLOTS, lk_imin(SLOTS_BYTES / (bytes * feed->largest_share), MOST_SLOTS));
    threads = streams ? lk_imin(threads, slots - 1) : 0;
    LK_TRY(add_slots(feed, threads ? (int)slots : 1));
    if (!(feed->readers = lk_region_alloc(&feed->region, READING_THREADS, sizeof(lk_reader *))))
        return LK_NO_MEMORY;
    for (; feed->reader_count < lk_imax(threads, 1); feed->reader_count++)
        LK_TRY(lk_reader_create(&feed->readers[feed->reader_count]));
    for (int r = 0; r < job->model->class_rule_count; r++)
        LK_TRY(check_cached_classes(feed, &job->model->class_rules[r]));
    lk_reading reading = {fill_slot,    feed,           (int)slots,
                          (int)threads, feed->examples, job->settings.batch_size};
    return threads ? lk_prefetcher_start(&reading, &feed->ahead) : LK_OK;
}

/* Each node finds the files for itself, and one that lacks a shard would shuffle differently. */
static lk_status check_same_everywhere(const lk_loader *feed)
{
    int64_t at_root = feed->examples;
    LK_TRY(lk_world_broadcast(feed->trainer->world, &at_root, sizeof at_root));
    if (at_root == feed->examples)
        return LK_OK;
    return lk_tree_fail(feed->split,
                        "rank 0 sees %" PRId64 " examples in this data, but another sees %" PRId64,
                        at_root, feed->examples);
}

lk_status lk_loader_load(lk_loader *feed)
{
    lk_world *world = feed->trainer->world;
    if (feed->is_loaded)
        return LK_OK;
    lk_world_begin(world, LK_NO_STEP, "loading the data");
    LK_TRY(lk_world_agree(world, check_same_everywhere(feed)));
    LK_TRY(lk_loader_cache(feed));
    LK_TRY(lk_world_agree(world, start_reading(feed)));
    feed->is_loaded = true;
    return LK_OK;
}

lk_status lk_loader_read(lk_loader *feed, const lk_sampler *order, int64_t position,
                         int64_t examples)
{
    feed->share = lk_loader_share(feed, examples, lk_world_rank(feed->trainer->world));
    feed->piece_on_device = -1;
    lk_request request = {*order, position, examples};
    int slot = 0;
    LK_TRY(feed->ahead ? lk_prefetcher_take(feed->ahead, &request, &slot)
                       : fill_slot(feed, &request, slot, 0));
    feed->staged = &feed->slots[slot];
    for (int64_t i = 0; i < feed->share.count; i++)
        feed->indices[i] = feed->data.first_index + feed->staged->places[i].example;
    return LK_OK;
}

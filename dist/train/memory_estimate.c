#include "dist/train/memory_estimate.h"

#include "core/cpu/cpu.h"
#include "core/cpu/open.h"
#include "core/plan/plan.h"
#include "dist/data/file_loader.h"
#include "dist/train/state_checkpoint.h"
#include "io/dataset/decoded_cache.h"
#include "nn/metrics/metric.h"
#include "nn/train/graphs.h"
#include "nn/train/lbfgs_graphs.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    PROGRAM_BYTES = 30000000,      /* about what the code, MPI and other libraries keep resident */
    BLAS_BUFFER_BYTES = 129 << 20, /* that OpenBLAS maps for each thread that calls it */
    JSON_VALUE_BYTES = 48, /* a number in a Jansson array, with room for the array to double */
    SERVICE_THREADS = 4,   /* for saving, the lock, the watchdog and MPI */
};

typedef struct dry_run {
    lk_memory_query query;
    const lk_settings *settings;
    const lk_model *model;
    lk_device *device;
    lk_train_buffers buffers;
    lk_tensor *fields;
    uintptr_t addresses; /* given out so far */
    int64_t graph_nodes, arena_bytes, cached_bytes, decoding_bytes;
    double batch_bytes;
    int streamed_splits;
} dry_run;

/* Plans tell buffers apart by their addresses, and never look behind them. */
static void *fake_address(dry_run *r)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)(++r->addresses * LK_MAX_ELEMENTS * sizeof(double));
}

static lk_graph new_graph(const dry_run *r)
{
    return (lk_graph){
        .attention = &r->device->attention, .rewrites = true, .alone = r->query.layout->ranks == 1};
}

/* Leaves a new graph in `g`. */
static lk_status measure(dry_run *r, lk_graph *g)
{
    int64_t bytes = 0;
    lk_status status = lk_plan_measure(r->device, g, &bytes);
    r->graph_nodes += g->count;
    r->arena_bytes = lk_imax(r->arena_bytes, bytes);
    lk_graph_free(g);
    *g = new_graph(r);
    return status;
}

/* The number of `examples` in the split is 0 if a program supplies them. */
static lk_local_batch local_batch(const lk_settings *settings, int64_t examples, int rank,
                                  int ranks)
{
    int64_t size = examples ? lk_imin(settings->batch_size, examples) : settings->batch_size;
    return lk_local_batch_of(size, settings->micro_batch_size, rank, ranks);
}

static lk_local_batch own_batch(const dry_run *r, int64_t examples)
{
    return local_batch(r->settings, examples, r->query.layout->rank, r->query.layout->ranks);
}

static bool is_first_use(const lk_splits *splits, const lk_source *source)
{
    const lk_loader *loaders[] = {splits->train, splits->validation};
    for (int i = 0; i < LK_COUNT(loaders) && loaders[i]; i++)
        LK_EACH (other, loaders[i]->data.sources, loaders[i]->data.count)
            if (other->table == source->table)
                return other == source;
    return false;
}

/* Returns whether the source is read from memory. */
static bool add_to_cache(dry_run *r, const lk_source *source)
{
    lk_cache_need need = lk_cache_need_of(source->table);
    int64_t room = lk_cache_bytes(r->settings) - r->cached_bytes;
    int64_t bytes = is_first_use(r->query.splits, source) ? need.bytes : 0;
    if (bytes <= room) {
        r->cached_bytes += bytes;
    } else if (need.is_slow && strcmp(r->settings->scratch, "none") != 0) {
        int64_t threads = lk_cache_allows_threads() ? r->query.threads : 1;
        int64_t tile = lk_scratch_tile_bytes(room, threads * r->query.node_ranks);
        r->decoding_bytes =
            lk_imax(r->decoding_bytes, threads * lk_cache_buffer_bytes(source->table, tile));
    }
    return bytes <= room;
}

/* Returns the split's largest micro-batch. */
static lk_batch add_split(dry_run *r, const lk_loader *loader, int64_t examples)
{
    lk_local_batch batch = own_batch(r, examples);
    int64_t rows = lk_micro_batch_rows(&batch, 0);
    double example_bytes = 0;
    bool streams = false;
    for (int f = 0; f < r->model->field_count; f++) {
        const lk_source *source =
            loader && loader->data.sources[f].table ? &loader->data.sources[f] : NULL;
        lk_dtype dtype = r->fields[f].dtype = source ? source->dtype : r->model->dtype;
        double bytes = (double)(lk_shape_size(&r->model->fields[f].shape) * lk_dtypes[dtype].size);
        if (source && lk_source_is_constant(source)) {
            r->fields[f].shape = LK_ONE_FOR_ALL;
            r->batch_bytes += 2 * bytes; /* on the host and on the device */
            continue;
        }
        example_bytes += bytes;
        streams |= source && !add_to_cache(r, source);
    }
    r->streamed_splits += streams;
    double slot = (example_bytes + sizeof(lk_example_ref)) * (double)batch.count;
    r->batch_bytes += example_bytes * (double)rows + slot * (streams ? lk_prefetch_slots(slot) : 1);
    return (lk_batch){rows, r->fields};
}

static lk_status plan_training(dry_run *r, lk_batch batch)
{
    const lk_buffer_layout *layout = r->query.layout;
    lk_local_batch own = own_batch(r, r->query.examples);
    int last_flags = (lk_count_micro_batches(&own) > 1 ? LK_ACCUMULATE_GRADIENTS : 0) |
                     (layout->ranks > 1 ? LK_EXCHANGE_GRADIENTS : 0);
    lk_graph g = new_graph(r);
    lk_build_init(&g, layout, &r->buffers);
    LK_TRY(measure(r, &g));
    lk_build_gradients(&g, layout, &r->buffers, &batch, r->model->bitwise ? 0 : last_flags);
    LK_TRY(measure(r, &g));
    lk_build_update(&g, layout, &r->buffers);
    LK_TRY(measure(r, &g));
    for (lk_lbfgs_pass pass = 0; r->model->history_size && pass < LK_LBFGS_PASSES; pass++) {
        lk_build_lbfgs_pass(&g, layout, &r->buffers, pass);
        LK_TRY(measure(r, &g));
    }
    lk_build_constraints(&g, layout, &r->buffers);
    return measure(r, &g);
}

static lk_status plan_validation(dry_run *r, lk_batch batch)
{
    int64_t rows = own_batch(r, r->query.validation_examples).count + batch.rows;
    r->batch_bytes += (double)(r->model->record_size * rows) * sizeof(double);
    lk_graph g = new_graph(r);
    lk_build_scores(&g, r->query.layout, &r->buffers, &batch, fake_address(r), NULL);
    return measure(r, &g);
}

static lk_status add_splits(dry_run *r)
{
    const lk_memory_query *q = &r->query;
    lk_batch batch = add_split(r, q->splits->train, q->examples);
    if (!q->on_gpu)
        LK_TRY(plan_training(r, batch));
    if (q->validation_examples == 0)
        return LK_OK;
    batch = add_split(r, q->splits->validation, q->validation_examples);
    return q->on_gpu ? LK_OK : plan_validation(r, batch);
}

static double optimizer_bytes(const lk_buffer_layout *l)
{
    double pairs = (double)l->model->history_size, products = 2 * pairs * pairs * sizeof(double);
    return (double)lk_layout_bytes(l, lk_layout_optimizer_size(l)) + products;
}

/* Under train.bitwise, a partial sum waits on each level of the tree over the micro-batches. */
static double count_gradient_buffers(const dry_run *r)
{
    lk_local_batch batch = own_batch(r, r->query.examples);
    return r->model->bitwise ? 1 + floor(log2((double)lk_count_micro_batches(&batch))) : 1;
}

static int64_t count_table_cells(const lk_model *model)
{
    int64_t cells = 0;
    LK_EACH (m, model->metrics, model->metric_count)
        if (lk_metric_type_of(m)->chart == LK_CONFUSION_MATRIX)
            cells += m->accumulator_size;
    return cells;
}

/* They lie on the device, with the shift estimate, and on the host, where a table is copied into
 * its score. The all-reduce takes one more copy, or train.bitwise one for each micro-batch. */
static double accumulator_bytes(const dry_run *r)
{
    const lk_model *model = r->model;
    int64_t examples = r->query.validation_examples, numbers = 2 * model->accumulator_capacity;
    lk_local_batch batch = own_batch(r, examples);
    int64_t on_host =
        1 + (model->bitwise ? 1 + lk_count_micro_batches(&batch) : r->query.layout->ranks > 1);
    if (examples)
        numbers += on_host * model->accumulator_size + count_table_cells(model);
    return (double)numbers * sizeof(double);
}

/* Of an example: one class's records, and as much again for the sort. */
static double sorting_bytes(const lk_model *model)
{
    int64_t numbers = 0;
    LK_EACH (m, model->metrics, model->metric_count)
        numbers = lk_imax(numbers, m->record_size / m->columns);
    return 2 * (double)numbers * sizeof(double);
}

static double reserved_bytes(const dry_run *r)
{
    pthread_attr_t defaults;
    size_t stack = 0;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &stack);
        pthread_attr_destroy(&defaults);
    }
    int decoding_threads = r->query.threads - 1;
    int threads = SERVICE_THREADS + LK_PREFETCH_THREADS * r->streamed_splits + decoding_threads;
    double buffers = ((const lk_cpu *)r->device)->uses_blas ? r->query.threads : 0;
    return threads * (double)stack + buffers * BLAS_BUFFER_BYTES;
}

static lk_memory_estimate list_parts(const dry_run *r)
{
    const lk_memory_query *q = &r->query;
    const lk_buffer_layout *l = q->layout;
    const lk_model *model = r->model;
    double parameters = (double)lk_layout_bytes(l, l->parameters_size);
    double gradients = (double)lk_layout_bytes(l, l->gradients_size);
    lk_window_size window =
        q->on_gpu || q->node_ranks == 1 ? (lk_window_size){0} : lk_shared_bytes_of(l);
    double scratch = (double)q->threads * (double)((const lk_cpu *)r->device)->scratch_bytes;
    double activations = (double)r->arena_bytes + scratch;
    /* Decoding is over before the first step, so what comes later takes its memory first. */
    double decoding = fmax(0, (double)r->decoding_bytes - activations);
    double saving = (double)lk_saving_bytes(l);
    double scored = (double)q->validation_examples;
    double records = scored * (double)model->record_size * sizeof(double);
    /* A validation is sorted, then logged, and then saved. */
    double logging = scored > 0 ? (double)count_table_cells(model) * JSON_VALUE_BYTES : 0;
    double scoring = fmax(0, fmax(scored * sorting_bytes(model), logging) - fmax(saving, decoding));
    return (lk_memory_estimate){
        {
            {"parameters", parameters,
             .holder = window.common ? LK_HELD_BY_THE_NODE : LK_HELD_BY_EACH_RANK,
             .moves_to_gpu = true},
            {"gradients", count_gradient_buffers(r) * gradients, .moves_to_gpu = true},
            {"optimizer", optimizer_bytes(l), .moves_to_gpu = true},
            {"activations", activations, .moves_to_gpu = true},
            {"tallies", .bytes = accumulator_bytes(r)},
            {"batches", .bytes = r->batch_bytes},
            {"decoding", .bytes = decoding},
            {"program", .bytes = PROGRAM_BYTES},
            {"data", (double)r->cached_bytes, .holder = LK_HELD_BY_THE_NODE},
            {"neighbours", (q->node_ranks - 1) * (double)window.own,
             .holder = LK_HELD_BY_NEIGHBOURS},
            {"metrics", records + scoring, .holder = LK_HELD_BY_RANK_0},
            {"checkpoint", fmax(0, saving - decoding), .holder = LK_HELD_BY_RANK_0},
        },
        reserved_bytes(r),
        r->graph_nodes};
}

lk_status lk_estimate_rank_memory(lk_memory_query query, lk_memory_estimate *estimate)
{
    dry_run r = {query, &query.splits->job->settings, .model = query.layout->model};
    r.buffers.parameters = fake_address(&r);
    r.buffers.gradients = fake_address(&r);
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        r.buffers.moments[i] = fake_address(&r);
    r.buffers.history = fake_address(&r);
    r.buffers.lbfgs_numbers = fake_address(&r);
    r.buffers.scalars = fake_address(&r);
    r.buffers.counts = fake_address(&r);
    r.buffers.accumulators = fake_address(&r);
    r.buffers.shift_estimate = fake_address(&r);
    if (!(r.fields = lk_alloc(r.model->field_count, sizeof *r.fields)))
        return LK_NO_MEMORY;
    LK_EACH (field, r.fields, r.model->field_count)
        field->data = fake_address(&r);

    lk_status status = lk_cpu_open(1, &r.device);
    if (status == LK_OK)
        status = add_splits(&r);
    if (status == LK_OK)
        *estimate = list_parts(&r);
    lk_device_close(r.device);
    free(r.fields);
    return status;
}

/* Where a batch does not divide evenly, rank 0 may be alone in having the largest part. */
static int busiest_other_rank(const lk_memory_query *q)
{
    int busiest = 1;
    int64_t most = 0;
    for (int rank = 1; rank < q->node_ranks; rank++) {
        int64_t count =
            local_batch(&q->splits->job->settings, q->examples, rank, q->node_ranks).count;
        busiest = count > most ? rank : busiest;
        most = lk_imax(most, count);
    }
    return busiest;
}

/* What a rank holds of the parameters and the optimizer's state for itself. */
static double bytes_without_sharing(const lk_buffer_layout *l)
{
    return optimizer_bytes(l) + (l->sharded ? 0 : (double)lk_layout_bytes(l, l->parameters_size));
}

lk_status lk_estimate_node_memory(lk_memory_query query, lk_region *region,
                                  lk_memory_forecast *forecast)
{
    const lk_job *job = query.splits->job;
    int ranks = query.node_ranks;
    lk_placement placement = {.ranks = ranks,
                              .shard_optimizer = job->settings.shard_optimizer,
                              .shard_parameters = job->settings.shards_parameters};
    lk_buffer_layout across_nodes, layout;
    lk_memory_estimate estimate;
    LK_TRY(lk_layout_create(region, job->model, placement, &across_nodes));
    placement.on_one_node = true;
    LK_TRY(lk_layout_create(region, job->model, placement, &layout));
    query.layout = &layout;
    LK_TRY(lk_estimate_rank_memory(query, &estimate));
    *forecast = (lk_memory_forecast){
        ranks, lk_region_copy(region, estimate.parts, LK_MEMORY_PART_COUNT, sizeof(lk_memory_part)),
        LK_MEMORY_PART_COUNT,
        .across_nodes = bytes_without_sharing(&across_nodes) - bytes_without_sharing(&layout)};
    if (!forecast->parts)
        return LK_NO_MEMORY;
    LK_EACH (part, forecast->parts, forecast->part_count) {
        forecast->rank_0 += part->bytes;
        if (part->holder != LK_HELD_BY_NEIGHBOURS)
            forecast->node += part->bytes * (part->holder == LK_HELD_BY_EACH_RANK ? ranks : 1);
    }
    if (ranks == 1)
        return LK_OK;

    placement.rank = busiest_other_rank(&query);
    LK_TRY(lk_layout_create(region, job->model, placement, &layout));
    LK_TRY(lk_estimate_rank_memory(query, &estimate));
    for (int i = 0; i < LK_MEMORY_PART_COUNT; i++)
        if (estimate.parts[i].holder != LK_HELD_BY_RANK_0)
            forecast->other_rank += estimate.parts[i].bytes;
    return LK_OK;
}

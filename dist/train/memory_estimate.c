#include "dist/train/memory_estimate.h"

#include "core/cpu/cpu.h"
#include "dist/data/cache.h"
#include "io/dataset/decoded_cache.h"

#include <pthread.h>
#include <string.h>

/* Resident bytes, as measured on Debian 12. */
enum {
    PROGRAM_BYTES = 20000000,  /* with its libraries */
    MPI_BYTES = 10000000,      /* Open MPI on one node */
    WRITER_BYTES = 1000000,    /* the thread that saves, and the code that only it runs */
    NODE_BYTES = 430,          /* of a graph, while it is planned */
    ARRAY_BYTES = 500,         /* a dataset's header in a checkpoint, */
    CACHED_ARRAY_BYTES = 6000, /* and in HDF5's cache, */
    MOST_CACHED_ARRAYS = 7000, /* until that is full */
    MOST_LITTER = 8000000,     /* that a growing file leaves on the heap */
    DRY_RUN_PERCENT = 7,       /* of the plans */
};

enum {
    STREAMED_BATCHES_BYTES = 64 << 20,
    BLAS_BUFFER_BYTES = 129 << 20, /* that OpenBLAS maps for each thread that calls it */
    SERVICE_THREADS = 4,           /* for saving, the lock, the watchdog and MPI */
    READING_THREADS = 4,           /* for a split that is not in memory */
};

typedef struct rehearsal {
    lk_backend backend; /* the CPU's with weigh_plan; first, so that a device leads here */
    lk_trainer *t;
    const lk_model *model;
    lk_buffer_layout layout;
    int rank, ranks, node_ranks, threads;
    int64_t examples, validation_examples;
    bool on_gpu; /* then nothing is planned */
    lk_device *device;
    lk_train_buffers memory;
    lk_tensor *fields;
    uintptr_t addresses; /* given out so far */
    int64_t arena_bytes;
    int64_t plan_bytes, kept_bytes; /* of the last plan, and of all that training keeps */
    int64_t planning_bytes;         /* the most that those and a graph have taken together */
    int64_t starting_bytes;         /* of the graph and the plan that draw the parameters */
    int64_t cached_bytes, decoding_bytes;
    double batch_bytes;
    int streamed_splits;
    double *reserved; /* optional */
} rehearsal;

/* Plans tell buffers apart by their addresses, and never look behind them. */
static void *nowhere(rehearsal *r)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)(++r->addresses * LK_MAX_ELEMENTS * sizeof(double));
}

static lk_graph new_graph(const rehearsal *r)
{
    return (lk_graph){.attention = &r->device->attention, .alone = r->ranks == 1};
}

static void weigh_plan(lk_device *device, lk_compiled_plan *routine)
{
    rehearsal *r = (rehearsal *)device->backend;
    r->plan_bytes = lk_region_bytes(&routine->region);
}

/* Training keeps `variants` plans like this graph's: none of the one that it starts with. */
static lk_status measure(rehearsal *r, lk_graph *g, int variants)
{
    int64_t bytes = 0;
    lk_status status = lk_plan_measure(r->device, g, &bytes);
    r->arena_bytes = lk_imax(r->arena_bytes, bytes);
    r->kept_bytes += variants * r->plan_bytes;
    int64_t graph_bytes = (int64_t)NODE_BYTES * g->count;
    if (variants > 0)
        r->planning_bytes = lk_imax(r->planning_bytes, r->kept_bytes + graph_bytes);
    else
        r->starting_bytes = r->plan_bytes + graph_bytes;
    lk_graph_free(g);
    *g = new_graph(r);
    return status;
}

static lk_local_batch largest_share(const rehearsal *r, int64_t examples)
{
    const lk_settings *settings = &r->t->job.settings;
    return lk_local_batch_of(examples ? lk_imin(settings->batch_size, examples)
                                      : settings->batch_size,
                             settings->micro_batch_size, r->rank, r->ranks);
}

static int standing_of(const rehearsal *r, const lk_local_batch *share, int64_t piece)
{
    bool exchanges = r->ranks > 1 && piece + 1 == lk_count_micro_batches(share);
    return r->model->bitwise ? 0
                             : (piece > 0 ? LK_ACCUMULATE_GRADIENTS : 0) |
                                   (exchanges ? LK_EXCHANGE_GRADIENTS : 0);
}

typedef struct variant {
    int64_t rows;
    int standing;
} variant;

/* A micro-batch has a plan for its rows and, in training, for being the first, a later one or the
 * one that exchanges. A split's last batch may be shorter. */
static int count_variants(const rehearsal *r, int64_t examples, bool trains)
{
    const lk_settings *settings = &r->t->job.settings;
    int64_t rest = trains && settings->drop_last ? 0 : examples % lk_imax(settings->batch_size, 1);
    const lk_local_batch shares[] = {largest_share(r, examples), largest_share(r, rest)};
    variant seen[3 * LK_COUNT(shares)];
    int count = 0;
    LK_EACH (share, shares, rest ? 2 : 1) {
        int64_t last = lk_count_micro_batches(share) - 1;
        const int64_t pieces[] = {0, lk_imin(1, last), last};
        LK_EACH (piece, pieces, LK_COUNT(pieces)) {
            variant v = {lk_local_batch_rows(share, *piece),
                         trains ? standing_of(r, share, *piece) : 0};
            seen[count] = v;
            int same = 0;
            while (seen[same].rows != v.rows || seen[same].standing != v.standing)
                same++;
            count += same == count;
        }
    }
    return count;
}

static bool is_first_use(const lk_trainer *t, const lk_source *source)
{
    const lk_loader *feeds[] = {t->train, t->validation};
    for (int i = 0; i < LK_COUNT(feeds) && feeds[i]; i++)
        for (int f = 0; f < feeds[i]->data.count; f++)
            if (feeds[i]->data.sources[f].table == source->table)
                return &feeds[i]->data.sources[f] == source;
    return false;
}

/* Returns whether the source is read from memory. */
static bool cache(rehearsal *r, const lk_source *source)
{
    const lk_settings *settings = &r->t->job.settings;
    lk_copy_need need = lk_copy_need_of(source->table);
    int64_t room = settings->cache_bytes - r->cached_bytes;
    int64_t bytes = is_first_use(r->t, source) ? need.bytes : 0;
    if (bytes <= room) {
        r->cached_bytes += bytes;
    } else if (need.is_slow && strcmp(settings->scratch, "none") != 0) {
        int64_t threads = lk_copy_allows_threads() ? r->threads : 1;
        int64_t tile = lk_scratch_tile_bytes(room, threads * r->node_ranks);
        r->decoding_bytes =
            lk_imax(r->decoding_bytes, threads * lk_copy_buffer_bytes(source->table, tile));
    }
    return bytes <= room;
}

/* Without a feed, fields are taken to be of the model's type. */
static lk_batch add_split(rehearsal *r, const lk_loader *feed, int64_t examples)
{
    lk_local_batch share = largest_share(r, examples);
    double example_bytes = 0;
    bool streams = false;
    for (int f = 0; f < r->model->field_count; f++) {
        const lk_source *source =
            feed && feed->data.sources[f].table ? &feed->data.sources[f] : NULL;
        lk_dtype dtype = r->fields[f].dtype = source ? source->dtype : r->model->dtype;
        example_bytes +=
            (double)(lk_shape_size(&r->model->fields[f].shape) * lk_dtypes[dtype].size);
        streams |= source && !cache(r, source);
    }
    r->streamed_splits += streams;
    double staged = (example_bytes + sizeof(lk_example_ref)) * (double)share.count;
    r->batch_bytes +=
        example_bytes * (double)lk_local_batch_rows(&share, 0) +
        (streams ? fmax(3 * staged, fmin(16 * staged, STREAMED_BATCHES_BYTES)) : staged);
    return (lk_batch){lk_local_batch_rows(&share, 0), r->fields};
}

static lk_status rehearse(rehearsal *r)
{
    const lk_trainer *t = r->t;
    const lk_model *model = r->model;
    lk_local_batch share = largest_share(r, r->examples);
    lk_batch batch = add_split(r, t->train, r->examples);
    if (r->on_gpu) {
        if (r->validation_examples > 0)
            add_split(r, t->validation, r->validation_examples);
        return LK_OK;
    }
    lk_graph g = new_graph(r);
    lk_build_init(&g, &r->layout, &r->memory);
    LK_TRY(measure(r, &g, 0));
    lk_build_gradients(&g, &r->layout, &r->memory, &batch,
                       standing_of(r, &share, lk_count_micro_batches(&share) - 1));
    LK_TRY(measure(r, &g, count_variants(r, r->examples, true)));
    lk_build_update(&g, &r->layout, &r->memory);
    LK_TRY(measure(r, &g, 1));
    lk_build_constraints(&g, &r->layout, &r->memory);
    LK_TRY(measure(r, &g, 1));
    if (r->validation_examples == 0)
        return LK_OK;
    batch = add_split(r, t->validation, r->validation_examples);
    share = largest_share(r, r->validation_examples);
    r->batch_bytes += (double)(model->record_size * (share.count + batch.rows)) * sizeof(double);
    lk_build_scores(&g, &r->layout, &r->memory, &batch, nowhere(r), NULL);
    return measure(r, &g, count_variants(r, r->validation_examples, false));
}

static double bytes_of(const lk_model *model, int64_t elements)
{
    return (double)elements * (double)lk_dtypes[model->dtype].size;
}

static double count_moments(const lk_buffer_layout *d)
{
    const lk_model *model = d->model;
    return model->moment_count * bytes_of(model, d->buckets * d->shard_size);
}

/* Under train.bitwise, a sum waits on each level of the tree over the micro-batches. */
static double count_sums(const rehearsal *r)
{
    lk_local_batch share = largest_share(r, r->examples);
    return r->model->bitwise ? 1 + floor(log2((double)lk_count_micro_batches(&share))) : 1;
}

static double count_saving(const lk_buffer_layout *layout)
{
    const lk_model *model = layout->model;
    enum { COPIES = 2 }; /* the snapshot, and HDF5's file in memory */
    double state =
        bytes_of(model, layout->parameters_size + model->moment_count * layout->trained_size);
    double arrays = 0;
    for (int i = 0; i < model->parameter_count; i++)
        arrays += 1 + (model->parameters[i].role == LK_TRAINED ? model->moment_count : 0);
    double headers = ARRAY_BYTES * arrays + CACHED_ARRAY_BYTES * fmin(arrays, MOST_CACHED_ARRAYS);
    return COPIES * state + WRITER_BYTES + headers + fmin(state / 4, MOST_LITTER);
}

/* What a validation adds up: on the device, with its preview there, and on the host, where a table
 * is copied into its score. Adding the ranks' takes one more, or one for each term under bitwise.
 */
static double count_tallies(const rehearsal *r)
{
    const lk_model *model = r->model;
    int64_t examples = r->validation_examples, numbers = 2 * model->accumulator_capacity;
    lk_local_batch share = largest_share(r, examples);
    int64_t on_host = 1 + (model->bitwise ? 1 + lk_count_micro_batches(&share) : r->ranks > 1);
    numbers += examples ? on_host * model->accumulator_size : 0;
    LK_EACH (m, model->metrics, model->metric_count)
        numbers += examples && lk_get_is(m->options, "type", "confusion") ? m->accumulator_size : 0;
    return (double)numbers * sizeof(double);
}

/* Of an example: one class's records, and as much again for qsort. */
static double count_sorting(const lk_model *model)
{
    int64_t numbers = 0;
    LK_EACH (m, model->metrics, model->metric_count)
        numbers = lk_imax(numbers, m->record_size / m->columns);
    return 2 * (double)numbers * sizeof(double);
}

static lk_status list_parts(const rehearsal *r, lk_memory_forecast *forecast)
{
    const lk_model *model = r->model;
    double parameters = bytes_of(model, r->layout.parameters_size);
    double sums = bytes_of(model, r->layout.gradients_size);
    double window = sums + (r->layout.sharded ? parameters : 0);
    double scratch = (double)r->threads * (double)((const lk_cpu *)r->device)->scratch_bytes;
    double activations = (double)r->arena_bytes + scratch;
    /* Decoding is over before the first step, so what comes later takes its memory first. */
    double decoding = fmax(0, (double)r->decoding_bytes - activations);
    /* Later plans reuse the heap of the one that draws the parameters. Half of the rest stays. */
    double initializing = (double)lk_imax(0, r->starting_bytes - r->planning_bytes) / 2;
    /* The dry run that checks memory leaves holes in the heap. */
    double planning = (1 + DRY_RUN_PERCENT / 100.0) * (double)r->planning_bytes;
    double scored = (double)r->validation_examples;
    double records = scored * (double)model->record_size * sizeof(double);
    double saving = count_saving(&r->layout);
    /* A validation is sorted before it is saved. */
    double sorting = fmax(0, scored * count_sorting(model) - fmax(saving, decoding));
    const lk_memory_part parts[] = {
        {"parameters", parameters, .moves_to_gpu = true},
        {"gradients", count_sums(r) * sums, .moves_to_gpu = true},
        {"optimizer", count_moments(&r->layout), .moves_to_gpu = true},
        {"activations", activations, .moves_to_gpu = true},
        {"tallies", .bytes = count_tallies(r)},
        {"batches", .bytes = r->batch_bytes},
        {"decoding", .bytes = decoding},
        {"program", .bytes = PROGRAM_BYTES + (r->ranks > 1 ? MPI_BYTES : 0)},
        {"plans", .bytes = (double)lk_region_bytes(&model->region) + planning},
        {"data", (double)r->cached_bytes, .holder = LK_HELD_BY_THE_NODE},
        {"neighbours", (r->on_gpu ? 0 : r->node_ranks - 1) * window,
         .holder = LK_HELD_BY_NEIGHBOURS},
        {"initializing", initializing, .holder = LK_HELD_BY_RANK_0},
        {"metrics", records + sorting, .holder = LK_HELD_BY_RANK_0},
        {"checkpoint", fmax(0, saving - decoding), .holder = LK_HELD_BY_RANK_0},
    };
    forecast->parts = lk_region_copy(&r->t->region, parts, LK_COUNT(parts), sizeof *parts);
    forecast->part_count = LK_COUNT(parts);
    for (const lk_memory_part *p = parts; p < parts + LK_COUNT(parts); p++) {
        forecast->rank_0 += p->bytes;
        forecast->other_rank += r->ranks > 1 && p->holder != LK_HELD_BY_RANK_0 ? p->bytes : 0;
        forecast->node += p->holder == LK_HELD_BY_EACH_RANK    ? r->ranks * p->bytes
                          : p->holder != LK_HELD_BY_NEIGHBOURS ? p->bytes
                                                               : 0;
    }
    return forecast->parts ? LK_OK : LK_NO_MEMORY;
}

static double count_reserved(const rehearsal *r)
{
    pthread_attr_t defaults;
    size_t stack = 0;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &stack);
        pthread_attr_destroy(&defaults);
    }
    int decoding_threads = r->threads - 1;
    int threads = SERVICE_THREADS + READING_THREADS * r->streamed_splits + decoding_threads;
    double buffers = ((const lk_cpu *)r->device)->uses_blas ? r->threads : 0;
    return threads * (double)stack + buffers * BLAS_BUFFER_BYTES;
}

/* As if every rank had the share of `r.rank`. */
static lk_status foretell(rehearsal r, lk_memory_forecast *forecast)
{
    r.memory.parameters = nowhere(&r);
    r.memory.gradients = nowhere(&r);
    for (int i = 0; i < LK_MAX_MOMENTS; i++)
        r.memory.moments[i] = nowhere(&r);
    r.memory.scalars = nowhere(&r);
    r.memory.counts = nowhere(&r);
    r.memory.accumulators = nowhere(&r);
    r.memory.shift_estimate = nowhere(&r);
    if (!(r.fields = lk_region_alloc(&r.t->region, r.model->field_count, sizeof *r.fields)))
        return LK_NO_MEMORY;
    for (int f = 0; f < r.model->field_count; f++)
        r.fields[f].data = nowhere(&r);

    LK_TRY(lk_device_open("cpu", 1, &r.device));
    r.backend = *r.device->backend;
    r.backend.discard = weigh_plan;
    r.device->backend = &r.backend;
    lk_status status = rehearse(&r);
    status = status == LK_OK ? list_parts(&r, forecast) : status;
    if (r.reserved)
        *r.reserved = count_reserved(&r);
    lk_device_close(r.device);
    return status;
}

/* Where a batch does not divide evenly, rank 0 may be alone in having the largest share. */
static int busiest_other_rank(rehearsal r)
{
    int busiest = 1;
    int64_t most = 0;
    for (r.rank = 1; r.rank < r.ranks; r.rank++) {
        int64_t count = largest_share(&r, r.examples).count;
        busiest = count > most ? r.rank : busiest;
        most = lk_imax(most, count);
    }
    return busiest;
}

lk_status lk_estimate_memory(lk_trainer *t, int ranks, int threads, lk_memory_forecast *forecast)
{
    rehearsal r = {.t = t,
                   .model = t->job.model,
                   .ranks = ranks,
                   .node_ranks = ranks,
                   .threads = threads,
                   .examples = t->progress.examples,
                   .validation_examples = t->progress.validation_examples};
    lk_placement placement = {.ranks = ranks, .shard_optimizer = t->job.settings.shard_optimizer};
    LK_TRY(lk_layout_create(&t->region, r.model, placement, &r.layout));
    double moments_across_nodes = count_moments(&r.layout);
    placement.on_one_node = true;
    LK_TRY(lk_layout_create(&t->region, r.model, placement, &r.layout));
    *forecast = (lk_memory_forecast){
        ranks, .across_nodes = fmax(0, moments_across_nodes - count_moments(&r.layout))};
    LK_TRY(foretell(r, forecast));
    if (ranks == 1)
        return LK_OK;
    lk_memory_forecast other = {0};
    r.rank = busiest_other_rank(r);
    LK_TRY(foretell(r, &other));
    forecast->other_rank = other.other_rank;
    return LK_OK;
}

lk_status lk_estimate_own_memory(lk_trainer *t, lk_memory_forecast *forecast, double *reserved)
{
    bool on_gpu = t->device->collective_stream;
    *forecast = (lk_memory_forecast){.ranks = lk_world_size(t->world)};
    return foretell((rehearsal){.t = t,
                                .model = t->job.model,
                                .layout = t->layout,
                                .rank = lk_world_rank(t->world),
                                .ranks = lk_world_size(t->world),
                                .node_ranks = lk_world_node_size(t->world),
                                .threads = on_gpu ? 1 : ((const lk_cpu *)t->device)->threads,
                                .examples = t->train->examples,
                                .validation_examples = t->validation ? t->validation->examples : 0,
                                .on_gpu = on_gpu,
                                .reserved = reserved},
                    forecast);
}

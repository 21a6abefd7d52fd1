/* A loader brings a rank's part of each batch to the device, one micro-batch at a time. The batches
 * come from files (file_loader.h) or from the calling program's memory (memory_loader.h). */
#ifndef LK_DIST_DATA_LOADER_H
#define LK_DIST_DATA_LOADER_H

#include "dist/data/prefetch.h"
#include "dist/runtime/runtime.h"
#include "io/dataset/split.h"
#include "nn/train/buffers.h"

typedef enum lk_loader_kind {
    LK_LOADS_TRAINING_SET,
    LK_LOADS_VALIDATION_SET,
    LK_LOADS_FILES_ONCE,
    LK_LOADS_FROM_MEMORY,
} lk_loader_kind;

/* What batches must look like. The arrays must outlive the loader. */
typedef struct lk_batch_format {
    const lk_field *fields;
    int field_count;
    int64_t batch_size;
    int64_t micro_batch_size; /* 0 for a whole local batch */
    const lk_class_rule *label_rules;
    int label_rule_count;
} lk_batch_format;

/* One field of the local batch, before it is uploaded. */
typedef struct lk_field_values {
    bool is_present, is_on_gpu;
    bool is_constant; /* it has one row, which stays on the device */
    char *data;
} lk_field_values;

typedef struct lk_loader {
    const lk_runtime *runtime;
    lk_loader_kind kind;
    lk_batch_format format;
    lk_region region;

    lk_local_batch batch;    /* this rank's part of the current batch */
    lk_field_values *values; /* of each field */
    lk_tensor *fields;       /* one micro-batch on the device, in the stored types */
    int64_t uploaded;        /* which one that is, or -1 */
    int64_t max_local_batch, max_micro_batch; /* in examples, on any rank */

    /* The rest is for files. */
    const lk_tree *split;
    lk_data_split data;             /* a source for each field, which is open if it is needed */
    lk_source target;               /* optional: it is not read, but describes the results */
    const lk_example_ref *examples; /* where those of the local batch lie */
    int64_t *indices;               /* their numbers in their source */
    struct lk_cache_budget *budget;
    int64_t cached_bytes; /* of that budget */
    bool is_started;
    struct lk_batch_slot *slots;
    lk_reader *readers[LK_PREFETCH_THREADS];
    int reader_count;
    lk_prefetcher *prefetcher; /* NULL if all data is in memory */
} lk_loader;

/* It must be closed even on failure. */
lk_status lk_loader_create(const lk_runtime *runtime, lk_loader_kind kind, lk_batch_format format,
                           lk_loader **loader);

/* Accepts NULL. */
void lk_loader_close(lk_loader *loader);

/* A rank's part of a batch of so many examples. */
lk_local_batch lk_loader_local_batch(const lk_loader *loader, int64_t examples, int rank);

int64_t lk_loader_example_bytes(const lk_loader *loader, int field);

/* A field's values for a row of the local batch. */
const char *lk_loader_example(const lk_loader *loader, int field, int64_t row);

/* Copies a micro-batch of the local batch into `fields`, unless it is there. */
lk_status lk_loader_upload(lk_loader *loader, int64_t micro_batch);

#endif

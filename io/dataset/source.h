/* A source: the examples of one field, which are rows or windows of a table. */
#ifndef LK_IO_DATASET_SOURCE_H
#define LK_IO_DATASET_SOURCE_H

#include "core/base/tensor.h"
#include "io/dataset/hyperslab.h"
#include "io/dataset/source_keys.h"

typedef struct lk_data_table lk_data_table;
typedef struct lk_reader lk_reader;

/* Where an example of a split lies. A sequence is what windows slide along: a trajectory, or a
 * shard. Without windows, each row is a sequence that has one. */
typedef struct lk_example_ref {
    int64_t example, sequence, window;
    uint64_t patch; /* which box of it a field with a `patch` takes: see patch.h */
} lk_example_ref;

typedef struct lk_source {
    const lk_tree *spec;
    lk_data_table *table; /* fields that differ only in their windows share one */
    const char *name;
    lk_dtype dtype;
    lk_shape shape; /* of one example */
    int64_t example_bytes;

    bool is_group; /* the model does not read it, so it may hold strings; set before opening */

    bool windowed;
    int axis;                      /* of the table, along which windows slide */
    int64_t window, stride, shift; /* 1, 1 and 0 unless it is windowed */
    enum { LK_ROW_FOR_SEQUENCE, LK_ROW_FOR_EXAMPLE, LK_OWN_WINDOWS, LK_STATIC } follows;

    lk_shape patch;     /* it has no axes if examples are read whole */
    int64_t padded_to;  /* the length of each example's first axis, or 0 */
    bool gives_lengths; /* of a padded source's examples, in place of their values */
} lk_source;

static inline bool lk_source_has_examples(const lk_source *source)
{
    return source->table && source->follows != LK_STATIC;
}

/* Whether it is open, and every example gets the same values from it. */
static inline bool lk_source_is_constant(const lk_source *source)
{
    return source->table && source->follows == LK_STATIC && source->patch.rank == 0;
}

/* Whether the source that `spec` describes is in the file at `path`. */
bool lk_source_reads(const lk_tree *spec, const char *path);

/* `spec` is a field's entry in a split. It shares the table of one of the `others` if it can; some
 * of them may be unopened. It must be closed even on failure. */
lk_status lk_source_open(lk_region *region, lk_tree *spec, const lk_source *others, int count,
                         lk_source *source);
void lk_source_close(lk_source *source);

/* These give a source that must be closed too: a copy of an open one, and the lengths of a padded
 * one's examples. */
lk_source lk_source_copy(const lk_source *source);
lk_source lk_source_of_lengths(const lk_source *padded);

/* Gives a source with a patch another size of it. */
void lk_source_set_patch(lk_source *source, lk_shape patch);

/* Gives `spec` the keys `classes`, `column_names` and `dimensions`, as the source has them or its
 * files say. Sets `has_names` if there are any. */
lk_status lk_source_record_names(lk_region *region, const lk_source *source, lk_tree *spec,
                                 bool *has_names);

/* For data other than the training set, which has inherited from the spec `trained`. */
lk_status lk_source_check_names(const lk_source *source, const lk_tree *trained);

/* Consecutive sequences with equally many windows. */
typedef struct lk_sequences {
    int64_t count, windows;
} lk_sequences;

/* For a source with its own windows: the sequences from this one on that have its length. */
lk_sequences lk_source_sequences(const lk_source *source, int64_t sequence);
int64_t lk_source_sequence_length(const lk_source *source, int64_t sequence);

/* The shard that holds an example, and all of the example in it, without regard to a patch. */
const struct lk_shard *lk_source_locate(const lk_source *source, const lk_example_ref *ref,
                                        lk_hyperslab *box);

/* Each thread needs its own reader, which must be freed before the sources are closed. */
lk_status lk_reader_create(lk_reader **reader);
/* Accepts a pointer to NULL. */
void lk_reader_free(lk_reader *const *reader);
/* The type of a local reader that is freed when it goes out of scope. */
#define lk_scoped_reader __attribute__((cleanup(lk_reader_free))) lk_reader

lk_status lk_source_read(const lk_source *source, lk_reader *reader, const lk_example_ref *refs,
                         int64_t count, char *examples);

/* Whether each example lies in memory contiguously, and where one does. */
bool lk_source_is_resident(const lk_source *source);
const char *lk_source_peek(const lk_source *source, const lk_example_ref *ref);

/* Whether reading waits for a file, and how many threads, if any, can do so in the background. */
bool lk_source_streams(const lk_source *source);
int lk_source_most_threads(const lk_source *source);

/* "FILE:/dataset: row 7", for an example's value at `index`, or for all of it if that is -1. */
const char *lk_source_describe(lk_region *region, const lk_source *source,
                               const lk_example_ref *ref, int64_t index);

/* ", column 'age'" for that value, or nothing if the source has no columns to speak of. */
lk_text lk_source_describe_column(const lk_source *source, int64_t index);

#endif

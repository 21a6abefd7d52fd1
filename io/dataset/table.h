/* A table is what a source's keys make of its datasets, before any windows are cut: the chosen rows
 * and columns of all its shards, rows first and in one type. It is read from its files, or from a
 * decoded copy in memory or in a scratch file, where the shards lie contiguously one after another.
 */
#ifndef LK_IO_DATASET_TABLE_H
#define LK_IO_DATASET_TABLE_H

#include "io/dataset/categories.h"
#include "io/dataset/reader.h"
#include "io/dataset/time_span.h"
#include "io/hdf5/shard_names.h"

enum { LK_NO_AXIS = LK_MAX_RANK, LK_ALL_COLUMNS = -1 };

typedef struct lk_shard {
    lk_array array;
    lk_shard_label label;
    lk_time_span time;

    /* For each of its axes, the array's: those of the dataspace, and then those of an element. The
     * rows have LK_NO_AXIS if all of the array is one row. */
    int axes[LK_MAX_RANK];
    const char *dimensions[LK_MAX_RANK]; /* the table's name for each of its axes, or NULL */
    lk_shape shape;                      /* of all its rows, with the chosen columns */
    const int64_t *picks[LK_MAX_RANK];   /* the entries that it takes along an axis, or NULL */
    int64_t first_column;                /* of a range of them */
    lk_hyperslab kept;                   /* its rows that are in the table */
    int64_t row, offset;                 /* of those in the table, and in the decoded copy */
    int64_t row_bytes;
    struct lk_renumbering *renumberings; /* of classes that it numbers otherwise than its table */
    int renumbering_count;
    int64_t *gaps, gap_count; /* for each row that its import skipped, the next one that it has */

    /* A shard may be made of others, and its `array` is then a copy of the first one's. */
    const struct lk_shard_kind *kind;
    struct lk_shard *parts;
    int part_count;
    int channel_axis; /* of a variable that has `channels`, or else 0 */
    const int64_t
        *offsets; /* of a ragged shard: the row of its part at which each example starts */
} lk_shard;

/* The shards, at the bottom of one, that read arrays. */
static inline const lk_shard *lk_shard_leaves(const lk_shard *shard, int *count)
{
    for (*count = 1; shard->parts; shard = shard->parts)
        *count = shard->part_count;
    return shard;
}

/* The axis of the first of those that an axis of the shard comes from, or -1. The channels of
 * variables come from none, and nor do the examples of a ragged shard. */
static inline int lk_shard_leaf_axis(const lk_shard *shard, int axis)
{
    const lk_shard *stack = shard->offsets ? shard->parts : shard;
    axis -= shard->offsets != NULL;
    if (!stack->parts)
        return axis;
    int channel_axis = stack->parts->channel_axis;
    return axis == stack->shape.rank - 1 ? -1 : axis + (channel_axis && axis >= channel_axis);
}

/* The size of a row's first axis, without padding. */
static inline int64_t lk_shard_length(const lk_shard *shard, int64_t row)
{
    return shard->offsets ? shard->offsets[row + 1] - shard->offsets[row] : shard->shape.dims[1];
}

/* Where its entry `i` along an axis lies in the array. */
static inline int64_t lk_shard_index(const lk_shard *shard, int axis, int64_t i)
{
    if (shard->picks[axis])
        return shard->picks[axis][i];
    return axis == shard->shape.rank - 1 ? shard->first_column + i : i;
}

static inline int64_t lk_shard_column(const lk_shard *shard, int64_t position)
{
    return lk_shard_index(shard, shard->shape.rank - 1, position);
}

/* Whether its rows lie along another axis than the array's first. */
static inline bool lk_shard_is_transposed(const lk_shard *shard)
{
    return shard->axes[0] != 0 && shard->axes[0] != LK_NO_AXIS;
}

/* What the numbers in one of the chosen columns, or in all of them, stand for. */
typedef struct lk_class_set {
    int64_t position;
    lk_category_kind kind;
    bool is_ordered;
    lk_names names;
    lk_string_map *indices;          /* of the names */
    int64_t *codes, lowest, highest; /* the table's numbers for them */
    int64_t shards;                  /* that name them */
    int64_t allowed; /* the names from here on are in the files, but not in the job */
} lk_class_set;

typedef struct lk_dimension {
    const char *name;
    lk_names coordinates; /* none if it goes by index */
    double *numbers;      /* the same */
    bool varies;          /* between shards, whose patches may lie anywhere */
    const char *origin;   /* the first array that was matched to them, or NULL */
} lk_dimension;

/* An auxiliary coordinate or a grid mapping: see auxiliary.h. */
typedef struct lk_auxiliary {
    const char *name, *origin;
    double summary[2];
    int64_t size;
    bool varies; /* between shards */
    bool is_grid;
} lk_auxiliary;

typedef struct lk_data_table {
    lk_region region;
    const lk_tree *spec;
    const char *name;
    lk_shard *shards;
    int64_t shard_count, rows, bytes;
    int64_t first_row; /* among those of all shards */
    lk_dtype dtype;
    bool has_columns;
    double subtract;
    int64_t depth; /* of imported images, or 0 */
    lk_names import_options;

    lk_names column_names;         /* of the chosen columns, if they have any */
    const char *overridden_column; /* that `columns` chose by index, in place of one of those */
    lk_dimension dimensions[LK_MAX_RANK];
    int dimension_count;
    bool has_other_grid;           /* than the training data */
    const char *channel_dimension; /* its name, once a shard has had it */
    lk_auxiliary *auxiliaries;
    int auxiliary_count;
    lk_names units;            /* of each variable; "" until a file has stated them */
    const char **unit_origins; /* that file's array, or NULL for the training data */
    double time_step; /* in seconds, if windows span rows with a time coordinate; or else 0 */
    lk_class_set *class_sets;
    lk_string_map *class_set_indices; /* by their columns' indices */
    int class_set_count;

    int users;
    bool is_decided;
    char *memory; /* a mapping, or NULL */
    int scratch;  /* a descriptor, or -1 */
} lk_data_table;

/* How a shard of parts does what lk_shard_fetch, lk_shard_cost and lk_shard_read_unit say. */
typedef struct lk_shard_kind {
    lk_status (*fetch)(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                       const lk_hyperslab *box, char *values);
    int64_t (*cost)(const lk_data_table *table, const lk_shard *shard, lk_shape shape);
    lk_shape (*read_unit)(const lk_data_table *table, const lk_shard *shard);
} lk_shard_kind;

/* io/dataset/table.c. `spec` is a name, a list of names, or a checked map. The order of shards and
 * of coordinates follows that of the open sources among `others`. The table starts with one user,
 * and goes with its last one, along with its copy. */
lk_status lk_table_open(const lk_tree *spec, const lk_source *others, int count, bool takes_text,
                        lk_data_table **table);
void lk_table_release(lk_data_table *table);

const lk_shard *lk_table_shard_at(const lk_data_table *table, int64_t row);

/* A chosen column's name, or else its index in the shard's array. */
lk_text lk_table_column_name(const lk_data_table *table, const lk_shard *shard, int64_t position);

/* START:STOP as in Python, except that it must lie within the `size` that there are. A failure's
 * message reads on from the dataset's name. */
lk_status lk_parse_range(const char *key, const char *text, int64_t size, int64_t *start,
                         int64_t *stop);

/* io/dataset/fetch.c. Reads a box of a shard from its file. */
lk_status lk_shard_fetch(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                         const lk_hyperslab *box, char *values);

/* The box of the array that such a read takes, for a shard without parts. */
lk_hyperslab lk_shard_array_hyperslab(const lk_shard *shard, const lk_hyperslab *box);

/* The size of the largest buffer that fetching a box of this shape takes. */
int64_t lk_shard_cost(const lk_data_table *table, const lk_shard *shard, lk_shape shape);

/* The smallest box that is no more costly, value for value, than a larger one. */
lk_shape lk_shard_read_unit(const lk_data_table *table, const lk_shard *shard);

/* Reads a box of a shard, from the copy if there is one. */
lk_status lk_table_read(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                        const lk_hyperslab *box, char *values);

/* The first shard whose rows cost much more to read in any order than in the file's, or NULL. */
const lk_shard *lk_table_find_slow(const lk_data_table *table);

/* Whether reading its files calls HDF5. */
bool lk_table_needs_hdf5(const lk_data_table *table);

#endif

/* A table is what a source's keys make of its datasets, before any windows are cut: the chosen rows
 * and columns of all its shards, rows first and in one type. It is read from its files, or from a
 * decoded copy in memory or in a scratch file, where the shards lie densely one after another. */
#ifndef LK_IO_TABLE_H
#define LK_IO_TABLE_H

#include "io/reader.h"

enum { LK_NO_AXIS = LK_MAX_RANK, LK_ALL_COLUMNS = -1 };

typedef struct lk_shard {
    lk_array array;
    int row_axis;         /* of the array, or LK_NO_AXIS if all of it is one row */
    lk_shape shape;       /* of all its rows, with the chosen columns */
    int64_t first_column; /* of a range of them */
    const int64_t *picks; /* or their list */
    lk_box kept;          /* its rows that are in the table */
    int64_t row, offset;  /* of those in the table, and in the decoded copy */
    int64_t row_bytes;
    struct lk_renumbering *renumberings; /* of classes that it numbers otherwise than its table */
    int renumbering_count;
} lk_shard;

/* Where one of its chosen columns lies in the array. */
static inline int64_t lk_shard_column(const lk_shard *shard, int64_t place)
{
    return shard->picks ? shard->picks[place] : shard->first_column + place;
}

/* Whether its rows lie along another axis than the array's first. */
static inline bool lk_shard_is_turned(const lk_shard *shard)
{
    return shard->row_axis != 0 && shard->row_axis != LK_NO_AXIS;
}

/* What the numbers in one of the chosen columns, or in all of them, stand for. */
typedef struct lk_class_set {
    int64_t place;
    const char *column;
    lk_words names;
    int64_t shards;  /* that name them */
    int64_t allowed; /* the names from here on are in the files, but not in the job */
} lk_class_set;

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
    lk_words column_names; /* of the first shard's array */
    lk_class_set *class_sets;
    int class_set_count;

    int users;
    bool is_settled;
    char *memory; /* a mapping, or NULL */
    int scratch;  /* a descriptor, or -1 */
} lk_data_table;

/* io/table.c. `spec` is a name, a list of names, or a checked map. The table starts with one user,
 * and goes with its last one, along with its copy. */
lk_status lk_table_open(const lk_tree *spec, lk_data_table **table);
void lk_table_release(lk_data_table *table);

/* The name, or the list of names, in a spec. */
const lk_tree *lk_table_names(const lk_tree *spec);
const lk_shard *lk_table_shard_at(const lk_data_table *table, int64_t row);

/* A chosen column's name among the array's `names`, or else its place in the array. */
lk_text lk_shard_column_name(const lk_shard *shard, const lk_words *names, int64_t place);

/* io/fetch.c. Reads a box of a shard from its file. */
lk_status lk_shard_fetch(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                         const lk_box *box, char *values);

/* The size of the largest buffer that fetching a box of this shape takes. */
int64_t lk_shard_cost(const lk_data_table *table, const lk_shard *shard, lk_shape shape);

/* The smallest box that is no dearer, value for value, than a larger one. */
lk_shape lk_shard_grain(const lk_data_table *table, const lk_shard *shard);

/* Reads a box of a shard, from the copy if there is one. */
lk_status lk_table_read(const lk_data_table *table, lk_reader *reader, const lk_shard *shard,
                        const lk_box *box, char *values);

/* The first shard whose rows cost much more to read in any order than in the file's, or NULL. */
const lk_shard *lk_table_find_slow(const lk_data_table *table);

/* Whether reading its files calls HDF5. */
bool lk_table_needs_hdf5(const lk_data_table *table);

#endif

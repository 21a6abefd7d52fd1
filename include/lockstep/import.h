/* Importing and inspecting data
 *
 * What `lockstep import` and `lockstep summary FILE` do. These calls are not collective. */
#ifndef LOCKSTEP_IMPORT_H
#define LOCKSTEP_IMPORT_H

#include "lockstep/status.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

LK_BEGIN_API

/* A list of strings. */
typedef struct lk_names {
    const char *const *items;
    int count;
} lk_names;

/* The flags of `lockstep import`. A member that is zero takes its default. */
typedef struct lk_import_options {
    const char *format; /* idx, npy, csv, text or images */
    lk_names sources;   /* are joined in this order */
    const char *to;     /* FILE:/path of the new dataset, or of the group for several */
    bool replace;       /* datasets of those names may exist, and are replaced */

    /* For csv. What is not given is detected in each file. */
    lk_names columns;      /* only these, by name or by index */
    lk_names skips;        /* not these */
    const char *id;        /* a column to keep as text, for predictions to copy */
    lk_names labels;       /* columns that hold classes, whatever they look like */
    const char *encoding;  /* as iconv names it */
    const char *delimiter; /* one character, or "tab" */
    const char *decimal;   /* "." or "," */
    const char *header;    /* the number of its line, or "none" */
    lk_names fills;        /* [COLUMN=]VALUE for missing cells; "previous" is the one above */
    bool drop_missing;     /* leave out the rows that still have one */
    lk_names missing;      /* further strings that mark a missing cell */
    lk_names not_missing;  /* words such as NA that do not */
    const char *totals;    /* "skip" or "keep", for rows that may be totals */

    /* For images. */
    const char *size;       /* HEIGHTxWIDTH, or one number for both */
    int channels;           /* 1 or 3 */
    int depth;              /* 8 or 16 bits */
    const char *background; /* "white", "black", or "none" to ignore transparency */
    lk_names excludes;      /* wildcard patterns of files and directories to leave out */

    bool (*progress)(void *context, double share_done); /* false stops the import */
    void (*notice)(void *context, const char *text);    /* gets warnings */
    void *context;
    void (*inform)(void *context, const char *text); /* gets the other messages */
} lk_import_options;

/* Copies the sources into an HDF5 file. An existing file keeps its other datasets, and is unchanged
 * if the import fails. */
lk_status lk_import(const lk_import_options *options);

/* The names of a column's classes, from class 0 on. */
typedef struct lk_class_names {
    const char *column; /* or NULL, for all of a dataset */
    lk_names names;
} lk_class_names;

/* One dataset of an HDF5 file. Its pointers are valid only during the callback. */
typedef struct lk_dataset_summary {
    const char *path;
    const char *type; /* of its values as a job reads them */
    int rank;
    const int64_t *shape, *chunk; /* `chunk` is NULL if it has no chunks */
    const char *layout;           /* contiguous, compact, chunked or virtual */
    lk_names filters, columns;
    int64_t stored_bytes;
    const char *problem; /* why a job cannot read it as it is, or NULL */
    const lk_class_names *classes;
    int class_count;
} lk_dataset_summary;

/* Receives one dataset. */
typedef void lk_dataset_sink(void *context, const lk_dataset_summary *dataset);

/* Calls `sink` for each dataset, in the order of their names. `data` is `FILE`, or `FILE:/path` for
 * the datasets at or below a path. */
lk_status lk_summarize_data(const char *data, lk_dataset_sink *sink, void *context);

/* Prints what `lk_summarize_data` finds, as one line of JSON. */
lk_status lk_data_print_json(FILE *stream, const char *data);

LK_END_API
#endif

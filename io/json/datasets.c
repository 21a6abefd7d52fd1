/* The summary of a data file as JSON. */
#include "core/base/error.h"
#include "io/json/put.h"

#include <inttypes.h>

typedef struct listing {
    FILE *stream;
    int64_t count;
} listing;

static void put_shape(FILE *stream, const char *before, const int64_t *dims, int rank)
{
    fprintf(stream, "%s%s", before, dims ? "[" : "null");
    for (int axis = 0; dims && axis < rank; axis++)
        fprintf(stream, "%s%" PRId64, axis ? ", " : "", dims[axis]);
    fputs(dims ? "]" : "", stream);
}

static void put_names(FILE *stream, const char *before, lk_names names)
{
    fprintf(stream, "%s[", before);
    for (int i = 0; i < names.count; i++)
        lk_json_put_text(stream, i ? ", " : "", names.items[i]);
    fputc(']', stream);
}

static void put_dataset(void *context, const lk_dataset_summary *d)
{
    listing *l = context;
    FILE *stream = l->stream;
    lk_json_put_text(stream, l->count++ ? ", {\"path\": " : "{\"datasets\": [{\"path\": ", d->path);
    put_shape(stream, ", \"shape\": ", d->shape, d->rank);
    lk_json_put_text(stream, ", \"type\": ", d->type);
    lk_json_put_number(stream, ", \"stored_bytes\": ", (double)d->stored_bytes);
    lk_json_put_text(stream, ", \"layout\": ", d->layout);
    put_shape(stream, ", \"chunk\": ", d->chunk, d->rank);
    put_names(stream, ", \"filters\": ", d->filters);
    put_names(stream, ", \"columns\": ", d->columns);
    fputs(", \"classes\": [", stream);
    for (int i = 0; i < d->class_count; i++) {
        lk_json_put_text(stream, i ? ", {\"column\": " : "{\"column\": ", d->classes[i].column);
        put_names(stream, ", \"names\": ", d->classes[i].names);
        fputc('}', stream);
    }
    lk_json_put_text(stream, "], \"problem\": ", d->problem);
    fputc('}', stream);
}

lk_status lk_data_print_json(FILE *stream, const char *data)
{
    listing l = {.stream = stream};
    LK_TRY(LK_REQUIRE(stream));
    LK_TRY(lk_summarize_data(data, put_dataset, &l));
    fputs(l.count ? "]}\n" : "{\"datasets\": []}\n", stream);
    return LK_OK;
}

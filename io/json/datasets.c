/* The summary of a data file as JSON. */
#include "core/base/memory.h"
#include "io/json/json.h"

static void add_dataset(void *context, const lk_dataset_summary *d)
{
    json_t **datasets = context, *classes = json_array(), *o = json_object();
    LK_EACH (c, d->classes, d->class_count)
        classes = lk_json_append(classes, json_pack("{so so}", "column", lk_json_string(c->column),
                                                    "names", lk_json_strings(c->names)));
    o = lk_json_set(o, "path", lk_json_string(d->path));
    o = lk_json_set(o, "shape", lk_json_shape(d->shape, d->rank));
    o = lk_json_set(o, "type", lk_json_string(d->type));
    o = lk_json_set(o, "stored_bytes", json_integer(d->stored_bytes));
    o = lk_json_set(o, "layout", lk_json_string(d->layout));
    o = lk_json_set(o, "chunk", lk_json_shape(d->chunk, d->rank));
    o = lk_json_set(o, "filters", lk_json_strings(d->filters));
    o = lk_json_set(o, "columns", lk_json_strings(d->columns));
    o = lk_json_set(o, "classes", classes);
    o = lk_json_set(o, "problem", lk_json_string(d->problem));
    *datasets = lk_json_append(*datasets, o);
}

lk_status lk_data_print_json(FILE *stream, const char *data)
{
    LK_TRY(LK_REQUIRE(stream));
    json_auto_t *datasets = json_array();
    LK_TRY(lk_summarize_data(data, add_dataset, &datasets));
    return lk_json_print(stream, json_pack("{sO}", "datasets", datasets), "\n");
}

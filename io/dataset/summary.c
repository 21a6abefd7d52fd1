/* Says what each dataset of a file is, as a job would find it. */
#include "io/dataset/array.h"
#include "io/dataset/categories.h"
#include "io/hdf5/attribute.h"
#include "io/hdf5/file_kind.h"
#include "io/hdf5/pattern.h"
#include "lockstep/import.h"

#include <string.h>
#include <unistd.h>

typedef struct summary {
    hid_t file;
    const char *file_name;
    lk_dataset_sink *sink;
    void *context;
} summary;

static lk_status list_classes(lk_region *region, hid_t dataset, lk_dataset_summary *d)
{
    lk_categories *found = NULL;
    LK_TRY(lk_categories_read(region, dataset, d->path, &found, &d->class_count));
    lk_class_names *classes = lk_region_alloc(region, d->class_count, sizeof *classes);
    for (int i = 0; classes && i < d->class_count; i++)
        classes[i] = (lk_class_names){found[i].column, found[i].names};
    d->classes = classes;
    return classes ? LK_OK : LK_NO_MEMORY;
}

static lk_status describe(const summary *s, lk_region *region, const char *path, hid_t dataset)
{
    static const char *const layouts[] = {[H5D_COMPACT] = "compact",
                                          [H5D_CONTIGUOUS] = "contiguous",
                                          [H5D_CHUNKED] = "chunked",
                                          [H5D_VIRTUAL] = "virtual"};
    lk_scoped_id type = H5Dget_type(dataset), space = H5Dget_space(dataset),
                 creation = H5Dget_create_plist(dataset);
    hsize_t dims[H5S_MAX_RANK + LK_MAX_RANK] = {0}, chunk[H5S_MAX_RANK + LK_MAX_RANK] = {0};
    lk_names filters = {0}, columns = lk_attribute_strings(region, dataset, "columns");
    lk_filters ids = lk_filters_of(creation);
    for (int i = 0; i < ids.count; i++)
        LK_TRY(lk_names_add(region, &filters, lk_filter_name(ids.ids[i]).text));
    if (H5Tget_class(type) == H5T_COMPOUND)
        LK_TRY(lk_hdf5_member_names(region, type, &columns));
    H5D_layout_t layout = H5Pget_layout(creation);
    bool has_chunks = layout == H5D_CHUNKED && H5Pget_chunk(creation, H5S_MAX_RANK, chunk) > 0;
    lk_dataset_summary d = {.path = path,
                            .rank = (int)lk_imax(H5Sget_simple_extent_dims(space, dims, NULL), 0),
                            .shape = (const int64_t *)dims,
                            .chunk = has_chunks ? (const int64_t *)chunk : NULL,
                            .layout = layout >= 0 && layout < LK_COUNT(layouts) ? layouts[layout]
                                                                                : "unknown",
                            .filters = filters,
                            .columns = columns,
                            .stored_bytes = (int64_t)H5Dget_storage_size(dataset)};
    LK_TRY(list_classes(region, dataset, &d));
    lk_array array;
    if (lk_array_open(region, dataset, s->file_name, path, NULL, &array) != LK_OK)
        d.problem = lk_region_format(region, "%s", lk_error_message());
    const lk_element *e = &array.element;
    H5T_class_t class = H5Tget_class(type);
    d.type = e->stored_bytes         ? lk_dtypes[e->dtype].name
             : class == H5T_COMPOUND ? "record"
             : class == H5T_STRING   ? "string"
                                     : "other";
    for (int axis = 0; e->stored_bytes && axis < e->shape.rank; axis++, d.rank++)
        dims[d.rank] = chunk[d.rank] = e->shape.dims[axis];
    s->sink(s->context, &d);
    lk_element_close(&array.element);
    return LK_OK;
}

static bool is_within(const char *group, const char *path)
{
    size_t length = strlen(group);
    return strncmp(path, group, length) == 0 &&
           (!path[length] || path[length] == '/' || path[length - 1] == '/');
}

static lk_status visit(const summary *s, const char *path)
{
    lk_scoped_region region = {0};
    lk_scoped_id dataset = H5I_INVALID_HID;
    if (lk_hdf5_open_dataset(s->file, s->file_name, path, &dataset) != LK_OK) {
        s->sink(s->context,
                &(lk_dataset_summary){path, "other", .shape = &(int64_t){0}, .layout = "unknown",
                                      .problem = lk_error_message()});
        return LK_OK;
    }
    return describe(s, &region, path, dataset);
}

lk_status lk_summarize_data(const char *data, lk_dataset_sink *sink, void *context)
{
    LK_TRY(data ? LK_REQUIRE(sink) : LK_REQUIRE(data));
    const char *separator = access(data, F_OK) == 0 ? NULL : lk_source_separator(data);
    lk_path file;
    lk_scoped_id id = H5I_INVALID_HID, unused = H5I_INVALID_HID;
    LK_TRY(lk_path_format(&file, "%.*s", (int)(separator ? separator - data : PATH_MAX), data));
    LK_TRY(lk_suggest_checkpoint(lk_suggest_import(lk_hdf5_open(file.text, &id), file.text),
                                 file.text));
    const char *group = separator ? separator + 1 : "/";
    lk_scoped_region region = {0};
    lk_names paths = {0};
    bool is_found = strcmp(group, "/") == 0;
    LK_TRY(lk_hdf5_list(&region, id, "/", &paths));
    LK_EACH (path, paths.items, paths.count)
        if (is_within(group, *path)) {
            is_found = true;
            LK_TRY(visit(&(summary){id, file.text, sink, context}, *path));
        }
    if (!is_found) /* for what is near */
        return lk_hdf5_open_dataset(id, file.text, group, &unused);
    return LK_OK;
}

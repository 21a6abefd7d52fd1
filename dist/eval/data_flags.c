#include "dist/eval/data_flags.h"

#include "io/dataset/labels.h"
#include "io/hdf5/pattern.h"
#include "io/import/csv_options.h"

#include <stdlib.h>
#include <unistd.h>

static bool is_csv(const char *source)
{
    static const char *const extensions[] = {".csv", ".tsv", ".txt", ".dat", ".data", ".gz"};
    bool is = false;
    for (int i = 0; i < LK_COUNT(extensions); i++)
        is |= lk_has_extension(source, extensions[i]);
    return is && !lk_source_separator(source);
}

/* The length of FIELD in FIELD=SOURCE, or -1 if there is only a source, such as runs/lr=1/a.csv. */
static int field_length(const lk_job *job, const char *flag)
{
    int length = (int)strcspn(flag, "=");
    bool is_known =
        lk_tree_get(lk_job_split(job, "train"), lk_text_format("%.*s", length, flag).text);
    return flag[length] && (is_known || !memchr(flag, '/', length)) ? length : -1;
}

/* The other ranks may have another working directory than rank 0, whose paths count. */
static lk_status assign(lk_data_flags *f, const lk_runtime *rt, const char *field, int length,
                        const char *source, lk_names *assignments)
{
    lk_path real;
    if (rt->is_root && is_csv(source)) {
        if (!realpath(source, real.text))
            return lk_file_error(LK_INVALID, "open", source);
        source = is_csv(real.text) ? real.text : source;
    }
    const char *text = lk_region_format(&f->region, "%.*s=%s", length, field, source);
    return text ? lk_names_add(&f->region, assignments, text) : LK_NO_MEMORY;
}

static bool is_assigned(const lk_names *assignments, const char *field)
{
    LK_EACH (text, assignments->items, assignments->count)
        if (strncmp(*text, field, strlen(field)) == 0 && (*text)[strlen(field)] == '=')
            return true;
    return false;
}

/* Fields that read different datasets in training would otherwise get the same values. */
static lk_status assign_rest(lk_data_flags *f, const lk_splits *s, const char *source,
                             const bool *needed, lk_names *assignments)
{
    const lk_tree *first = NULL;
    for (int i = 0; i < s->job->field_count; i++) {
        const char *name = s->job->fields[i].name;
        const lk_tree *spec = lk_tree_get(lk_job_split(s->job, "train"), name);
        if (!needed[i] || !spec || lk_get_flag(spec, "static") || is_assigned(assignments, name))
            continue;
        if (first && (s->job->is_embedded || !lk_source_same_names(first, spec)))
            return lk_fail(LK_INVALID,
                           "--data %s cannot serve both '%s' and '%s', which were not one table in "
                           "training; give each as --data FIELD=SOURCE",
                           source, first->key, name);
        first = spec;
        LK_TRY(assign(f, s->runtime, name, (int)strlen(name), source, assignments));
    }
    return first
               ? LK_OK
               : lk_fail(LK_INVALID, "--data %s serves no field, as the others are given", source);
}

static lk_status name_fields(lk_data_flags *f, const lk_splits *s, lk_data data, const bool *needed,
                             lk_names *assignments)
{
    const char *shared = NULL;
    LK_EACH (flag, data.fields, data.count) {
        int length = field_length(s->job, *flag);
        if (length >= 0)
            LK_TRY(assign(f, s->runtime, *flag, length, *flag + length + 1, assignments));
        else if (shared)
            return lk_fail(LK_INVALID, "only one --data may lack its field; write FIELD=%s", *flag);
        else
            shared = *flag;
    }
    return shared ? assign_rest(f, s, shared, needed, assignments) : LK_OK;
}

/* A node's first rank makes it, and imports for the others. */
static lk_status make_directory(lk_data_flags *f, lk_world *world)
{
    lk_path own = {""}, *all = NULL;
    lk_status status = LK_OK;
    if (lk_world_node_rank(world) == 0) {
        status = lk_path_format(&own, "%s/lockstep-XXXXXX", lk_temporary_directory());
        if (status == LK_OK && !mkdtemp(own.text))
            status =
                lk_file_error(LK_INVALID, "import CSV into $TMPDIR,", lk_temporary_directory());
    }
    f->owns_directory = *own.text && status == LK_OK;
    status = lk_world_agree(world, status);
    if (status == LK_OK)
        status = lk_world_collect_on_node(world, &f->region, &own, sizeof own, (void **)&all);
    if (status == LK_OK)
        f->directory = all->text;
    else if (f->owns_directory)
        rmdir(own.text);
    return status;
}

static bool goes_on(void *context, double share_done)
{
    const lk_runtime *rt = context;
    (void)share_done;
    return !rt->interrupt || !*rt->interrupt;
}

static void pass_on_warning(void *context, const char *text)
{
    lk_warn((const lk_runtime *)context, "%s", text);
}

/* The fields that one import serves. */
typedef struct csv_import {
    const char *file;
    const lk_tree *trained; /* the first one's spec in data.train */
    lk_names columns;
    lk_string_map *listed; /* of those columns */
    bool by_position;
} csv_import;

static lk_status add_columns(lk_region *region, csv_import *im, const lk_tree *spec)
{
    const lk_tree *columns = lk_tree_get(spec, "columns");
    bool are_named = columns && !lk_columns_are_range(columns);
    for (int i = 0; are_named && i < lk_imax(columns->count, 1); i++)
        are_named = lk_column_is_name(lk_tree_at(columns, i));
    lk_names names = {0};
    LK_TRY(lk_labels_from_tree(region, are_named ? columns : lk_tree_get(spec, "column_names"),
                               &names));
    im->by_position |= names.count == 0;
    LK_EACH (name, names.items, names.count)
        if (lk_string_map_get(im->listed, *name) < 0) {
            LK_TRY(lk_string_map_set(region, &im->listed, *name, 0));
            LK_TRY(lk_names_add(region, &im->columns, *name));
        }
    return LK_OK;
}

static lk_status run_import(lk_region *region, const lk_runtime *rt, const csv_import *im,
                            const char *to)
{
    lk_names recorded = {0};
    LK_TRY(lk_labels_from_tree(region, lk_tree_get(im->trained, "import_options"), &recorded));
    lk_import_options options = {.sources = {&im->file, 1},
                                 .to = to,
                                 .columns = im->by_position ? (lk_names){0} : im->columns,
                                 .progress = goes_on,
                                 .notice = pass_on_warning,
                                 .context = (void *)rt};
    lk_status status = lk_import_csv_like(options, recorded);
    if (!goes_on(options.context, 1))
        return lk_fail(LK_FAILED, "stopped while reading %s; nothing was written", im->file);
    if (status == LK_INVALID && strstr(lk_error_message(), " --"))
        lk_set_message("%s. For such flags, run `lockstep import csv` first, and give its dataset "
                       "to --data",
                       lk_error_message());
    return status;
}

/* The name of the field's CSV file, or NULL if it has none or is not needed. */
static lk_tree *find_csv(const lk_job *job, lk_tree *split, const bool *needed, int field)
{
    const lk_tree *spec = needed[field] ? lk_tree_get(split, job->fields[field].name) : NULL;
    const lk_tree *source = spec ? lk_table_names(spec) : NULL;
    return source && is_csv(source->text) ? (lk_tree *)source : NULL;
}

/* For the field `first`, and for the later ones that shared its table and share its file. Only the
 * columns that they take are read, so that no other can drop a row or stop the import. */
static lk_status import(lk_data_flags *f, const lk_splits *s, lk_tree *split, const bool *needed,
                        int first)
{
    lk_job *job = s->job;
    const lk_tree *train = lk_job_split(job, "train");
    csv_import im = {find_csv(job, split, needed, first)->text,
                     .trained = lk_tree_get(train, job->fields[first].name)};
    const char *to =
        lk_region_format(&job->region, "%s/%d.h5:/table", f->directory, f->csv_files.count);
    LK_TRY(to ? lk_names_add(&f->region, &f->csv_files, im.file) : LK_NO_MEMORY);
    for (int i = first; i < job->field_count; i++) {
        const char *name = job->fields[i].name;
        lk_tree *source = find_csv(job, split, needed, i);
        if (!source || strcmp(source->text, im.file) != 0 ||
            !lk_source_same_names(im.trained, lk_tree_get(train, name)))
            continue;
        LK_TRY(add_columns(&f->region, &im, lk_tree_get(split, name)));
        source->text = to;
    }
    return f->owns_directory ? run_import(&f->region, s->runtime, &im, to) : LK_OK;
}

lk_status lk_data_flags_open(lk_data_flags *f, lk_splits *s, lk_data data, const bool *needed,
                             lk_tree **split)
{
    lk_world *world = s->runtime->world;
    lk_names named = {0};
    LK_TRY(lk_world_agree(world, name_fields(f, s, data, needed, &named)));
    data.fields = named.items;
    data.count = named.count;
    LK_TRY(lk_world_agree(world, lk_splits_choose(s, data, split)));
    for (int field = 0; data.count > 0 && field < s->job->field_count; field++) {
        if (!find_csv(s->job, *split, needed, field))
            continue;
        if (!f->directory)
            LK_TRY(make_directory(f, world));
        LK_TRY(lk_world_agree(world, import(f, s, *split, needed, field)));
    }
    return LK_OK;
}

lk_status lk_data_flags_check_output(const lk_data_flags *f, const char *path, const char *flag)
{
    LK_EACH (file, f->csv_files.items, f->csv_files.count)
        if (lk_same_file(*file, path))
            return lk_fail(LK_INVALID, "%s %s would replace its data; choose another file", flag,
                           path);
    return LK_OK;
}

void lk_data_flags_close(lk_data_flags *f)
{
    bool removes = f->directory && f->owns_directory;
    for (int i = 0; removes && i < f->csv_files.count; i++) {
        lk_path file;
        if (lk_path_format(&file, "%s/%d.h5", f->directory, i) == LK_OK)
            unlink(file.text);
    }
    if (removes)
        rmdir(f->directory);
    lk_region_free(&f->region);
}

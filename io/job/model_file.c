#include "io/job/model_file.h"

#include "core/config/options.h"
#include "io/fs/file.h"
#include "io/job/yaml.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const lk_option keys[] = {
    {"shapes", .type = LK_MAP},
    {"blocks", .type = LK_MAP},
    {"layers", LK_LIST, .required = true},
    {"init", .type = LK_TEXT},
    {0},
};

lk_status lk_anchor_path(lk_region *region, lk_tree *path, const char *directory)
{
    lk_path absolute;
    if (!path || !*path->text || path->text[0] == '/')
        return LK_OK;
    if (!realpath(directory, absolute.text))
        return lk_file_error(LK_INVALID, "find the directory", directory);
    path->text = lk_region_format(region, "%s/%s", absolute.text, path->text);
    return path->text ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_model_file_check_alone(const lk_tree *job)
{
    for (const lk_option *key = keys; lk_tree_get(job, "model") && key->name; key++)
        if (lk_tree_get(job, key->name))
            return lk_tree_fail(lk_tree_get(job, key->name), "give 'model' or '%s', not both",
                                key->name);
    return LK_OK;
}

static lk_status read_model(lk_region *region, const lk_tree *path, lk_tree **model)
{
    char *text = NULL;
    size_t size = 0;
    lk_status status = lk_read_file(region, path->text, LK_MAX_JOB_BYTES, &text, &size);
    if (status == LK_INVALID)
        lk_tree_blame(path);
    LK_TRY(status);
    if (memchr(text, '\0', size))
        return lk_tree_fail(path,
                            "%s is a binary file, but 'model' names YAML; weights go under "
                            "'init'",
                            path->text);
    LK_TRY(lk_yaml_parse(region, text, size, path->text, true, model));
    if ((*model)->kind != LK_TREE_MAP)
        return lk_tree_fail(*model, "a model must be a map with the keys blocks, layers and init");
    LK_TRY(lk_options_check(region, *model, "the model", keys, NULL));
    return lk_anchor_path(region, lk_tree_get(*model, "init"), lk_path_directory(path->text).text);
}

lk_status lk_model_file_expand(lk_region *region, lk_tree *job, const char *earlier)
{
    lk_tree *path = lk_tree_get(job, "model"), *model = NULL;
    if (!path)
        return LK_OK;
    if (path->kind != LK_TREE_SCALAR || !*path->text)
        return lk_tree_fail(path, "'model' must be the path of a YAML file");
    LK_TRY(lk_anchor_path(region, path, "."));
    if (earlier && access(path->text, F_OK) != 0)
        LK_TRY(
            lk_yaml_parse(region, earlier, strlen(earlier), "the checkpoint's job", false, &model));
    else
        LK_TRY(read_model(region, path, &model));
    lk_tree_remove(job, path);
    for (const lk_option *key = keys; key->name; key++) {
        lk_tree_remove(job, lk_tree_entry(job, key->name));
        if (lk_tree_get(model, key->name))
            LK_TRY(lk_tree_append_copy(region, job, lk_tree_get(model, key->name)));
    }
    return LK_OK;
}

#include "io/weights/safetensors_index.h"

#include "io/fs/file.h"
#include "io/hdf5/file_kind.h"
#include "io/json/json.h"

#include <string.h>

enum { LONGEST_INDEX = 32 << 20 };

static lk_status add_entry(lk_region *region, const char *path, const char *tensor,
                           const char *shard, lk_safetensors_index *index)
{
    lk_path beside;
    if (!shard || !*shard || *shard == '/')
        return lk_fail(LK_INVALID, "%s is damaged: %s needs a file's name, relative to the index",
                       path, tensor);
    LK_TRY(lk_path_format(&beside, "%s/%s", lk_path_directory(path).text, shard));
    if (lk_names_find(&index->shards, beside.text) < 0)
        LK_TRY(lk_names_add(region, &index->shards, beside.text));
    return lk_names_add(region, &index->tensors, tensor);
}

lk_status lk_safetensors_index_read(lk_region *region, const char *path,
                                    lk_safetensors_index *index)
{
    char start[64] = "", *text = NULL;
    size_t size = lk_read_start(path, start, sizeof start);
    *index = (lk_safetensors_index){0};
    if (lk_is_safetensors(start, size) || start[strspn(start, " \t\r\n")] != '{')
        return LK_OK;
    lk_scoped_region scratch = {0};
    json_error_t error;
    LK_TRY(lk_read_file(&scratch, path, LONGEST_INDEX, &text, &size));
    json_auto_t *document = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (!document)
        return lk_fail(LK_INVALID, "%s is neither safetensors nor an index of them: %s, in line %d",
                       path, error.text, error.line);
    json_t *map = json_object_get(document, "weight_map"), *shard = NULL;
    if (json_object_size(map) == 0)
        return lk_fail(LK_INVALID,
                       "%s has no weight_map; of sharded safetensors, give the file "
                       "model.safetensors.index.json",
                       path);
    const char *tensor = NULL;
    json_object_foreach (map, tensor, shard)
        LK_TRY(add_entry(region, path, tensor, json_string_value(shard), index));
    return LK_OK;
}

#include "io/weights/parameter_file.h"

#include "io/fs/file.h"
#include "io/hdf5/file_kind.h"
#include "io/weights/safetensors_index.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* torch.save writes a zip archive whose first member is NAME/data.pkl, and once wrote bare pickles,
 * which start with their protocol's number. */
static bool is_pickle(const char *start, size_t size)
{
    return size >= 4 && memcmp(start, "PK\x03\x04", 4) == 0
               ? memmem(start, size, "data.pkl", strlen("data.pkl")) != NULL
               : size >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

static lk_status open_shard(const char *path, lk_parameter_file *file)
{
    int number = file->shard_count++;
    lk_safetensors *shard = &file->shards[number];
    LK_TRY(lk_safetensors_open(path, shard));
    LK_EACH (stored, shard->tensors, shard->count) {
        int64_t other = lk_string_map_get(file->shard_of, stored->name);
        if (other >= 0)
            return lk_fail(LK_INVALID, "%s is in both %s and %s", stored->name,
                           file->shards[other].path, path);
        LK_TRY(lk_string_map_set(&file->region, &file->shard_of, stored->name, number));
        lk_text typed = lk_text_format("%s (%s)", stored->name, stored->type);
        if (!stored->is_readable)
            LK_TRY(lk_names_add(&file->region, &file->unreadable, typed.text));
        if (!strchr("IU", *stored->type) && strcmp(stored->type, "BOOL") != 0)
            LK_TRY(lk_names_add(&file->region, &file->names, stored->name));
    }
    return LK_OK;
}

static lk_status open_safetensors(const lk_safetensors_index *index, lk_parameter_file *file)
{
    file->is_from_pytorch = true;
    if (!(file->shards = lk_region_alloc(&file->region, index->shards.count, sizeof *file->shards)))
        return LK_NO_MEMORY;
    LK_EACH (path, index->shards.items, index->shards.count) {
        char start[16];
        size_t size = lk_read_start(*path, start, sizeof start);
        if (size > 0 && !lk_is_safetensors(start, size))
            return lk_fail(LK_INVALID, "%s names the shard %s, which is not safetensors",
                           file->path, *path);
        LK_TRY(open_shard(*path, file));
    }
    LK_EACH (name, index->tensors.items, index->tensors.count)
        if (lk_string_map_get(file->shard_of, *name) < 0)
            return lk_fail(LK_INVALID, "%s lists %s, which none of its shards has", file->path,
                           *name);
    return LK_OK;
}

/* NULL if no shard has it. */
static const lk_safetensors *shard_with(const lk_parameter_file *file, const char *name)
{
    int64_t number = lk_string_map_get(file->shard_of, name);
    return number < 0 ? NULL : &file->shards[number];
}

static const lk_safetensor *find_tensor(const lk_parameter_file *file, const char *name)
{
    const lk_safetensors *shard = shard_with(file, name);
    return shard ? lk_safetensors_find(shard, name) : NULL;
}

lk_status lk_parameter_file_open(const char *path, lk_parameter_file *file)
{
    enum { SHORTEST = 10 }; /* a safetensors file without tensors */
    char start[512];
    size_t size = lk_read_start(path, start, sizeof start);
    lk_safetensors_index index;
    *file = (lk_parameter_file){path, .location = ""};
    LK_TRY(lk_safetensors_index_read(&file->region, path, &index));
    if (lk_is_safetensors(start, size))
        index.shards = (lk_names){&path, 1};
    if (index.shards.count > 0)
        return open_safetensors(&index, file);
    file->location = " under /parameters";
    lk_status status = lk_checkpoint_open(path, &file->hdf5);
    if (status == LK_OK)
        return lk_checkpoint_list(file->hdf5, &file->region, &file->names);
    if (status != LK_INVALID || size == 0)
        return status;
    if (size < SHORTEST)
        return lk_fail(status, "%s is truncated: it has only %zu bytes", path, size);
    if (is_pickle(start, size))
        return lk_fail(status,
                       "%s is a Python pickle, as torch.save writes; convert it there, with "
                       "safetensors.torch.save_model(model, \"model.safetensors\")",
                       path);
    return lk_fail(status, "%s (parameters come from safetensors or HDF5)", lk_error_message());
}

void lk_parameter_file_close(lk_parameter_file *file)
{
    LK_EACH (shard, file->shards, file->shard_count)
        lk_safetensors_close(shard);
    lk_checkpoint_close(file->hdf5);
    lk_region_free(&file->region);
}

bool lk_parameter_file_has(const lk_parameter_file *file, const char *name)
{
    return file->hdf5 ? lk_checkpoint_has(file->hdf5, NULL, name) : find_tensor(file, name) != NULL;
}

lk_status lk_parameter_file_read(const lk_parameter_file *file, const char *name,
                                 const lk_tensor *array)
{
    return file->hdf5 ? lk_checkpoint_read(file->hdf5, NULL, name, array)
                      : lk_safetensors_read(shard_with(file, name), find_tensor(file, name), array);
}

/* False if the tensor cannot be read. */
static bool find_shape(const lk_parameter_file *file, const char *name, lk_shape *shape)
{
    if (file->hdf5)
        return lk_checkpoint_find_parameter(file->hdf5, name, shape);
    const lk_safetensor *stored = find_tensor(file, name);
    if (stored)
        *shape = stored->shape;
    return stored;
}

/* Zeros and ones, or zeros and one value that a softmax ignores. All zeros or all ones are how
 * biases and gains start. */
static bool is_mask(const float *values, int64_t count)
{
    enum { IGNORED_LOGIT = -100 }; /* Swin's, the highest in use */
    float other = 0;
    bool has_zero = false;
    for (int64_t i = 0; i < count; i++) {
        other = other == 0 ? values[i] : other;
        has_zero |= values[i] == 0;
        if (values[i] != 0 && values[i] != other)
            return false;
    }
    return count == 0 || other <= IGNORED_LOGIT || (other == 1 && has_zero);
}

lk_status lk_parameter_file_is_trained(const lk_parameter_file *file, const char *name,
                                       bool *is_trained)
{
    lk_tensor array = {.dtype = LK_F32};
    *is_trained = fnmatch("*num_batches_tracked", name, 0) != 0;
    if (!*is_trained || !find_shape(file, name, &array.shape))
        return LK_OK;
    if (!(array.data = lk_alloc(lk_tensor_bytes(&array), 1)))
        return LK_NO_MEMORY;
    lk_status status = lk_parameter_file_read(file, name, &array);
    *is_trained = !is_mask(array.data, lk_shape_size(&array.shape));
    free(array.data);
    return status;
}

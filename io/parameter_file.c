#include "io/parameter_file.h"

#include <stdio.h>
#include <string.h>

/* torch.save writes a zip archive whose first member is NAME/data.pkl, and once wrote bare pickles,
 * which start with their protocol's number. */
static bool is_pickle(const char *start, size_t size)
{
    return size >= 4 && memcmp(start, "PK\x03\x04", 4) == 0
               ? memmem(start, size, "data.pkl", strlen("data.pkl")) != NULL
               : size >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

lk_status lk_parameter_file_open(const char *path, lk_parameter_file *file)
{
    enum { SHORTEST = 10 }; /* a safetensors file without tensors */
    char start[512];
    FILE *stream = fopen(path, "rbe");
    size_t size = stream ? fread(start, 1, sizeof start, stream) : 0;
    if (stream)
        fclose(stream);
    *file = (lk_parameter_file){.is_safetensors = lk_is_safetensors(start, size)};
    if (file->is_safetensors)
        return lk_safetensors_open(path, &file->safetensors);
    lk_status status = lk_checkpoint_open(path, &file->hdf5);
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
    if (file->is_safetensors)
        lk_safetensors_close(&file->safetensors);
    lk_checkpoint_close(file->hdf5);
}

bool lk_parameter_file_has(const lk_parameter_file *file, const char *name)
{
    return file->is_safetensors ? lk_safetensors_find(&file->safetensors, name) != NULL
                                : lk_checkpoint_has(file->hdf5, NULL, name);
}

lk_status lk_parameter_file_read(const lk_parameter_file *file, const char *name,
                                 const lk_tensor *array)
{
    const lk_safetensors *tensors = &file->safetensors;
    return file->is_safetensors
               ? lk_safetensors_read(tensors, lk_safetensors_find(tensors, name), array)
               : lk_checkpoint_read(file->hdf5, NULL, name, array);
}

lk_status lk_parameter_file_list(const lk_parameter_file *file,
                                 lk_status (*visit)(void *context, const char *name), void *context)
{
    for (int i = 0; i < file->safetensors.count; i++)
        if (file->safetensors.tensors[i].is_readable)
            LK_TRY(visit(context, file->safetensors.tensors[i].name));
    return file->is_safetensors ? LK_OK : lk_checkpoint_list(file->hdf5, visit, context);
}

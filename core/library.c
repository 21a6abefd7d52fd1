#include "core/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *open_file(const char *file)
{
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
#ifdef LK_CUDA_LIBRARY_FOLDER
    if (!handle) {
        char path[sizeof LK_CUDA_LIBRARY_FOLDER + 64];
        snprintf(path, sizeof path, "%s/%s", LK_CUDA_LIBRARY_FOLDER, file);
        handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
#endif
    return handle ? handle : dlopen(file, RTLD_NOW | RTLD_LOCAL); /* again, for the reason */
}

static lk_status load(lk_library *library)
{
    const char *replacement = getenv("LOCKSTEP_NVIDIA_LIBRARY");
    void *handle = open_file(replacement ? replacement : library->file);
    if (!handle)
        return lk_fail(LK_INVALID, "%s is missing (%s)", library->title, dlerror());
    for (int i = 0; library->names[i]; i++) {
        void *function = dlsym(handle, library->names[i]);
        if (!function) {
            dlclose(handle);
            return lk_fail(LK_INVALID, "%s is too old: %s lacks %s", library->title, library->file,
                           library->names[i]);
        }
        memcpy((void **)library->table + i, &function, sizeof function);
    }
    library->handle = handle;
    return LK_OK;
}

lk_status lk_library_load(lk_library *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    lk_status status = library->handle ? LK_OK : load(library);
    pthread_mutex_unlock(&lock);
    return status;
}

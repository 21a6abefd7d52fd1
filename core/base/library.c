#include "core/base/library.h"

#include "core/base/memory.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *open_in_wheels(const char *file)
{
    void *handle = NULL;
    for (const char *bin = getenv("PATH"); bin && *bin && !handle; bin += strspn(bin, ":")) {
        char pattern[PATH_MAX];
        glob_t found;
        int length = (int)strcspn(bin, ":");
        snprintf(pattern, sizeof pattern, "%.*s/../lib/python3*/*-packages/nvidia/*/lib/%s", length,
                 bin, file);
        if (*bin == '/' && glob(pattern, 0, NULL, &found) == 0) {
            handle = dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
            globfree(&found);
        }
        bin += length;
    }
    return handle;
}

static void *open_file(const char *file)
{
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
#ifdef LK_CUDA_LIBRARY_DIR
    if (!handle) {
        char path[sizeof LK_CUDA_LIBRARY_DIR + 64];
        snprintf(path, sizeof path, "%s/%s", LK_CUDA_LIBRARY_DIR, file);
        handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
#endif
    handle = handle ? handle : open_in_wheels(file);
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

lk_text lk_library_path(const void *function)
{
    Dl_info found;
    char real[PATH_MAX];
    bool is_known = dladdr(function, &found) && realpath(found.dli_fname, real);
    return lk_text_format("%s", is_known ? real : "");
}

static int find_build_id(struct dl_phdr_info *object, size_t size, void *text)
{
    const ElfW(Phdr) *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    bool is_ours = false;
    (void)size;
    for (const ElfW(Phdr) *part = first; part < end; part++)
        is_ours |= (uintptr_t)find_build_id - object->dlpi_addr - part->p_vaddr < part->p_memsz;
    for (const ElfW(Phdr) *part = first; is_ours && part < end; part++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers */
        const unsigned char *notes = (const unsigned char *)(object->dlpi_addr + part->p_vaddr);
        for (size_t at = 0; part->p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= part->p_memsz;) {
            const ElfW(Nhdr) *note = (const void *)(notes + at);
            at += lk_round_up(sizeof *note + note->n_namesz, lk_imax(part->p_align, 4));
            for (unsigned i = 0; note->n_type == NT_GNU_BUILD_ID && i < 6 && i < note->n_descsz;
                 i++)
                snprintf((char *)text + 2 * i, 3, "%02x", notes[at + i]);
            at += lk_round_up(note->n_descsz, lk_imax(part->p_align, 4));
        }
    }
    return is_ours;
}

lk_text lk_build_id(void)
{
    lk_text id = {"unknown"};
    dl_iterate_phdr(find_build_id, id.text);
    return id;
}

/* Counts the library's allocations, in a test that the linker has told to wrap them. */
#ifndef LK_TESTS_LIBRARY_ALLOCATIONS_H
#define LK_TESTS_LIBRARY_ALLOCATIONS_H

#include <stddef.h>

static _Atomic long allocations;

/* NOLINTBEGIN: the linker chooses these names, and the macro makes declarations */
#define COUNTED(type, name, parameters, arguments) \
    type __real_##name parameters;                 \
    type __wrap_##name parameters                  \
    {                                              \
        allocations++;                             \
        return __real_##name arguments;            \
    }

COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *memory, size_t size), (memory, size))
COUNTED(int, posix_memalign, (void **memory, size_t alignment, size_t size),
        (memory, alignment, size))
/* NOLINTEND */

#endif

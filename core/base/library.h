/* Libraries that are loaded at run time, so that the program starts where they are not installed.
 * A list of functions F(X) gives a table, struct { F(LK_FUNCTION_MEMBER) }, and its symbols' names.
 */
#ifndef LK_CORE_BASE_LIBRARY_H
#define LK_CORE_BASE_LIBRARY_H

#include "core/base/error.h"
#include "core/base/text.h"

/* A header may define a function's name as that of a versioned symbol, so it is expanded first. */
#define LK_STRING(name) LK_QUOTED(name)
#define LK_QUOTED(name) #name
#define LK_FUNCTION_MEMBER(function) __typeof__(function) *(function);
#define LK_FUNCTION_NAME(function) LK_STRING(function),

typedef struct lk_library {
    const char *title, *file;
    const char *const *names; /* ends with NULL */
    void *table;
    void *handle; /* once it is loaded, which is for good */
} lk_library;

/* Looks where the system does, where the build found the CUDA toolkit, and in NVIDIA's wheels of
 * each Python on PATH. Tests name a mock of all the libraries in LOCKSTEP_NVIDIA_LIBRARY. */
lk_status lk_library_load(lk_library *library);

/* The file that holds a loaded function. Links are followed, so its name has the full version. */
lk_text lk_library_path(const void *function);

/* The linker's hash of the executable or library that holds this code. */
lk_text lk_build_id(void);

#endif

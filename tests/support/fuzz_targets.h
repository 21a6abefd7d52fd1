/* The parsers that Lockstep wrote itself, each as a function of some bytes. They work on files in
 * the current directory. tests/io/test_fuzz.c tries them briefly, and scripts/fuzz at length. */
#ifndef LK_TESTS_SUPPORT_FUZZ_TARGETS_H
#define LK_TESTS_SUPPORT_FUZZ_TARGETS_H

#include "core/base/error.h"

#include <stddef.h>

typedef struct fuzz_target {
    const char *name;
    lk_status (*parse)(const char *bytes, size_t size);
    const char *seed; /* which is valid */
    size_t seed_size;
} fuzz_target;

extern const fuzz_target fuzz_targets[]; /* ends with a row of zeros */

#endif

/* libFuzzer's way into the target that LOCKSTEP_FUZZ names. See scripts/fuzz. */
#include "tests/support/fuzz_targets.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const fuzz_target *target = fuzz_targets;

/* Leaves the target's seed in the folder `corpus`. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = getenv("LOCKSTEP_FUZZ");
    (void)argc;
    (void)argv;
    while (name && target->name && strcmp(target->name, name) != 0)
        target++;
    FILE *seed = target->name ? fopen("corpus/seed", "wb") : NULL;
    if (!seed) {
        fputs("LOCKSTEP_FUZZ must name a target, and the folder corpus must exist\n", stderr);
        exit(EXIT_FAILURE);
    }
    fwrite(target->seed, 1, target->seed_size, seed);
    return fclose(seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    target->parse((const char *)bytes, size);
    return 0;
}

/* Finds the runs of a program's instructions whose values can pass through registers. */
#ifndef LK_CORE_CPU_CHAIN_H
#define LK_CORE_CPU_CHAIN_H

#include "core/cpu/simd.h"

/* What becomes of one instruction. Loads belong to no chain, and run before the one around them. */
typedef struct lk_chaining {
    bool is_member;
    bool stays_in_registers; /* its value never reaches memory */
    lk_chain ends;           /* the chain that runs in the place of its last member */
} lk_chaining;

/* Links name a value by its instruction. The `streams` values after the program's own are memory
 * that the chains prefetch. Gives one entry for each instruction, or NULL without memory. */
lk_chaining *lk_find_chains(const lk_kernel *kernel, int streams, lk_region *region);

#endif

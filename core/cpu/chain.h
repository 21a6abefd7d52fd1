/* Finds the runs of a program's instructions whose values can pass through registers. */
#ifndef LK_CORE_CPU_CHAIN_H
#define LK_CORE_CPU_CHAIN_H

#include "core/cpu/simd.h"

/* Runs a chain over the first `bytes` of its values: one or more groups of so many vectors. Fewer
 * would not hide an op's latency, and more would leave no registers for other values. */
enum { LK_JIT_VECTORS = 4 };
typedef void lk_compiled_chain(const void *const *values, int64_t bytes);

/* What becomes of one instruction. Loads belong to no chain, and run before the one around them. */
typedef struct lk_chaining {
    bool is_member;
    bool stays_in_registers;     /* its value never reaches memory */
    bool needs_one_block;        /* of memory, which the chains use for every block of a tile */
    const lk_link *ends;         /* the chain that runs in the place of its last member, or NULL */
    lk_compiled_chain *compiled; /* from that chain, or NULL */
} lk_chaining;

/* Whether simd/chain.inc has a link for the op. Any other runs alone, through `map`. */
bool lk_has_link(lk_scalar_op op, lk_dtype dtype);

/* Links name a value by its instruction. The `streams` values after the program's own are memory
 * that the chains prefetch. Instructions that run `per_row` belong to no chain. Gives one entry for
 * each instruction, or NULL without memory. */
lk_chaining *lk_find_chains(const lk_kernel *kernel, const bool *per_row, int streams,
                            lk_region *region);

/* Those of a program that has been prepared. */
lk_chaining *lk_chains_of(const lk_kernel *kernel);

#endif

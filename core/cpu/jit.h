/* Compiles chains into x86-64 code, which gives the same bits as the interpreter in simd/chain.inc.
 */
#ifndef LK_CORE_CPU_JIT_H
#define LK_CORE_CPU_JIT_H

#include "core/cpu/chain.h"
#include "core/cpu/x86.h"

/* Appends an lk_compiled_chain for AVX2 or AVX-512, and returns where it starts. */
int64_t lk_jit_compile_chain(lk_assembler *a, const lk_simd *simd, const lk_link *chain);

/* Calls `write` to count its bytes, and again to fill memory that then becomes executable. Returns
 * false, with `a` empty, if the system refuses that, as SELinux may. */
bool lk_jit_assemble(lk_assembler *a, void (*write)(lk_assembler *a, const void *context),
                     const void *context);
void lk_jit_release(lk_assembler *a);

/* Runs every kind of link both compiled and interpreted, on this very processor. */
bool lk_jit_matches_interpreter(const lk_simd *simd, lk_dtype dtype);

#endif

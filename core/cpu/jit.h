/* Compiles chains into x86-64 code, which gives the same bits as the interpreter in simd/chain.inc.
 * That jumps once for each link, and under a Spectre mitigation each jump may be mispredicted. */
#ifndef LK_CORE_CPU_JIT_H
#define LK_CORE_CPU_JIT_H

#include "core/cpu/chain.h"
#include "core/cpu/x86.h"

/* The code works on groups of LK_JIT_VECTORS vectors. An operand is one in memory, or the first
 * register of one of the groups. The registers after those hold constants and scratch. */
enum { LK_JIT_GROUPS = 3, LK_JIT_REGISTERS = LK_JIT_GROUPS * LK_JIT_VECTORS };

static inline int lk_jit_vector(const lk_assembler *a, int operand, int v)
{
    return operand + v * (operand >= LK_AT_RAX ? (int)a->vector_bytes : operand < LK_JIT_REGISTERS);
}

/* Appends to = op(x, y, z), once the op's constants are set. That overwrites rax. */
void lk_jit_set_constants(lk_assembler *a, lk_scalar_op op);
void lk_jit_apply(lk_assembler *a, lk_scalar_op op, int to, int x, int y, int z);

/* Appends to = op(x) for exp, tanh or erf. It overwrites rax and the two spare groups. */
void lk_jit_approximate(lk_assembler *a, lk_scalar_op op, int to, int x, const int *spares);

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

/* Encodes the few x86-64 instructions that compiled chains use, for AVX2 or AVX-512. */
#ifndef LK_CORE_CPU_X86_H
#define LK_CORE_CPU_X86_H

#include <stdbool.h>
#include <stdint.h>

typedef struct lk_assembler {
    uint8_t *code; /* NULL only counts */
    int64_t length;
    int64_t vector_bytes, lane_bytes;
} lk_assembler;

/* An operand is a vector register from 0 to 15, or memory at some bytes from a base, which is
 * their sum. */
enum { LK_AT_RAX = 1 << 16, LK_AT_RCX = 2 << 16, LK_PLUS_RDX = 4 << 16 };

/* Each is its opcode, and works on lanes of the assembler's type. */
typedef enum lk_x86_op {
    LK_X86_SQRT = 0x51, /* of its second operand; the first must be 0 */
    LK_X86_AND_NOT = 0x55,
    LK_X86_XOR = 0x57,
    LK_X86_ADD = 0x58,
    LK_X86_MUL = 0x59,
    LK_X86_SUB = 0x5C,
    LK_X86_MIN = 0x5D, /* its second operand if either is NaN, and so is the maximum */
    LK_X86_DIV = 0x5E,
    LK_X86_MAX = 0x5F,

    /* For f32 only, and rounded once */
    LK_X86_MULTIPLY_ADD = 0xA8, /* to * x + y */
    LK_X86_ADD_PRODUCT = 0xB8,  /* to + x * y */
} lk_x86_op;

/* Only the last holds for NaN. */
typedef enum lk_x86_predicate {
    LK_X86_EQUAL = 0x00,
    LK_X86_LESS = 0x11,
    LK_X86_GREATER = 0x1E,
    LK_X86_NOT_EQUAL = 0x04,
} lk_x86_predicate;

/* The lowest `count` bytes of the number, in little-endian order. */
void lk_x86_number(lk_assembler *a, uint64_t number, int count);

/* Scalar instructions, as a string of their bytes. */
void lk_x86_bytes(lk_assembler *a, const char *bytes);

/* Only the last operand of each of these may be in memory. */
void lk_x86_load(lk_assembler *a, int to, int from);
void lk_x86_store(lk_assembler *a, int from, int to);
void lk_x86_broadcast(lk_assembler *a, int to, int from);
void lk_x86_compute(lk_assembler *a, lk_x86_op op, int to, int x, int y);

/* For lanes of 32 bits. */
void lk_x86_shift_left(lk_assembler *a, int to, int bits);

/* A comparison leaves its result in k1 or in register 15, for the next blend. */
void lk_x86_compare(lk_assembler *a, lk_x86_predicate predicate, int x, int y);
void lk_x86_blend(lk_assembler *a, int to, int otherwise, int then);

/* Into L2. */
void lk_x86_prefetch(lk_assembler *a, int operand);

#endif

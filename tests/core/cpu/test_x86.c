/* objdump reads each encoding as the instruction that was meant, so that those for AVX-512 are
 * tested on any processor. */
#include "core/cpu/x86.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REGISTERS = 16, MOST_INSTRUCTIONS = 1 << 14, LONGEST = 12 };

static const int places[] = {LK_AT_RAX, LK_AT_RAX + LK_PLUS_RDX + 64, LK_AT_RCX + 36,
                             LK_AT_RCX + LK_PLUS_RDX + 448};

static lk_assembler a;
static char expected[MOST_INSTRUCTIONS][112];
static int expected_count;

#define EXPECT(...) snprintf(expected[expected_count++], sizeof *expected, __VA_ARGS__)

typedef struct operand_text {
    char text[28];
} operand_text;

static operand_text name_operand(int operand)
{
    operand_text name;
    if (operand < LK_AT_RAX)
        snprintf(name.text, sizeof name.text, "%%%cmm%d", a.vector_bytes == 64 ? 'z' : 'y',
                 operand);
    else
        snprintf(name.text, sizeof name.text, "0x%x(%%r%cx%s)", operand % LK_AT_RAX,
                 operand & LK_AT_RCX ? 'c' : 'a', operand & LK_PLUS_RDX ? ",%rdx,1" : "");
    return name;
}

#define NAME(operand) name_operand(operand).text
#define LANE (a.lane_bytes == 4 ? 's' : 'd')

static void write_moves(int to, int from)
{
    lk_x86_load(&a, to, from);
    EXPECT("vmovup%c %s,%s", LANE, NAME(from), NAME(to));
    lk_x86_compute(&a, LK_X86_SQRT, to, 0, from);
    EXPECT("vsqrtp%c %s,%s", LANE, NAME(from), NAME(to));
    if (from < LK_AT_RAX)
        return;
    lk_x86_store(&a, to, from);
    EXPECT("vmovup%c %s,%s", LANE, NAME(to), NAME(from));
    lk_x86_broadcast(&a, to, from);
    EXPECT("vbroadcasts%c %s,%s", LANE, NAME(from), NAME(to));
}

static void write_arithmetic(int to, int x, int y)
{
    static const char *const ops[] = {[LK_X86_AND_NOT] = "andn",
                                      [LK_X86_XOR] = "xor",
                                      [LK_X86_ADD] = "add",
                                      [LK_X86_MUL] = "mul",
                                      [LK_X86_SUB] = "sub",
                                      [LK_X86_DIV] = "div",
                                      [LK_X86_MIN] = "min",
                                      [LK_X86_MAX] = "max",
                                      [LK_X86_MULTIPLY_ADD] = "fmadd213",
                                      [LK_X86_ADD_PRODUCT] = "fmadd231"};
    for (int op = 0; op < LK_COUNT(ops); op++)
        if (ops[op] && (op < LK_X86_MULTIPLY_ADD || a.lane_bytes == 4)) {
            lk_x86_compute(&a, op, to, x, y);
            EXPECT("v%sp%c %s,%s,%s", ops[op], LANE, NAME(y), NAME(x), NAME(to));
        }
}

static void write_choices(int to, int x, int y)
{
    static const char *const predicates[] = {[LK_X86_EQUAL] = "eq",
                                             [LK_X86_LESS] = "lt_oq",
                                             [LK_X86_GREATER] = "gt_oq",
                                             [LK_X86_NOT_EQUAL] = "neq"};
    bool masks = a.vector_bytes == 64;
    for (int p = 0; p < LK_COUNT(predicates); p++)
        if (predicates[p]) {
            lk_x86_compare(&a, p, x, y);
            EXPECT("vcmp%sp%c %s,%s,%s", predicates[p], LANE, NAME(y), NAME(x),
                   masks ? "%k1" : "%ymm15");
        }
    lk_x86_blend(&a, to, x, y);
    if (masks)
        EXPECT("vblendmp%c %s,%s,%s{%%k1}", LANE, NAME(y), NAME(x), NAME(to));
    else
        EXPECT("vblendvp%c %%ymm15,%s,%s,%s", LANE, NAME(y), NAME(x), NAME(to));
}

/* An instruction's line is its address, a tab, and a padded mnemonic before the operands. */
static void compare_with_objdump(void)
{
    char path[] = P_tmpdir "/lockstep-x86-XXXXXX", line[256], mnemonic[32], operands[64], got[96];
    int file = mkstemp(path), count = 0;
    assert_int_equal(write(file, a.code, a.length), a.length);
    close(file);
    snprintf(line, sizeof line, "objdump -D --no-show-raw-insn -b binary -m i386:x86-64 %s", path);
    FILE *listing = popen(line, "r"); /* NOLINT(cert-env33-c) */
    assert_non_null(listing);
    while (fgets(line, sizeof line, listing)) {
        if (!strchr(line, '\t') || sscanf(strchr(line, '\t'), "%31s %63s", mnemonic, operands) != 2)
            continue;
        snprintf(got, sizeof got, "%s %s", mnemonic, operands);
        if (count == expected_count || strcmp(got, expected[count]) != 0)
            break;
        count++;
    }
    int status = pclose(listing);
    unlink(path);
    if (count < expected_count)
        fail_test("objdump reads '%s' for '%s'", line, expected[count]);
    assert_int_equal(status, 0);
}

static void encodings_are_what_objdump_reads(void)
{
    static uint8_t code[MOST_INSTRUCTIONS * LONGEST];
    for (int form = 0; form < 4; form++) {
        a = (lk_assembler){code, .vector_bytes = 32 << form / 2, .lane_bytes = 4 << form % 2};
        expected_count = 0;
        for (int to = 0; to < REGISTERS; to++)
            for (int i = 0; i < REGISTERS + LK_COUNT(places); i++) {
                int y = i < REGISTERS ? i : places[i - REGISTERS], x = (3 * to + i) % REGISTERS;
                write_moves(to, y);
                write_arithmetic(to, x, y);
                write_choices(to, x, y);
            }
        for (int to = 0; a.lane_bytes == 4 && to < REGISTERS; to++) {
            lk_x86_shift_left(&a, to, 23);
            EXPECT("vpslld $0x17,%s,%s", NAME(to), NAME(to));
        }
        LK_EACH (place, places, LK_COUNT(places)) {
            lk_x86_prefetch(&a, *place);
            EXPECT("prefetcht1 %s", NAME(*place));
        }
        compare_with_objdump();
    }
}

int main(void)
{
#ifdef __x86_64__ /* elsewhere, objdump may not know these instructions */
    TEST(encodings_are_what_objdump_reads);
#else
    (void)encodings_are_what_objdump_reads;
#endif
    return run_added_tests();
}

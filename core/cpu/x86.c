#include "core/cpu/x86.h"

enum { MAP_0F = 1, MAP_0F38, MAP_0F3A };
enum { K1 = 1, CONDITION = 15 };

typedef struct encoding {
    int map, opcode;
    int reg, vvvv, rm; /* the operands, by the fields that hold them */
    bool masked;       /* by k1 */
    bool on_integers;
} encoding;

void lk_x86_number(lk_assembler *a, uint64_t number, int count)
{
    for (int i = 0; i < count; i++, a->length++)
        if (a->code)
            a->code[a->length] = (uint8_t)(number >> 8 * i);
}

void lk_x86_bytes(lk_assembler *a, const char *bytes)
{
    while (*bytes)
        lk_x86_number(a, (uint8_t)*bytes++, 1);
}

static bool is_evex(const lk_assembler *a)
{
    return a->vector_bytes == 64;
}

/* A displacement has 32 bits, which EVEX does not scale. */
static void encode_operands(lk_assembler *a, int reg, int rm)
{
    enum { DIRECT = 0xC0, DISPLACED = 0x80, HAS_INDEX = 4, RDX = 2 };
    int base = rm & LK_AT_RCX ? 1 : 0;
    if (rm < LK_AT_RAX) {
        lk_x86_number(a, DIRECT | reg % 8 << 3 | rm % 8, 1);
        return;
    }
    lk_x86_number(a, DISPLACED | reg % 8 << 3 | (rm & LK_PLUS_RDX ? HAS_INDEX : base), 1);
    if (rm & LK_PLUS_RDX)
        lk_x86_number(a, RDX << 3 | base, 1);
    lk_x86_number(a, rm % LK_AT_RAX, 4);
}

static void encode(lk_assembler *a, encoding e)
{
    bool doubles = a->lane_bytes == 8;
    int extensions = (e.reg < 8) << 7 | 1 << 6 | (e.rm < 8 || e.rm >= LK_AT_RAX) << 5 | e.map;
    int source = (15 - e.vvvv) << 3 | 1 << 2 | (doubles || e.on_integers || e.map != MAP_0F);
    if (is_evex(a))
        lk_x86_number(a,
                      0x62 | (extensions | 1 << 4) << 8 | (source | doubles << 7) << 16 |
                          (0x48 | e.masked) << 24,
                      4);
    else
        lk_x86_number(a, 0xC4 | extensions << 8 | source << 16, 3);
    lk_x86_number(a, e.opcode, 1);
    encode_operands(a, e.reg, e.rm);
}

void lk_x86_load(lk_assembler *a, int to, int from)
{
    encode(a, (encoding){MAP_0F, 0x10, to, .rm = from});
}

void lk_x86_store(lk_assembler *a, int from, int to)
{
    encode(a, (encoding){MAP_0F, 0x11, from, .rm = to});
}

void lk_x86_broadcast(lk_assembler *a, int to, int from)
{
    encode(a, (encoding){MAP_0F38, a->lane_bytes == 8 ? 0x19 : 0x18, to, .rm = from});
}

void lk_x86_compute(lk_assembler *a, lk_x86_op op, int to, int x, int y)
{
    encode(a, (encoding){op < LK_X86_MULTIPLY_ADD ? MAP_0F : MAP_0F38, op, to, x, .rm = y});
}

void lk_x86_shift_left(lk_assembler *a, int to, int bits)
{
    encode(a, (encoding){MAP_0F, 0x72, 6, to, to, .on_integers = true});
    lk_x86_number(a, bits, 1);
}

void lk_x86_compare(lk_assembler *a, lk_x86_predicate predicate, int x, int y)
{
    encode(a, (encoding){MAP_0F, 0xC2, is_evex(a) ? K1 : CONDITION, x, .rm = y});
    lk_x86_number(a, predicate, 1);
}

void lk_x86_blend(lk_assembler *a, int to, int otherwise, int then)
{
    if (is_evex(a)) {
        encode(a, (encoding){MAP_0F38, 0x65, to, otherwise, then, .masked = true});
    } else {
        encode(a,
               (encoding){MAP_0F3A, a->lane_bytes == 8 ? 0x4B : 0x4A, to, otherwise, .rm = then});
        lk_x86_number(a, CONDITION << 4, 1);
    }
}

void lk_x86_prefetch(lk_assembler *a, int operand)
{
    lk_x86_bytes(a, "\x0F\x18");
    encode_operands(a, 2, operand); /* prefetcht1 */
}

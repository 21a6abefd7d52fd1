/* Checks the bf16 kernels on this very processor, before any result depends on them. The operands
 * are small integers, so the right sums are exact in any order. */
#include "core/base/half.h"
#include "core/base/random.h"
#include "core/cpu/bf16.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each side ends in a partial square, and the depth, which is odd, takes two slabs. */
enum { LINES = 35, DEPTH = 515 };

typedef struct problem {
    uint16_t by_terms[2][LINES][DEPTH], by_lines[2][DEPTH][LINES];
    int64_t terms[DEPTH];
    float bias[LINES], expected[LINES][LINES];
    float wide[LINES][LINES];
    uint16_t narrow[LINES][LINES];
} problem;

static void pose(problem *p)
{
    for (int term = 0; term < DEPTH; term++) {
        p->terms[term] = term;
        for (int i = 0; i < 2 * LINES; i++)
            p->by_terms[i % 2][i / 2][term] = p->by_lines[i % 2][term][i / 2] =
                lk_to_bf16((float)(lk_philox(0, i, term) % 31) - 15);
    }
    for (int j = 0; j < LINES; j++) {
        p->bias[j] = (float)j;
        for (int i = 0; i < LINES; i++)
            for (int term = 0; term < DEPTH; term++)
                p->expected[i][j] +=
                    lk_from_bf16(p->by_terms[0][i][term]) * lk_from_bf16(p->by_terms[1][j][term]);
    }
}

/* Once with a bias into bf16, and from the other layouts twice into f32. */
static bool solves(const lk_bf16_kernels *kernels, problem *p, char *scratch)
{
    lk_bf16_gemm_args args = {
        LINES, LINES, DEPTH, .c = p->narrow, .c_rows.stride = LINES, .c_dtype = LK_BF16};
    args.bias = p->bias;
    args.a = args.b =
        (lk_bf16_operand){.lines.stride = DEPTH, .terms.table = p->terms, .along_terms = true};
    args.a.data = (uint16_t *)&p->by_terms[0];
    args.b.data = (uint16_t *)&p->by_terms[1];
    lk_bf16_gemm(kernels, &args, scratch);

    args = (lk_bf16_gemm_args){
        LINES, LINES, DEPTH, .c = p->wide, .c_rows.stride = LINES, .c_dtype = LK_F32};
    args.a =
        (lk_bf16_operand){(uint16_t *)&p->by_lines[0], .lines.stride = 1, .terms.stride = LINES};
    args.b =
        (lk_bf16_operand){(uint16_t *)&p->by_lines[1], .lines.stride = 1, .terms.stride = LINES};
    lk_bf16_gemm(kernels, &args, scratch);
    args.accumulate = true;
    lk_bf16_gemm(kernels, &args, scratch);

    bool right = true;
    for (int i = 0; i < LINES; i++)
        for (int j = 0; j < LINES; j++)
            right &= p->narrow[i][j] == lk_to_bf16(p->expected[i][j] + p->bias[j]) &&
                     p->wide[i][j] == 2 * p->expected[i][j];
    return right;
}

lk_status lk_bf16_start(const lk_bf16_kernels *kernels)
{
    static const char advice[] = "LOCKSTEP_ISA=avx512 runs without them";
#ifdef __x86_64__
    if (kernels->needs_permit && syscall(SYS_arch_prctl, LK_REQUEST_STATE, LK_TILE_STATE) != 0)
        return lk_fail(LK_FAILED, "the system refuses AMX's tiles: %s; %s", strerror(errno),
                       advice);
#endif
    lk_scoped_region region = {0};
    problem *p = lk_region_alloc(&region, 1, sizeof *p);
    char *scratch = lk_region_alloc(&region, lk_bf16_gemm_scratch_bytes(), 1);
    if (!p || !scratch)
        return LK_NO_MEMORY;
    pose(p);
    if (!solves(kernels, p, scratch))
        return lk_fail(LK_FAILED, "the bf16 kernels for %s give wrong results here; %s",
                       kernels->name, advice);
    return LK_OK;
}

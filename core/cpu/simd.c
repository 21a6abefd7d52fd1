#include "core/cpu/simd.h"

#include <stdlib.h>
#include <string.h>

extern const lk_simd lk_simd_portable_f32, lk_simd_portable_f64, lk_simd_portable_i64;
extern const lk_simd lk_simd_avx2_f32, lk_simd_avx2_f64, lk_simd_avx2_i64;
extern const lk_simd lk_simd_avx512_f32, lk_simd_avx512_f64, lk_simd_avx512_i64;

/* Each needs all that the one before it needs. */
static const lk_instruction_set sets[] = {
    {"portable", {&lk_simd_portable_f32, &lk_simd_portable_f64, &lk_simd_portable_i64}},
#ifdef __x86_64__
    {"avx2", {&lk_simd_avx2_f32, &lk_simd_avx2_f64, &lk_simd_avx2_i64}},
    {"avx512", {&lk_simd_avx512_f32, &lk_simd_avx512_f64, &lk_simd_avx512_i64}},
#endif
};

static int count_supported(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 3 : 2;
#else
    return 1;
#endif
}

lk_status lk_instruction_set_choose(const lk_instruction_set **set)
{
    const char *wanted = getenv("LOCKSTEP_ISA");
    lk_suggestion suggestion = {.word = wanted ? wanted : ""};
    for (int i = count_supported() - 1; i >= 0; i--) {
        if (!*suggestion.word || strcmp(suggestion.word, sets[i].name) == 0) {
            *set = &sets[i];
            return LK_OK;
        }
        lk_suggestion_offer(&suggestion, sets[i].name);
    }
    return lk_fail(LK_INVALID, "LOCKSTEP_ISA is '%s', but this processor runs only %s",
                   suggestion.word, suggestion.all.text);
}

#include "core/cpu/simd.h"

#include "core/base/debug.h"

#include <stdlib.h>
#include <string.h>

#ifdef LK_HAVE_BF16
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

extern const lk_simd lk_simd_portable_f32, lk_simd_portable_f64, lk_simd_portable_i64;
extern const lk_simd lk_simd_avx2_f32, lk_simd_avx2_f64, lk_simd_avx2_i64;
extern const lk_simd lk_simd_avx512_f32, lk_simd_avx512_f64, lk_simd_avx512_i64;
extern const lk_bf16_kernels lk_bf16_avx512_bf16, lk_bf16_emulated_avx512_bf16;
extern const lk_bf16_kernels lk_bf16_amx, lk_bf16_emulated_amx;

/* Each needs all that the one before it needs. */
static const lk_instruction_set sets[] = {
    {"portable", {&lk_simd_portable_f32, &lk_simd_portable_f64, &lk_simd_portable_i64}, NULL},
#ifdef __x86_64__
    {"avx2", {&lk_simd_avx2_f32, &lk_simd_avx2_f64, &lk_simd_avx2_i64}, NULL},
    {"avx512", {&lk_simd_avx512_f32, &lk_simd_avx512_f64, &lk_simd_avx512_i64}, NULL},
#endif
#ifdef LK_HAVE_BF16
    {"avx512_bf16",
     {&lk_simd_avx512_f32, &lk_simd_avx512_f64, &lk_simd_avx512_i64},
     &lk_bf16_avx512_bf16},
    {"amx", {&lk_simd_avx512_f32, &lk_simd_avx512_f64, &lk_simd_avx512_i64}, &lk_bf16_amx},
#endif
};

static inline int count_sets_with_bf16(void)
{
#ifdef LK_HAVE_BF16
    enum { FEATURES = 7, AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24 }; /* cpuid's leaf, and its edx */
    unsigned unused = 0, edx = 0;
    uint64_t states = 0;
    if (!__builtin_cpu_supports("avx512bf16"))
        return 0;
    __get_cpuid_count(FEATURES, 0, &unused, &unused, &unused, &edx);
    syscall(SYS_arch_prctl, LK_SUPPORTED_STATES, &states); /* none, if it fails */
    return edx & AMX_BF16 && edx & AMX_TILE && states >> LK_TILE_STATE & 1 ? 2 : 1;
#else
    return 0;
#endif
}

static int count_supported(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 3 + count_sets_with_bf16() : 2;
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

const lk_bf16_kernels *lk_bf16_kernels_of(const lk_instruction_set *set)
{
    if (lk_debugging("emulated_amx"))
        return &lk_bf16_emulated_amx;
    return lk_debugging("emulated_avx512_bf16") ? &lk_bf16_emulated_avx512_bf16 : set->bf16;
}

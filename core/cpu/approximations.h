/* The constants of exp, tanh and erf in f32, which simd/exp.inc and the JIT evaluate alike. The
 * polynomials are minimax fits, from the highest power down. Each relative error is below 3.3
 * FLT_EPSILON. SLEEF's erf takes several times as long, which a GELU would feel. */
#ifndef LK_CORE_CPU_APPROXIMATIONS_H
#define LK_CORE_CPU_APPROXIMATIONS_H

#include <math.h>

typedef struct lk_polynomial {
    int terms;
    float coefficients[7];
} lk_polynomial;

/* 2^(n - 1) times 2 exp(r), where x = n ln 2 + r. The halving lets n reach 128, and makes the
 * result 0 below 1.42 times FLT_MIN, near where kernels flush it anyway. */
static const struct {
    float range[2]; /* that x is clamped to */
    float log2_e;
    float rounds; /* a sum with it has 2^(n - 1)'s exponent in its low bits */
    float minus_ln2[2];
    lk_polynomial series;
} lk_exp_fit = {
    {-87.5F, 89},
    (float)M_LOG2E,
    0x1.8p23F + 126,
    {-0x1.62e4p-1F, (float)(0x1.62e4p-1 - M_LN2)},
    {7, {2.76291198e-3F, 1.67374713e-2F, 8.33367798e-2F, 0.33333041F, 0.999999868F, 2, 2}}};

/* x P(x^2) / Q(x^2), which passes 1 where the function rounds to 1, and goes on rising. */
typedef struct lk_rational {
    float range[2], bounds[2]; /* that x and the result are clamped to */
    lk_polynomial p, q;
} lk_rational;

static const lk_rational lk_tanh_fit = {
    {-12, 12},
    {-1, 1},
    {5, {1.34198244e-8F, 2.06612641e-5F, 3.49899616e-3F, 0.133839803F, 1}},
    {5, {7.80473031e-7F, 3.29103852e-4F, 2.58902067e-2F, 0.467173018F, 1}}};

static const lk_rational lk_erf_fit = {
    {-5, 5},
    {-1, 1},
    {6, {2.05010042e-6F, 2.8488104e-4F, 3.76554369e-3F, 5.27485013e-2F, 0.190404758F, 1.12837911F}},
    {6, {3.80917627e-5F, 1.16251758e-3F, 1.49690714e-2F, 0.114108406F, 0.50207454F, 1}}};

#endif

/* Runs a chain of ops over a few vectors at a time, which stay in registers from link to link.
 * Each link is a case of its own, so none is contracted with the next, and all round as in `map`.
 */

INLINE vector vector_sqrt(vector x)
{
#if VECTOR_BYTES == 64
    return sizeof(lane) == 4 ? (vector)_mm512_sqrt_ps((__m512)x)
                             : (vector)_mm512_sqrt_pd((__m512d)x);
#elif VECTOR_BYTES == 32
    return sizeof(lane) == 4 ? (vector)_mm256_sqrt_ps((__m256)x)
                             : (vector)_mm256_sqrt_pd((__m256d)x);
#else
    EACH_LANE (i)
        x[i] = LIBM(sqrt)(x[i]);
    return x;
#endif
}

INLINE vector apply(const lk_scalar_op op, vector a, vector b, vector c)
{
    switch (op) {
    case LK_NEG: return -a;
    case LK_ABS: return (vector)((mask)a & ~(mask)splat(-0.0));
    case LK_SQRT: return vector_sqrt(a);
    case LK_EXP: return vector_exp(a);
    case LK_TANH: return vector_tanh(a);
    case LK_ERF: return vector_erf(a);
    case LK_ADD: return a + b;
    case LK_SUB: return a - b;
    case LK_MUL: return a * b;
    case LK_DIV: return a / b;
    case LK_MAX: return choose((a > b) | (a != a), a, b);
    case LK_MIN: return choose((a < b) | (a != a), a, b);
    case LK_LESS: return choose(a < b, splat(1), splat(0));
    case LK_EQUAL: return choose(a == b, splat(1), splat(0));
    default: return choose(a != 0, b, c);
    }
}

/* `held` is the argument in `position`, and the others are in `x` and `y`. */
INLINE void apply_link(const lk_scalar_op op, const int position, vector *held, const int vectors,
                       const lane *x, const lane *y, int64_t count)
{
    EACH_OF (v, vectors) {
        vector first = load_first(x + v * WIDTH, count);
        vector second = op == LK_SELECT ? load_first(y + v * WIDTH, count) : first;
        held[v] = position == 0   ? apply(op, held[v], first, second)
                  : position == 1 ? apply(op, first, held[v], second)
                                  : apply(op, first, second, held[v]);
    }
}

#define OTHER(i) ((lane *)values[link->others[i]] + (start & link->varies[i]))
#define LINK(op, position) \
    case LK_LINK(op, position): apply_link(op, position, held, vectors, x, OTHER(1), count); break

/* `count` is that of each vector's elements. */
INLINE void run_links(const lk_link *chain, const void *const *values, int64_t start,
                      const int vectors, int64_t count)
{
    vector held[LK_CHAIN_VECTORS] = {0};
    for (const lk_link *link = chain; link->kind != LK_LINK_END; link++) {
        lane *x = OTHER(0);
        switch (link->kind) {
            LINK(LK_ADD, 0);
            LINK(LK_ADD, 1);
            LINK(LK_SUB, 0);
            LINK(LK_SUB, 1);
            LINK(LK_MUL, 0);
            LINK(LK_MUL, 1);
            LINK(LK_DIV, 0);
            LINK(LK_DIV, 1);
            LINK(LK_MAX, 0);
            LINK(LK_MAX, 1);
            LINK(LK_MIN, 0);
            LINK(LK_MIN, 1);
            LINK(LK_LESS, 0);
            LINK(LK_LESS, 1);
            LINK(LK_EQUAL, 0);
            LINK(LK_EQUAL, 1);
            LINK(LK_SELECT, 0);
            LINK(LK_SELECT, 1);
            LINK(LK_SELECT, 2);
            LINK(LK_NEG, 0);
            LINK(LK_ABS, 0);
            LINK(LK_SQRT, 0);
#ifdef LK_LANE_F32
            LINK(LK_EXP, 0);
            LINK(LK_TANH, 0);
            LINK(LK_ERF, 0);
#endif
        case LK_LINK_SQUARE:
            EACH_OF (v, vectors)
                held[v] *= held[v];
            break;
        case LK_LINK_LOAD:
            EACH_OF (v, vectors)
                held[v] = load_first(x + v * WIDTH, count);
            break;
        case LK_LINK_STORE:
            EACH_OF (v, vectors)
                store_first(x + v * WIDTH, held[v], count);
            break;
        default:
            EACH_OF (line, (vectors * VECTOR_BYTES + LK_CACHE_LINE - 1) / LK_CACHE_LINE)
                __builtin_prefetch((char *)x + (int64_t)line * LK_CACHE_LINE, 0, 2);
        }
    }
}

static void run_chain(const lk_link *chain, const void *const *values, int64_t first, int64_t end)
{
    for (; first + LK_CHAIN_VECTORS * WIDTH <= end; first += LK_CHAIN_VECTORS * WIDTH)
        run_links(chain, values, first, LK_CHAIN_VECTORS, WIDTH);
    for (; first < end; first += WIDTH)
        run_links(chain, values, first, 1, end - first);
}

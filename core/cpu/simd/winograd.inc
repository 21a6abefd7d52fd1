/* The transforms of Winograd's F(4x4, 3x3), a vector of channels at a time. In one dimension,
 *
 *   y = A' (G w * B' x)   and so   dw = G' (A dy * B' x),
 *
 * where * multiplies the values of polynomials at 0, +-NEAR, +-FAR and infinity. These points round
 * several times less than the usual 1 and 2 do. */
#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* Lagrange's denominators, which G carries. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

typedef struct line {
    vector at[6];
} line;

INLINE line times_b_transposed(const vector *x)
{
    vector near_even = x[4] - FAR2 * x[2], near_odd = x[3] - FAR2 * x[1];
    vector far_even = x[4] - NEAR2 * x[2], far_odd = x[3] - NEAR2 * x[1];
    return (line){{x[4] - (NEAR2 + FAR2) * x[2] + NEAR2 * FAR2 * x[0], near_even + NEAR * near_odd,
                   near_even - NEAR * near_odd, far_even + FAR * far_odd, far_even - FAR * far_odd,
                   x[5] - (NEAR2 + FAR2) * x[3] + NEAR2 * FAR2 * x[1]}};
}

INLINE line times_a(const vector *y)
{
    vector near_even = y[0] + NEAR2 * y[2], near_odd = y[1] + NEAR2 * y[3];
    vector far_even = y[0] + FAR2 * y[2], far_odd = y[1] + FAR2 * y[3];
    return (line){{y[0], near_even + NEAR * near_odd, near_even - NEAR * near_odd,
                   far_even + FAR * far_odd, far_even - FAR * far_odd, y[3]}};
}

INLINE line times_g(const vector *w)
{
    line y = times_a((vector[]){w[0], w[1], w[2], splat(0)});
    return (line){{AT_ZERO * w[0], AT_NEAR * y.at[1], AT_NEAR * y.at[2], AT_FAR * y.at[3],
                   AT_FAR * y.at[4], w[2]}};
}

INLINE line times_a_transposed(const vector *m)
{
    vector near_even = m[1] + m[2], near_odd = m[1] - m[2];
    vector far_even = m[3] + m[4], far_odd = m[3] - m[4];
    return (line){{m[0] + near_even + far_even, NEAR * near_odd + FAR * far_odd,
                   NEAR2 * near_even + FAR2 * far_even,
                   m[5] + NEAR2 * NEAR * near_odd + FAR2 * FAR * far_odd}};
}

INLINE line times_g_transposed(const vector *m)
{
    line w = times_a_transposed((vector[]){AT_ZERO * m[0], AT_NEAR * m[1], AT_NEAR * m[2],
                                           AT_FAR * m[3], AT_FAR * m[4], splat(0)});
    w.at[2] += m[5];
    return w;
}

INLINE line to_points(const int side, line x)
{
    return side == 6 ? times_b_transposed(x.at) : side == 4 ? times_a(x.at) : times_g(x.at);
}

INLINE line from_points(const int side, line m)
{
    return side == 4 ? times_a_transposed(m.at) : times_g_transposed(m.at);
}

INLINE void spread_square(lk_square_transform t, const int side, const bool bf16)
{
    for (int64_t c = 0; c < t.channels; c += WIDTH) {
        line rows[6], x = {0};
        EACH_OF (i, side) {
            EACH_OF (j, side) {
                const void *position = t.positions[i * side + j];
                x.at[j] = bf16 ? load_bf16((const uint16_t *)position + t.first + c)
                               : load_first((const lane *)position + t.first + c, t.channels - c);
            }
            rows[i] = to_points(side, x);
        }
        lane *point = (lane *)t.points + c;
        EACH_OF (j, 6) {
            EACH_OF (i, side)
                x.at[i] = rows[i].at[j];
            line column = to_points(side, x);
            EACH_OF (i, 6)
                store(point, column.at[i]), point += t.stride;
        }
    }
}

INLINE void gather_square(lk_square_transform t, const int side, const bool bf16)
{
    for (int64_t c = 0; c < t.channels; c += WIDTH) {
        line columns[6], m;
        const lane *point = (lane *)t.points + c;
        EACH_OF (j, 6) {
            EACH_OF (i, 6)
                m.at[i] = load(point), point += t.stride;
            columns[j] = from_points(side, m);
        }
        EACH_OF (i, side) {
            EACH_OF (j, 6)
                m.at[j] = columns[j].at[i];
            line row = from_points(side, m);
            EACH_OF (j, side) {
                void *position = t.positions[i * side + j];
                if (bf16)
                    store_bf16((uint16_t *)position + t.first + c, row.at[j]);
                else
                    store_first((lane *)position + t.first + c, row.at[j], t.channels - c);
            }
        }
    }
}

static void square_to_points(const lk_square_transform *t)
{
    if (t->in_bf16 && t->side == 6)
        spread_square(*t, 6, true);
    else if (t->in_bf16)
        spread_square(*t, 4, true);
    else if (t->side == 6)
        spread_square(*t, 6, false);
    else if (t->side == 4)
        spread_square(*t, 4, false);
    else
        spread_square(*t, 3, false);
}

static void square_from_points(const lk_square_transform *t)
{
    if (t->in_bf16)
        gather_square(*t, 4, true);
    else if (t->side == 4)
        gather_square(*t, 4, false);
    else
        gather_square(*t, 3, false);
}

/* The inner loops for bf16. Compiled for AVX512-BF16 and, with LK_AMX, for AMX; and with
 * LK_EMULATED both again for any processor. The build sets the table's name in LK_BF16_TABLE. */
#include "core/cpu/bf16.h"

#ifdef LK_EMULATED
#include "core/cpu/simd/bf16_emulation.h"
#else
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define EACH_OF(i, count) \
    UNROLLED              \
        for (int i = 0; (i) < (count); (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */
#ifdef LK_EMULATED
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

enum { TILE = 16, TILE_STRIDE = 64 };

INLINE uint32_t first_bits(int64_t count)
{
    return (uint32_t)(((uint64_t)1 << count) - 1);
}

/* Up to 32 elements, as runs of consecutive ones. Element i of a run lies at its origin + i. */
typedef struct runs {
    int count;
    uint32_t masks[LK_SQUARE];
    int64_t origins[LK_SQUARE];
} runs;

static void find_runs(runs *found, lk_bf16_axis offsets, lk_range range)
{
    int64_t start = lk_offset_at(offsets, range.first);
    found->count = 1;
    found->origins[0] = start;
    found->masks[0] = first_bits(range.count);
    if (lk_offset_at(offsets, range.first + range.count - 1) == start + range.count - 1)
        return;
    for (int i = 1; i < range.count; i++) {
        int64_t origin = lk_offset_at(offsets, range.first + i) - i;
        if (origin == found->origins[found->count - 1])
            continue;
        found->masks[found->count - 1] &= first_bits(i);
        found->masks[found->count] = first_bits(range.count) & ~first_bits(i);
        found->origins[found->count++] = origin;
    }
}

/* The runs at index `i` of a range of the other axis, or zeros beyond that range. */
INLINE __m512i load_runs(const uint16_t *data, const runs *r, lk_bf16_axis other, lk_range range,
                         int i)
{
    __m512i x = _mm512_setzero_si512();
    if (i >= range.count)
        return x;
    data += lk_offset_at(other, range.first + i);
    for (int run = 0; run < r->count; run++)
        x = _mm512_mask_loadu_epi16(x, r->masks[run], data + r->origins[run]);
    return x;
}

/* The elements of the first or the second halves of `a` and `b`, in turns. */
INLINE __m512i interleave_16(__m512i a, __m512i b, const int half)
{
    uint16_t order[LK_SQUARE];
    EACH_OF (i, LK_SQUARE)
        order[i] = (uint16_t)(half * TILE + i / 2 + i % 2 * LK_SQUARE);
    return _mm512_permutex2var_epi16(a, _mm512_loadu_si512(order), b);
}

INLINE __m512i interleave_32(__m512i a, __m512i b, const int half)
{
    uint32_t order[TILE];
    EACH_OF (i, TILE)
        order[i] = half * TILE / 2 + i / 2 + i % 2 * TILE;
    return _mm512_permutex2var_epi32(a, _mm512_loadu_si512(order), b);
}

/* Each round rotates the bits of a pair's index by one place, until row and column have swapped. */
static void transpose(uint32_t tile[TILE][TILE])
{
    __m512i rows[TILE], mixed[TILE];
    EACH_OF (i, TILE)
        rows[i] = _mm512_loadu_si512(tile[i]);
    EACH_OF (round, 4) {
        EACH_OF (i, TILE)
            mixed[i] = interleave_32(rows[i / 2], rows[i / 2 + TILE / 2], i % 2);
        EACH_OF (i, TILE)
            rows[i] = mixed[i];
    }
    EACH_OF (i, TILE)
        _mm512_storeu_si512(tile[i], rows[i]);
}

/* Copying along the terms gives A's layout, and interleaving two terms' lines gives B's. */
static void pack(lk_bf16_square *square, lk_side side, const lk_bf16_operand *operand,
                 lk_range lines, lk_range terms)
{
    const lk_bf16_operand x = *operand;
    runs r;
    r.count = 0;
    if (!x.along_terms)
        find_runs(&r, x.lines, lines);
    int64_t end = terms.first + terms.count;
    for (int64_t term = terms.first; term < end; term += LK_SQUARE, square++) {
        lk_range these = lk_range_from(term, LK_SQUARE, end);
        if (x.along_terms) {
            find_runs(&r, x.terms, these);
            for (int i = 0; i < LK_SQUARE; i++)
                _mm512_storeu_si512(square->tiles[i / TILE][i % TILE],
                                    load_runs(x.data, &r, x.lines, lines, i));
        } else {
            for (int pair = 0; pair < TILE; pair++) {
                __m512i even = load_runs(x.data, &r, x.terms, these, 2 * pair);
                __m512i odd = load_runs(x.data, &r, x.terms, these, 2 * pair + 1);
                EACH_OF (half, 2)
                    _mm512_storeu_si512(square->tiles[half][pair], interleave_16(even, odd, half));
            }
        }
        for (int half = 0; half < 2 && x.along_terms != (side == LK_SIDE_A); half++)
            transpose(square->tiles[half]);
    }
}

#ifdef LK_AMX
/* Tiles 0 to 3 are the sums, 4 and 5 are A's, and 6 and 7 are B's. */
static void begin(void)
{
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&config);
}

static void end(void)
{
    _tile_release();
}

static void multiply(lk_square_sums sums, bool accumulate, int64_t rows, const lk_bf16_square *a,
                     const lk_bf16_square *b, int64_t length)
{
    (void)rows;
    __asm__ volatile("" ::: "memory"); /* GCC does not know that loading a tile reads memory */
    if (accumulate) {
        _tile_loadd(0, &sums[0][0], sizeof *sums);
        _tile_loadd(1, &sums[0][TILE], sizeof *sums);
        _tile_loadd(2, &sums[TILE][0], sizeof *sums);
        _tile_loadd(3, &sums[TILE][TILE], sizeof *sums);
    } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    }
    for (int64_t i = 0; i < length; i++) {
        _tile_loadd(4, a[i].tiles[0], TILE_STRIDE);
        _tile_loadd(6, b[i].tiles[0], TILE_STRIDE);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b[i].tiles[1], TILE_STRIDE);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a[i].tiles[1], TILE_STRIDE);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, &sums[0][0], sizeof *sums);
    _tile_stored(1, &sums[0][TILE], sizeof *sums);
    _tile_stored(2, &sums[TILE][0], sizeof *sums);
    _tile_stored(3, &sums[TILE][TILE], sizeof *sums);
}
#else
static void begin(void)
{
}
static void end(void)
{
}

/* Sixteen independent sums cover the latency of two pipes. */
static void multiply(lk_square_sums sums, bool accumulate, int64_t rows, const lk_bf16_square *a,
                     const lk_bf16_square *b, int64_t length)
{
    enum { ROWS = 8 };
    for (int64_t row = 0; row < rows; row += ROWS) {
        __m512 held[ROWS][2];
        EACH_OF (r, ROWS)
            EACH_OF (half, 2)
                held[r][half] =
                    _mm512_maskz_loadu_ps(accumulate ? UINT16_MAX : 0, &sums[row + r][half * TILE]);
        for (int64_t i = 0; i < length; i++) {
            const uint32_t(*lines)[TILE] = &a[i].tiles[row / TILE][row % TILE];
            for (int pair = 0; pair < TILE; pair++)
                EACH_OF (r, ROWS)
                    EACH_OF (half, 2)
                        held[r][half] = _mm512_dpbf16_ps(
                            held[r][half], (__m512bh)_mm512_set1_epi32((int)lines[r][pair]),
                            (__m512bh)_mm512_loadu_si512(b[i].tiles[half][pair]));
        }
        EACH_OF (r, ROWS)
            EACH_OF (half, 2)
                _mm512_mask_storeu_ps(&sums[row + r][half * TILE], UINT16_MAX, held[r][half]);
    }
}
#endif

static void store(const lk_bf16_gemm_args *args, lk_square_sums sums, lk_range rows,
                  lk_range columns)
{
    const lk_bf16_gemm_args p = *args;
    uint32_t mask = first_bits(columns.count);
    uint16_t masks[] = {(uint16_t)mask, (uint16_t)(mask >> TILE)};
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t at = lk_offset_at(p.c_rows, rows.first + i) + columns.first;
        const float *addend = p.accumulate ? (float *)p.c + at
                              : p.bias     ? p.bias + columns.first
                                           : NULL;
        __m512 row[2];
        EACH_OF (half, 2) {
            row[half] = _mm512_maskz_loadu_ps(UINT16_MAX, &sums[i][half * TILE]);
            if (addend)
                row[half] += _mm512_maskz_loadu_ps(masks[half], addend + half * TILE);
            if (p.c_dtype == LK_F32)
                _mm512_mask_storeu_ps((float *)p.c + at + half * TILE, masks[half], row[half]);
        }
        if (p.c_dtype == LK_BF16)
            _mm512_mask_storeu_epi16((uint16_t *)p.c + at, mask,
                                     (__m512i)_mm512_cvtne2ps_pbh(row[1], row[0]));
    }
}

const lk_bf16_kernels LK_BF16_TABLE = {
    .name = LK_BF16_NAME,
#ifdef LK_AMX
    .beats_winograd = true,
#endif
#if defined(LK_AMX) && !defined(LK_EMULATED)
    .needs_permit = true,
#endif
#ifdef LK_EMULATED
    .fewest = 1, /* so that the smallest tests come this way too */
#else
    .fewest = TILE,
#endif
    .pack = pack,
    .multiply = multiply,
    .begin = begin,
    .end = end,
    .store = store,
};

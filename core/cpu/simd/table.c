/* Compiled once for each instruction set and lane. The build sets LK_LANE_F32, LK_LANE_F64 or
 * LK_LANE_I64, and the table's name in LK_SIMD_TABLE. */
#include "core/cpu/simd/vector.h"

#include "core/cpu/simd/convert.inc"
#include "core/cpu/simd/map.inc"
#include "core/cpu/simd/rows.inc"
#ifndef LK_LANE_I64
#include "core/cpu/simd/chain.inc"
#include "core/cpu/simd/depthwise.inc"
#include "core/cpu/simd/gemm.inc"
#include "core/cpu/simd/pool.inc"
#include "core/cpu/simd/softmax.inc"
#endif
#ifdef LK_LANE_F32
#include "core/cpu/simd/winograd.inc"
#endif

const lk_simd LK_SIMD_TABLE = {
    .size = sizeof(lane),
    .width = WIDTH,
    .map = map,
    .fold = fold,
    .load = load_lanes,
    .store = store_lanes,
    .copy_rows = copy_rows,
    .scatter = scatter,
#ifndef LK_LANE_I64
    .panel_width = PANEL_WIDTH,
    .run_chain = run_chain,
    .pack = pack,
    .multiply = multiply,
    .multiply_depthwise = multiply_depthwise,
    .softmax = softmax,
    .softmax_gradient = softmax_gradient,
    .pool = pool,
#endif
#ifdef LK_LANE_F32
    .to_points = square_to_points,
    .from_points = square_from_points,
#endif
};

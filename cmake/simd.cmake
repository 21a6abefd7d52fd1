# Compiles core/cpu/simd/table.c for each instruction set and lane. The program picks among them
# when it starts, so one binary runs at full speed on every node of a mixed cluster.

set(instruction_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
endif()

set(optimisation -O3)
if(LOCKSTEP_SANITIZE)
  set(optimisation -O1) # or the checked, unrolled kernels take minutes to compile
endif()
if(LOCKSTEP_SANITIZE MATCHES fuzzer)
  set(optimisation -O0 -fno-sanitize=fuzzer-no-link,undefined) # they parse nothing
endif()

foreach(set IN LISTS instruction_sets)
  foreach(lane f32 f64 i64)
    set(table lk_simd_${set}_${lane})
    string(TOUPPER ${lane} upper_lane)
    add_library(${table} OBJECT core/cpu/simd/table.c)
    target_link_libraries(${table} PRIVATE lockstep_settings lockstep_with_sleef)
    target_compile_definitions(${table} PRIVATE LK_SIMD_TABLE=${table} LK_LANE_${upper_lane})
    target_compile_options(${table} PRIVATE
      ${flags_${set}} -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math
      ${optimisation})
    target_sources(lockstep_library PRIVATE $<TARGET_OBJECTS:${table}>)
  endforeach()
endforeach()

# core/cpu/simd/bf16.c, for the instructions that the compiler knows, and emulated for the tests.
set(bf16_sets emulated_avx512_bf16 emulated_amx)
set(flags_emulated_avx512_bf16 -DLK_EMULATED -Wno-psabi)
set(flags_emulated_amx ${flags_emulated_avx512_bf16} -DLK_AMX)
set(flags_avx512_bf16 ${flags_avx512} -mavx512bf16)
set(flags_amx ${flags_avx512_bf16} -mamx-tile -mamx-bf16 -DLK_AMX)

include(CheckCSourceCompiles)
check_c_source_compiles([[
  #include <immintrin.h>
  __attribute__((target("amx-tile,amx-bf16"))) int main(void) { _tile_dpbf16ps(0, 1, 2); }
  ]] LOCKSTEP_HAVE_BF16)
if(LOCKSTEP_HAVE_BF16)
  list(APPEND bf16_sets avx512_bf16 amx)
  set_property(SOURCE core/cpu/simd.c APPEND PROPERTY COMPILE_DEFINITIONS LK_HAVE_BF16)
elseif(avx512 IN_LIST instruction_sets)
  message(STATUS "Building without bf16 instructions, which need GCC 11 or Clang 12")
endif()

foreach(set IN LISTS bf16_sets)
  set(table lk_bf16_${set})
  add_library(${table} OBJECT core/cpu/simd/bf16.c)
  target_link_libraries(${table} PRIVATE lockstep_settings)
  target_compile_definitions(${table} PRIVATE LK_BF16_TABLE=${table} LK_BF16_NAME="${set}")
  target_compile_options(${table} PRIVATE ${flags_${set}} ${optimisation})
  target_sources(lockstep_library PRIVATE $<TARGET_OBJECTS:${table}>)
endforeach()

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

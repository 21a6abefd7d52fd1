# One executable and one CTest test for each test_*.c. That of core/plan/test_fusion.c is core_fusion.

add_subdirectory(mock)
if(TARGET gpu_mock)
  set(gpu_environment LOCKSTEP_MOCK=$<TARGET_FILE:gpu_mock> LOCKSTEP_CACHE=${PROJECT_BINARY_DIR}/kernels)
endif()

# Makes a test run with the device cuda, on the mock. CTest names it as not run if there is none.
function(run_on_mock name)
  set_property(TEST ${name} APPEND PROPERTY LABELS mock)
  if(TARGET gpu_mock)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
      LOCKSTEP_TEST_DEVICE=cuda LOCKSTEP_DEBUG=strict,no_self_test
      LOCKSTEP_NVIDIA_LIBRARY=$<TARGET_FILE:gpu_mock> ${gpu_environment})
  else()
    set_property(TEST ${name} PROPERTY DISABLED TRUE)
  endif()
endfunction()

if(PKG_CONFIG_FOUND)
  pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
endif()
if(CMOCKA_FOUND)
  file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
  add_library(test_support STATIC ${support_sources})
  target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_definitions(test_support PUBLIC _GNU_SOURCE)
  target_compile_options(test_support PUBLIC -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  target_link_libraries(test_support PUBLIC lockstep_library PkgConfig::CMOCKA m)

  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
  foreach(source IN LISTS test_sources)
    string(REGEX REPLACE "(/.*)?/test_(.*)\\.c$" "_\\2" name ${source})
    add_executable(test_${name} ${source})
    target_link_libraries(test_${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 600)
  endforeach()

  # Each graph costs a compilation on the mock. Where these patterns choose a sample, which has every
  # family of kernels, all of the program runs only in the configuration `exhaustive`.
  set(sample_core_attention "equal_scores*|shapes_that*")
  set(sample_core_fusion "poisoned*")
  set(sample_core_ops "reference: @(atan2|concat in*|largest of the outer*|cross-entropy|normalize a masked*\
|normalize a layer|matmul of transposed*|scatter max|gather|attention, causal and*|scan from*\
|conv 2-D, strided*|conv 2-D, depthwise|transposed conv 2-D*|* pool 2-D*)")
  set(sample_core_reductions "!(reductions_around*)")
  set(sample_core_scan "cost: gated|a_*")
  set(sample_core_second_derivatives "*: @(softmax|scatter max|conv 2-D|max pool 2-D)")
  set(sample_core_windows "conv_of_many*|a_*|nan_wins*")
  list(FILTER test_sources INCLUDE REGEX "^core/")
  list(FILTER test_sources EXCLUDE REGEX "^core/cpu/")
  list(TRANSFORM test_sources REPLACE "/.*/test_(.*)\\.c$" "_\\1")
  foreach(name IN LISTS test_sources)
    add_test(NAME ${name}.mock COMMAND test_${name})
    run_on_mock(${name}.mock)
    if(DEFINED sample_${name})
      set_property(TEST ${name}.mock APPEND PROPERTY ENVIRONMENT "LOCKSTEP_TEST_FILTER=${sample_${name}}")
      add_test(NAME ${name}.all.mock COMMAND test_${name} CONFIGURATIONS exhaustive)
      run_on_mock(${name}.all.mock)
    endif()
  endforeach()
  set_property(TEST core_ops.mock core_launch_configs.mock core_scalars.mock
    APPEND PROPERTY ENVIRONMENT MOCK_GENERATES=1)
  # On a small card, each block of a kernel takes several turns.
  add_test(NAME core_launch_configs.small.mock COMMAND test_core_launch_configs)
  set_property(TEST core_launch_configs.small.mock PROPERTY ENVIRONMENT MOCK_PROCESSORS=2)
  run_on_mock(core_launch_configs.small.mock)
  target_include_directories(test_io_checkpoint SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
  target_include_directories(test_dist_allocations SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
  target_link_options(test_dist_allocations PRIVATE LINKER:--wrap=calloc,--wrap=realloc,--wrap=posix_memalign)
  target_compile_definitions(test_dist_allocations PRIVATE FIRST_RELEASE="${CMAKE_CURRENT_SOURCE_DIR}/first_release")

  foreach(name library_tensor library_steps)
    target_link_options(test_${name} PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign)
  endforeach()
  target_link_libraries(test_library_steps PRIVATE MPI::MPI_C)
  foreach(name library_steps library_weights)
    add_test(NAME ${name}.ranks
      COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -n 3 $<TARGET_FILE:test_${name}>)
    set_tests_properties(${name}.ranks PROPERTIES LABELS unit TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  endforeach()
  add_test(NAME library_steps.mock COMMAND test_library_steps)
  set_property(TEST library_steps.mock PROPERTY ENVIRONMENT LOCKSTEP_TEST_FILTER=memory_of_the_gpu*)
  run_on_mock(library_steps.mock)
  set_property(TEST library_context PROPERTY ENVIRONMENT MOCK_GPUS=2)
  run_on_mock(library_context)

  if(LOCKSTEP_SANITIZE MATCHES fuzzer)
    add_executable(libfuzzer io/libfuzzer.c)
    target_link_libraries(libfuzzer PRIVATE test_support -fsanitize=fuzzer)
  endif()

  add_executable(test_dist_collectives dist/comm/collectives.c)
  target_link_libraries(test_dist_collectives PRIVATE test_support MPI::MPI_C)
  add_test(NAME dist_collectives
    COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -n 11 $<TARGET_FILE:test_dist_collectives>)
  set_tests_properties(dist_collectives PROPERTIES LABELS unit TIMEOUT 600 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

  # It passes gigabytes between two ranks, which would take the sanitizers too long.
  if(NOT LOCKSTEP_SANITIZE)
    add_executable(test_dist_long_arrays dist/comm/long_arrays.c)
    target_link_libraries(test_dist_long_arrays PRIVATE test_support)
    add_test(NAME dist_long_arrays CONFIGURATIONS exhaustive
      COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe -n 2 $<TARGET_FILE:test_dist_long_arrays>)
    set_tests_properties(dist_long_arrays PROPERTIES LABELS unit TIMEOUT 600)
  endif()
else()
  message(STATUS "cmocka was not found, so the unit tests are left out")
endif()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end/CMakeLists.txt)
  add_subdirectory(end_to_end)
endif()

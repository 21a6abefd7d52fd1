# Each test_TOPIC.py is the CTest test end_to_end.TOPIC. One that skips anything counts as skipped.

# The first python3 on PATH is often not the one that the system's packages are for.
string(REPLACE ":" ";" folders "$ENV{PATH}:/usr/bin")
list(TRANSFORM folders APPEND /python3 OUTPUT_VARIABLE candidates)
foreach(python IN LISTS LOCKSTEP_TEST_PYTHON candidates)
  execute_process(COMMAND ${python} -c "import h5py, numpy, pytest, yaml"
    RESULT_VARIABLE lacking OUTPUT_QUIET ERROR_QUIET)
  if(lacking EQUAL 0)
    set(LOCKSTEP_TEST_PYTHON ${python} CACHE FILEPATH "Runs the end-to-end tests" FORCE)
    set(pytest ${python} -B -m pytest -q)
    break()
  endif()
endforeach()
if(NOT pytest)
  set(reason "Skipping the end-to-end tests: no python3 has pytest, h5py, numpy and yaml")
  message(WARNING ${reason})
  set(pytest sh -c "echo '${reason}' && exit 77")
endif()

set(exhaustive_topics published python_install torch_fine_tuning)

# Loading HDF5 and OpenBLAS, and 30 libraries behind them, is a third of a short launch. The topics
# that depend on what is loaded, or on the command's name, always run the command as it is installed.
option(LOCKSTEP_TEST_STATIC "Run most tests on a command with libhdf5.a and libopenblas.a" OFF)
set(dynamic_topics command_line containers cuda_start doctor help launchers launching library manual
  memory_check summary summary_memory watching)
if(LOCKSTEP_TEST_STATIC)
  set(archives ${HDF5_C_HL_LIBRARIES} ${HDF5_C_LIBRARIES} ${openblas_LIBRARY})
  list(FILTER archives INCLUDE REGEX "/lib(hdf5|openblas)[^/]*$")
  list(TRANSFORM archives REPLACE "\\.so$" .a)
  add_executable(lockstep_for_tests $<TARGET_OBJECTS:lockstep>)
  target_link_libraries(lockstep_for_tests PRIVATE lockstep_library ${archives} m)
  set_property(TARGET lockstep_for_tests PROPERTY RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

function(add_end_to_end_test name)
  set(command lockstep)
  if(LOCKSTEP_TEST_STATIC AND NOT name IN_LIST dynamic_topics)
    set(command lockstep_for_tests)
  endif()
  if(name IN_LIST exhaustive_topics OR name MATCHES "\\.all\\.mock$")
    set(only CONFIGURATIONS exhaustive)
  endif()
  add_test(NAME end_to_end.${name} COMMAND ${pytest} ${ARGN} ${only}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(end_to_end.${name} PROPERTIES
    LABELS end_to_end COST 1 TIMEOUT 600 SKIP_RETURN_CODE 77
    ENVIRONMENT "LOCKSTEP_BINARY=$<TARGET_FILE:${command}>;LOCKSTEP_MPIRUN=${MPIEXEC_EXECUTABLE};${gpu_environment}")
endfunction()

function(add_label label)
  list(TRANSFORM ARGN PREPEND end_to_end.)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS ${label})
endfunction()

file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS test_*.py)
list(REMOVE_ITEM files test_conformance.py)
list(FILTER files EXCLUDE REGEX "^test_torch_")
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "\\1" topic ${file})
  add_end_to_end_test(${topic} ${file})
endforeach()
add_end_to_end_test(conformance.f32 test_conformance.py -k "one_rank and f32")
add_end_to_end_test(conformance.types test_conformance.py -k "one_rank and not f32")
add_end_to_end_test(conformance.instruction_sets test_conformance.py -k instruction_set)
add_end_to_end_test(conformance.others test_conformance.py -k "not one_rank and not instruction_set")

# Debian's PyTorch is too old for from_torch, so these have a Python of their own.
set(LOCKSTEP_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/build-torch/bin/python
  CACHE FILEPATH "Runs the tests of from_torch; scripts/install-torch makes the default")
function(add_torch_test topic)
  set(pytest ${CMAKE_CURRENT_SOURCE_DIR}/with_torch ${LOCKSTEP_TORCH_PYTHON})
  add_end_to_end_test(${topic} test_${topic}.py)
  add_label(unsanitized ${topic})
endfunction()
foreach(topic torch_architectures torch_conversion torch_fine_tuning torch_ops)
  add_torch_test(${topic})
endforeach()

# What .ci/run gives the sanitizers beside the unit tests: every layer, and the parsers.
add_label(sanitize conformance.f32 bad_input bad_models checkpoints files import import_csv safetensors
  netcdf ragged recompute tiles variables)
add_label(unsanitized library published) # other projects do not link a sanitizer; too large
add_label(unsanitized model_file python_imports python_install python_network python_ranks python_train)
add_label(mock cuda cuda_fallbacks cuda_large cuda_plans cuda_start gpu_check)

set_property(TEST end_to_end.python_install PROPERTY TIMEOUT 1800) # it builds Lockstep twice

set(through_ctypes end_to_end.tensors end_to_end.onnx_layers)
set_property(TEST ${through_ctypes} APPEND PROPERTY ENVIRONMENT LOCKSTEP_LIBRARY=$<TARGET_FILE:lockstep_shared>)
if(LOCKSTEP_SANITIZE) # Python must load the sanitizer first, and other projects do not link it
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
    OUTPUT_VARIABLE sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
  set_property(TEST ${through_ctypes} APPEND PROPERTY ENVIRONMENT
    LD_PRELOAD=${sanitizer} ASAN_OPTIONS=detect_leaks=0 LOCKSTEP_TEST_SEEDS=0:20)
endif()

# On the mock every kernel of a case goes through NVRTC, and runs on the host. Tests whose names end in
# .all.mock are exhaustive, and this is their sample.
set(sample basic/resnet-f16 derivatives/burgers-f32 formula/message_passing-f32
  grids/spectral1d-f32 losses/lamb-f64 sequence/embedding-f32 sequence/gpt-bf16 sequence/lstm_masked-f32
  vision/unet-bf16)
list(TRANSFORM sample REPLACE ".+" "test_conformance.py::test_one_rank[\\0]")
add_end_to_end_test(conformance.mock ${sample})
add_end_to_end_test(recompute.mock test_recompute.py -k "lstm_masked-f32 or gpt-bf16")
add_end_to_end_test(sharding.mock test_sharding.py -k one_row-f32)
run_on_mock(end_to_end.sharding.mock)
run_on_mock(end_to_end.conformance.mock)
run_on_mock(end_to_end.recompute.mock)

# The tests that wait come first, while .ci/run has other work, and then the long ones.
function(set_cost cost)
  list(TRANSFORM ARGN PREPEND end_to_end.)
  set_property(TEST ${ARGN} PROPERTY COST ${cost})
endfunction()
set_cost(3 cuda hosts run_lock stalls stopping)
set_cost(2 conformance.f32 conformance.mock conformance.types cuda_fallbacks cuda_start ranks
  torch_architectures torch_conversion torch_ops)

file(GLOB groups RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/../cases LIST_DIRECTORIES true ../cases/*)
list(REMOVE_ITEM groups README.md)
foreach(group IN LISTS groups)
  add_end_to_end_test(conformance.${group}.all.mock test_conformance.py::test_one_rank -k "${group}/ and f32")
  run_on_mock(end_to_end.conformance.${group}.all.mock)
  foreach(topic recompute sharding)
    add_end_to_end_test(${topic}.${group}.all.mock test_${topic}.py -k "${group}/ and f32")
    run_on_mock(end_to_end.${topic}.${group}.all.mock)
    set_property(TEST end_to_end.${topic}.${group}.all.mock PROPERTY TIMEOUT 1800)
  endforeach()
endforeach()

# In 16 bits cuDNN has other engines, and its fused attention.
file(GLOB_RECURSE jobs RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/../cases ../cases/job.yaml)
foreach(layer conv attention)
  set(tests "")
  foreach(job IN LISTS jobs)
    file(STRINGS ../cases/${job} lines REGEX "type: ${layer}")
    if(lines)
      string(REGEX REPLACE "(.*)/job.yaml" "test_conformance.py::test_one_rank[\\1-bf16]" test ${job})
      list(APPEND tests ${test})
    endif()
  endforeach()
  add_end_to_end_test(conformance.${layer}.bf16.all.mock ${tests})
  run_on_mock(end_to_end.conformance.${layer}.bf16.all.mock)
endforeach()
add_end_to_end_test(conformance.types.all.mock test_conformance.py::test_one_rank
  -k "(basic/resnet or sequence/gpt) and (f64 or -f16)")
run_on_mock(end_to_end.conformance.types.all.mock)

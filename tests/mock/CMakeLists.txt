# The mock for a GPU; see mock.h. It needs NVIDIA's libraries, and Clang to run.

if(NOT LOCKSTEP_CUDA_INCLUDE_DIRS)
  return()
endif()
find_program(MOCK_COMPILER NAMES clang++-14 clang++) # which takes 0.6 of the time of g++
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib lib64)
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_ROOT PATH_SUFFIXES lib lib64)
if(NOT (MOCK_COMPILER AND CUDNN_LIBRARY AND NCCL_LIBRARY AND NCCL_INCLUDE_DIR AND CUDA_nvrtc_LIBRARY
        AND CUDA_cublasLt_LIBRARY))
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_custom_command(OUTPUT host_prelude.c VERBATIM
  COMMAND ${CMAKE_COMMAND} -DINPUTS=${CMAKE_CURRENT_SOURCE_DIR}/host.cuh -DNAME=host_prelude
          -DOUTPUT=host_prelude.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS host.cuh)
add_library(gpu_mock SHARED ${sources} host_prelude.c ${PROJECT_SOURCE_DIR}/core/base/tensor.c)
target_include_directories(gpu_mock PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(gpu_mock SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})
target_compile_definitions(gpu_mock PRIVATE _GNU_SOURCE
  HOST_COMPILER="${MOCK_COMPILER}" HOST_LINKER="${CMAKE_LINKER}" HOST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/compiled")
target_compile_options(gpu_mock PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)

# What the mock does not define is found in the real libraries behind it.
target_link_options(gpu_mock PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic-functions)
target_link_libraries(gpu_mock PRIVATE
  ${CUDA_nvrtc_LIBRARY} ${CUDA_cublasLt_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY} MPI::MPI_C ${CMAKE_DL_LIBS} m)

# cuDNN opens the driver by this name, to load the kernels that it compiles.
set_target_properties(gpu_mock PROPERTIES NO_SONAME ON)
target_link_options(gpu_mock PRIVATE LINKER:-soname,libcuda.so.1)

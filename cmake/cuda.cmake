# The CUDA back end needs NVIDIA's headers to build, and nothing of NVIDIA's to link: it loads the
# libraries at run time, so one binary serves nodes with GPUs and without.

option(LOCKSTEP_CUDA "Build the CUDA back end, if the toolkit and cuDNN are found" ON)
option(LOCKSTEP_FUSED_ATTENTION "Build cuDNN's fused attention, which needs its front end" ON)
if(LOCKSTEP_CUDA)
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(LOCKSTEP_CUDA AND CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
endif()

if(NOT (LOCKSTEP_CUDA AND CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR))
  message(STATUS "Building for CPUs only; the CUDA back end needs the CUDA toolkit 12.3 or later, and cuDNN 9")
  target_sources(lockstep_library PRIVATE core/cuda/absent.c)
  return()
endif()

# The text that every generated kernel begins with.
set(prelude core/cuda/kernels/base.cuh core/base/half.h core/base/random.h core/cuda/kernels/elements.cuh
            core/cuda/kernels/program.cuh core/cuda/kernels/plain.cuh core/cuda/kernels/scatter.cuh)
add_custom_command(OUTPUT cuda_prelude.c VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DINPUTS=${prelude}" -DNAME=lk_cuda_prelude
          -DOUTPUT=${PROJECT_BINARY_DIR}/cuda_prelude.c -P cmake/embed.cmake
  DEPENDS ${prelude} cmake/embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

file(GLOB cuda_sources CONFIGURE_DEPENDS core/cuda/*.c)
list(FILTER cuda_sources EXCLUDE REGEX "absent[.]c$")
target_sources(lockstep_library PRIVATE ${cuda_sources} ${PROJECT_BINARY_DIR}/cuda_prelude.c)
set(LOCKSTEP_CUDA_INCLUDE_DIRS ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(lockstep_library PRIVATE
  LK_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR} LK_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
if(NCCL_INCLUDE_DIR)
  list(APPEND LOCKSTEP_CUDA_INCLUDE_DIRS ${NCCL_INCLUDE_DIR})
  target_compile_definitions(lockstep_library PRIVATE LK_HAVE_NCCL)
else()
  message(STATUS "NCCL was not found, so GPUs will sum through MPI")
endif()
target_include_directories(lockstep_library SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS})

find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS ENV CUDNN_FRONTEND_ROOT ${PROJECT_SOURCE_DIR}/build-frontend PATH_SUFFIXES include)
if(NOT (LOCKSTEP_FUSED_ATTENTION AND CUDNN_FRONTEND_INCLUDE_DIR))
  if(LOCKSTEP_FUSED_ATTENTION)
    message(WARNING "cuDNN's front end was not found, so attention on GPUs will be slow. Run\n"
      "  pip install --no-deps --target build-frontend nvidia-cudnn-frontend==1.35.1\n"
      "in ${PROJECT_SOURCE_DIR} and configure again, or pass -DLOCKSTEP_FUSED_ATTENTION=OFF.")
  endif()
  target_sources(lockstep_library PRIVATE core/cuda/flash_absent.c)
  return()
endif()
enable_language(CXX)
add_library(lockstep_flash OBJECT core/cuda/flash.cpp)
set_target_properties(lockstep_flash PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
target_include_directories(lockstep_flash PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(lockstep_flash SYSTEM PRIVATE ${LOCKSTEP_CUDA_INCLUDE_DIRS} ${CUDNN_FRONTEND_INCLUDE_DIR})
# It only runs while plans are made and captured, and optimising it takes minutes.
target_compile_options(lockstep_flash PRIVATE -O0 -g0 -fPIC -fvisibility=hidden $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>
  -Wall -Wextra $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
target_sources(lockstep_library PRIVATE $<TARGET_OBJECTS:lockstep_flash>)
target_compile_definitions(lockstep_library PRIVATE LK_HAVE_CUDNN_FRONTEND)

# The CUDA back end needs NVIDIA's headers to build, and nothing of NVIDIA's to link: it loads the
# libraries at run time, so one binary serves nodes with GPUs and without.

option(LOCKSTEP_CUDA "Build the CUDA back end, if the toolkit and cuDNN are found" ON)
if(LOCKSTEP_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(LOCKSTEP_CUDA AND CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
endif()

if(NOT (LOCKSTEP_CUDA AND CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR))
  message(STATUS "Building for CPUs only; the CUDA back end needs the CUDA toolkit 12 or later, and cuDNN 9")
  target_sources(lockstep_library PRIVATE core/cuda/absent.c)
  return()
endif()
target_sources(lockstep_library PRIVATE core/cuda/absent.c)

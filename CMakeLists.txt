cmake_minimum_required(VERSION 3.18)
project(lockstep VERSION 0.1.0 LANGUAGES C DESCRIPTION "Data-parallel training of neural networks")
string(COMPARE EQUAL ${CMAKE_SOURCE_DIR} ${PROJECT_SOURCE_DIR} is_top_level)

option(LOCKSTEP_WERROR "Treat compiler warnings in the source as errors" OFF)
option(LOCKSTEP_TESTS "Build the tests, if cmocka is found" ${is_top_level})
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(is_top_level)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
  else()
    add_compile_options(-O2)
  endif()
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

include(cmake/dependencies.cmake)

# What all of the source is compiled with.
add_library(lockstep_settings INTERFACE)
target_include_directories(lockstep_settings INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(lockstep_settings INTERFACE _GNU_SOURCE LK_VERSION="${PROJECT_VERSION}")
target_compile_options(lockstep_settings INTERFACE -fPIC -fvisibility=hidden
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)

file(GLOB sources CONFIGURE_DEPENDS core/*/*.c nn/*/*.c io/*/*.c dist/*/*.c)
list(FILTER sources EXCLUDE REGEX "/core/cuda/[^/]*$") # which cmake/cuda.cmake chooses from
add_library(lockstep_library STATIC ${sources})
target_include_directories(lockstep_library PUBLIC include)
target_link_libraries(lockstep_library PRIVATE lockstep_settings lockstep_dependencies ${CMAKE_DL_LIBS} m)
set_source_files_properties(dist/comm/sums.c PROPERTIES COMPILE_OPTIONS "-ftree-vectorize;-funroll-loops")
set_source_files_properties(dist/comm/launcher.c PROPERTIES COMPILE_DEFINITIONS LK_MPIEXEC="${MPIEXEC_EXECUTABLE}")
target_link_options(lockstep_library INTERFACE LINKER:--build-id) # which ranks compare

foreach(name PNG JPEG ZIP)
  string(TOLOWER ${name} library)
  if(TARGET lockstep_with_${library})
    set_property(SOURCE io/import/image.c io/import/stream.c APPEND PROPERTY COMPILE_DEFINITIONS LK_HAS_LIB${name})
  endif()
endforeach()
include(cmake/simd.cmake)
include(cmake/cuda.cmake)
include(cmake/report.cmake)

file(GLOB launch_sources CONFIGURE_DEPENDS launch/*.c)
add_executable(lockstep ${launch_sources})
target_link_libraries(lockstep PRIVATE lockstep_settings lockstep_library m)

include(cmake/package.cmake)
if(is_top_level)
  include(cmake/python.cmake)
endif()

add_executable(latency EXCLUDE_FROM_ALL bench/latency.c)
target_link_libraries(latency PRIVATE lockstep_settings lockstep_library)
add_executable(lockstep_serial EXCLUDE_FROM_ALL bench/threads.c ${launch_sources})
target_link_libraries(lockstep_serial PRIVATE lockstep_settings lockstep_library m)
target_link_options(lockstep_serial PRIVATE LINKER:--wrap=lk_thread_pool_run,--wrap=lk_compiled_plan_walk)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples/library EXCLUDE_FROM_ALL) # for the linter; a test builds them when installed
endif()
include(cmake/generated.cmake)

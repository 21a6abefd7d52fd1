# A site provides MPI and HDF5. Each other library is found, or else built from a pinned archive and
# linked statically. Sources use one through the target lockstep_with_NAME, or all through
# lockstep_dependencies.

set(LOCKSTEP_FETCH missing CACHE STRING "Which of the small libraries to build: missing, all or none")
set(LOCKSTEP_ARCHIVES ${PROJECT_BINARY_DIR}/archives CACHE PATH "Their archives are here, or are downloaded to here")
if(NOT LOCKSTEP_FETCH MATCHES "^(missing|all|none)$")
  message(FATAL_ERROR "LOCKSTEP_FETCH must be missing, all or none, not ${LOCKSTEP_FETCH}")
endif()
if(POLICY CMP0135) # with other times on its files, hwloc's makefile would ask for automake
  set(keep_times DOWNLOAD_EXTRACT_TIMESTAMP ON)
endif()
include(CheckCSourceCompiles)
include(ExternalProject)
include(GNUInstallDirs)
include(cmake/archives.cmake)

find_package(Threads REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(HDF5 1.10.2 REQUIRED COMPONENTS C HL)
find_package(PkgConfig QUIET)

set(site_libraries ${HDF5_C_HL_LIBRARIES} ${HDF5_C_LIBRARIES} ${MPI_C_LIBRARIES}) # as plain flags
set(site_headers ${HDF5_INCLUDE_DIRS} ${MPI_C_INCLUDE_DIRS})
set(fetched_libraries "")
add_library(lockstep_dependencies INTERFACE)
target_include_directories(lockstep_dependencies SYSTEM INTERFACE ${HDF5_INCLUDE_DIRS})
target_link_libraries(lockstep_dependencies INTERFACE
  ${HDF5_C_HL_LIBRARIES} ${HDF5_C_LIBRARIES} MPI::MPI_C Threads::Threads)

# Many sites have no pkg-config file for a library, or nothing else.
macro(use_site_library name module header)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(pc_${name} QUIET ${module})
  endif()
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${pc_${name}_INCLUDE_DIRS} PATH_SUFFIXES ${module})
  find_library(${name}_LIBRARY ${name} HINTS ${pc_${name}_LIBRARY_DIRS})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(lockstep_with_${name} INTERFACE)
    target_include_directories(lockstep_with_${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
    target_link_libraries(lockstep_with_${name} INTERFACE ${${name}_LIBRARY})
    target_link_libraries(lockstep_dependencies INTERFACE lockstep_with_${name})
    list(APPEND site_libraries ${${name}_LIBRARY})
    list(APPEND site_headers ${${name}_INCLUDE_DIR})
  endif()
endmacro()

# The other arguments are for ExternalProject_Add, and must install lib/libNAME.a.
macro(build_library name license)
  message(STATUS "Building ${${name}_archive}, from ${LOCKSTEP_ARCHIVES} or else ${${name}_url}")
  set(prefix ${PROJECT_BINARY_DIR}/fetched/${name})
  set(source ${${name}_url})
  if(EXISTS ${LOCKSTEP_ARCHIVES}/${${name}_archive})
    set(source ${LOCKSTEP_ARCHIVES}/${${name}_archive})
  endif()
  ExternalProject_Add(lockstep_build_${name} PREFIX ${prefix} SOURCE_DIR ${prefix}/source
    URL ${source} URL_HASH SHA256=${${name}_sha256} TLS_VERIFY ON
    DOWNLOAD_DIR ${LOCKSTEP_ARCHIVES} DOWNLOAD_NAME ${${name}_archive} ${keep_times}
    BUILD_BYPRODUCTS ${prefix}/lib/lib${name}.a
    LOG_CONFIGURE ON LOG_BUILD ON LOG_INSTALL ON LOG_OUTPUT_ON_FAILURE ON ${ARGN})
  add_library(lockstep_with_${name} INTERFACE)
  add_dependencies(lockstep_with_${name} lockstep_build_${name})
  # Not SYSTEM, so that it comes before another version's header beside those of MPI or HDF5.
  target_include_directories(lockstep_with_${name} INTERFACE ${prefix}/include)
  target_link_libraries(lockstep_with_${name} INTERFACE ${prefix}/lib/lib${name}.a)
  target_link_libraries(lockstep_dependencies INTERFACE lockstep_with_${name})
  # MPI and HDF5 must keep calling their own hwloc and zlib.
  target_link_options(lockstep_with_${name} INTERFACE LINKER:--exclude-libs,lib${name}.a)
  list(APPEND fetched_libraries ${prefix}/lib/lib${name}.a)
  install(FILES ${prefix}/source/${license} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses RENAME lib${name})
endmacro()

macro(require_library name module header)
  if(NOT LOCKSTEP_FETCH STREQUAL all)
    use_site_library(${name} ${module} ${header})
  endif()
  if(NOT TARGET lockstep_with_${name} AND LOCKSTEP_FETCH STREQUAL none)
    message(SEND_ERROR "lib${name} or ${header} was not found. Add its prefix to CMAKE_PREFIX_PATH, "
      "or pass -DLOCKSTEP_FETCH=missing.")
  elseif(NOT TARGET lockstep_with_${name})
    build_library(${name} ${ARGN})
  endif()
endmacro()

# Before CMake 4, the projects' oldest policies needed no permission.
set(with_cmake CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> -DCMAKE_INSTALL_LIBDIR=lib
  -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_POLICY_VERSION_MINIMUM=3.5)
set(configure ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} "CFLAGS=-O2 -fPIC"
  <SOURCE_DIR>/configure --prefix=<INSTALL_DIR> --libdir=<INSTALL_DIR>/lib)

# Only the real matmuls, for every processor that has no faster kernel of ours.
set(make_openblas make CC=${CMAKE_C_COMPILER} PREFIX=<INSTALL_DIR> MAKE_NB_JOBS=4 NO_SHARED=1 ONLY_CBLAS=1
  BUILD_SINGLE=1 BUILD_DOUBLE=1 USE_THREAD=1 NUM_THREADS=256 DYNAMIC_ARCH=1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND make_openblas TARGET=PRESCOTT DYNAMIC_LIST=HASWELL)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  list(APPEND make_openblas TARGET=ARMV8)
endif()

require_library(openblas openblas openblas_config.h LICENSE BUILD_IN_SOURCE ON CONFIGURE_COMMAND true
  BUILD_COMMAND ${make_openblas} libs INSTALL_COMMAND ${make_openblas} install)
require_library(hwloc hwloc hwloc/distances.h COPYING # which version 1 lacks
  CONFIGURE_COMMAND ${configure} --enable-static --disable-shared --disable-io --disable-libxml2
    --disable-libudev --disable-cairo --disable-plugins
  BUILD_COMMAND make -C hwloc INSTALL_COMMAND make -C hwloc install COMMAND make -C include install)
require_library(sleef sleef sleef.h LICENSE.txt
  ${with_cmake} -DSLEEF_BUILD_TESTS=OFF -DSLEEF_BUILD_GNUABI_LIBS=OFF -DSLEEF_DISABLE_SSL=ON)
if(TARGET lockstep_build_sleef) # whose header has an old-style declaration
  target_compile_options(lockstep_with_sleef INTERFACE $<$<COMPILE_LANGUAGE:C>:-Wno-strict-prototypes>)
endif()
require_library(yaml yaml-0.1 yaml.h License ${with_cmake} -DBUILD_TESTING=OFF)
require_library(jansson jansson jansson.h LICENSE
  ${with_cmake} -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON)
require_library(z zlib zlib.h LICENSE CONFIGURE_COMMAND ${configure} --static BUILD_COMMAND make libz.a
  INSTALL_COMMAND make install)
require_library(lzf liblzf lzf.h LICENSE # whose makefile builds no library
  CONFIGURE_COMMAND ${CMAKE_COMMAND} -E make_directory <INSTALL_DIR>/lib <INSTALL_DIR>/include
  BUILD_COMMAND ${CMAKE_C_COMPILER} -O2 -fPIC -c <SOURCE_DIR>/lzf_d.c
  INSTALL_COMMAND ${CMAKE_AR} rcs <INSTALL_DIR>/lib/liblzf.a lzf_d.o
  COMMAND ${CMAKE_COMMAND} -E copy <SOURCE_DIR>/lzf.h <INSTALL_DIR>/include)

# Each of these only adds a format to `lockstep import`.
use_site_library(png libpng png.h)
use_site_library(jpeg libjpeg jpeglib.h)
use_site_library(zip libzip zip.h)

# Where GNU libiconv shares a prefix with any of the above, its header hides the C library's.
set(CMAKE_REQUIRED_INCLUDES ${site_headers})
check_c_source_compiles("#include <iconv.h>\nint main(void) { return iconv_close(0); }" LOCKSTEP_ICONV_IN_LIBC)
unset(CMAKE_REQUIRED_INCLUDES)
if(NOT LOCKSTEP_ICONV_IN_LIBC)
  list(TRANSFORM site_headers APPEND /../lib OUTPUT_VARIABLE beside_headers)
  find_library(iconv_LIBRARY iconv HINTS ${beside_headers} REQUIRED)
  target_link_libraries(lockstep_dependencies INTERFACE ${iconv_LIBRARY})
  list(APPEND site_libraries ${iconv_LIBRARY})
endif()

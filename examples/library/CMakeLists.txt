# Builds against an installed Lockstep: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.18)
project(lockstep_examples C)

if(NOT TARGET lockstep::lockstep)
  find_package(lockstep REQUIRED)
endif()
find_package(MPI REQUIRED COMPONENTS C)

foreach(name custom_layer frames heat nearest sample)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE lockstep::lockstep m)
endforeach()
target_link_libraries(heat PRIVATE MPI::MPI_C)

if(TARGET lockstep::fortran)
  enable_language(Fortran)
  find_package(MPI REQUIRED COMPONENTS Fortran)
  add_executable(heat_fortran heat.f90)
  target_link_libraries(heat_fortran PRIVATE lockstep::fortran MPI::MPI_Fortran)
endif()

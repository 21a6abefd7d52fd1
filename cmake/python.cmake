# The Python package. `pip install` installs the component `python`. A build directory also has the
# whole package, made of links, so that PYTHONPATH=build/python imports it without installing.

set(package ${PROJECT_BINARY_DIR}/python/lockstep)
file(CONFIGURE OUTPUT ${package}/mpiexec.txt CONTENT "${MPIEXEC_EXECUTABLE}") # of the MPI it links

# A RUNPATH would hide the RPATH of a conda Python. We would then load the system's older libstdc++,
# after which conda's PyTorch cannot be imported.
target_link_options(lockstep_shared PRIVATE LINKER:--disable-new-dtags)

if(SKBUILD)
  set_target_properties(lockstep lockstep_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET lockstep_shared PROPERTY VERSION) # a wheel cannot hold links
  set_property(TARGET lockstep_shared PROPERTY SOVERSION)
  install(TARGETS lockstep DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  install(TARGETS lockstep_shared DESTINATION lockstep COMPONENT python)
  install(DIRECTORY include/lockstep/ DESTINATION lockstep/include COMPONENT python)
  install(FILES ${package}/mpiexec.txt DESTINATION lockstep COMPONENT python)
  return()
endif()

set(source ${PROJECT_SOURCE_DIR}/python/lockstep)
file(GLOB entries RELATIVE ${source} CONFIGURE_DEPENDS ${source}/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${source}/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/lockstep ${package}/include SYMBOLIC)
file(CREATE_LINK ../../liblockstep.so ${package}/liblockstep.so SYMBOLIC)

# What other programs link, and what `cmake --install` and CPack give them. lockstep_library, which
# the command and the tests link, keeps its inner symbols; these two libraries do not. They also
# contain what they need of the fetched libraries.

include(CMakePackageConfigHelpers)
set(whole_library -Wl,--whole-archive $<TARGET_FILE:lockstep_library> -Wl,--no-whole-archive)

file(CONFIGURE OUTPUT exports.map CONTENT "{ global: lk_*; local: *; };\n")
add_custom_command(OUTPUT lockstep.o DEPENDS lockstep_library VERBATIM
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -Wl,--force-group-allocation ${whole_library} ${fetched_libraries} -o lockstep.o
  COMMAND ${CMAKE_OBJCOPY} --strip-debug --localize-hidden --wildcard --keep-global-symbol=lk_* lockstep.o)
add_library(lockstep_static STATIC lockstep.o)
add_library(lockstep_shared SHARED lockstep.o)
add_dependencies(lockstep_shared lockstep_static) # or both would make that object
add_library(lockstep::lockstep ALIAS lockstep_shared)
add_library(lockstep::static ALIAS lockstep_static)

# As plain flags, so that a user's project need not find these libraries again.
set(dependencies ${site_libraries} -pthread -ldl -lm)
if(TARGET lockstep_flash)
  list(APPEND dependencies -lstdc++)
endif()
target_link_libraries(lockstep_static INTERFACE ${dependencies})
target_link_libraries(lockstep_shared PRIVATE ${dependencies})
target_link_options(lockstep_shared PRIVATE LINKER:--build-id LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)
set_target_properties(lockstep_static PROPERTIES OUTPUT_NAME lockstep LINKER_LANGUAGE C EXPORT_NAME static)
set_target_properties(lockstep_shared PROPERTIES OUTPUT_NAME lockstep LINKER_LANGUAGE C EXPORT_NAME lockstep
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}) # structures may grow
set(libraries lockstep_static lockstep_shared)
foreach(library IN LISTS libraries)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  add_library(lockstep_fortran STATIC fortran/lockstep.f90)
  add_library(lockstep::fortran ALIAS lockstep_fortran)
  set_target_properties(lockstep_fortran PROPERTIES EXPORT_NAME fortran POSITION_INDEPENDENT_CODE ON
    Fortran_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/modules)
  target_compile_options(lockstep_fortran PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-std=f2018 -Wall $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>>)
  target_include_directories(lockstep_fortran INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/modules>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lockstep>)
  target_link_libraries(lockstep_fortran PUBLIC lockstep_shared)
  install(FILES ${PROJECT_BINARY_DIR}/modules/lockstep.mod DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep)
  list(APPEND libraries lockstep_fortran)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(TARGETS lockstep)
install(TARGETS ${libraries} EXPORT lockstep)
install(DIRECTORY include/lockstep TYPE INCLUDE)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${package_folder})
install(FILES CHANGELOG.md CITATION.cff CONTRIBUTING.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS
  PATTERN examples/data EXCLUDE PATTERN examples/runs EXCLUDE PATTERN job.schema.json EXCLUDE)

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN dependencies " " private_libraries)
configure_file(cmake/lockstep.pc.in lockstep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lockstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(is_top_level)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Lockstep project")
  set(CPACK_PACKAGE_DESCRIPTION "${PROJECT_DESCRIPTION}")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
  include(CPack)
endif()

# Files that the programs in tools/ print from the parsers' own tables, so that they cannot drift.

function(add_printer name)
  add_executable(print_${name} tools/${name}.c ${ARGN})
  target_link_libraries(print_${name} PRIVATE lockstep_settings lockstep_library m)
endfunction()

# Those about jobs are kept in the tree. `cmake --build build --target reference` renews them.
add_custom_target(reference)
function(keep_printed name file)
  add_printer(${name} tools/catalogs.c ${ARGN})
  add_custom_command(TARGET reference POST_BUILD COMMAND print_${name} > ${PROJECT_SOURCE_DIR}/${file})
  add_dependencies(reference print_${name})
  if(LOCKSTEP_TESTS)
    add_test(NAME ${name}_is_current
      COMMAND sh -c "\"$0\" | diff -u \"$1\" -" $<TARGET_FILE:print_${name}> ${PROJECT_SOURCE_DIR}/${file})
    set_tests_properties(${name}_is_current PROPERTIES LABELS unit)
  endif()
endfunction()
keep_printed(reference docs/reference.md)
keep_printed(schema docs/job.schema.json tools/json.c)
install(FILES docs/job.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)

# Those about the command line are built with the command.
function(build_printed name file folder installed_name)
  add_printer(${name} launch/arguments.c)
  add_custom_command(OUTPUT ${file} DEPENDS print_${name}
    COMMAND print_${name} > ${file}.part COMMAND ${CMAKE_COMMAND} -E rename ${file}.part ${file})
  add_custom_target(lockstep_${name} DEPENDS ${file})
  add_dependencies(lockstep lockstep_${name})
  install(FILES ${PROJECT_BINARY_DIR}/${file} DESTINATION ${folder} RENAME ${installed_name})
endfunction()
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  build_printed(manual lockstep.1 ${CMAKE_INSTALL_MANDIR}/man1 lockstep.1)
  build_printed(completion lockstep.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions lockstep)
endif()

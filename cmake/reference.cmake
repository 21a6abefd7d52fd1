# docs/reference.md is made from the parser's tables: `cmake --build build --target reference`.

set(reference_page ${PROJECT_SOURCE_DIR}/docs/reference.md)
add_executable(print_reference tools/reference.c)
target_link_libraries(print_reference PRIVATE lockstep_settings lockstep_library m)
add_custom_target(reference COMMAND print_reference > ${reference_page})

if(LOCKSTEP_TESTS)
  add_test(NAME reference_is_current
    COMMAND sh -c "\"$0\" | diff -u \"$1\" -" $<TARGET_FILE:print_reference> ${reference_page})
  set_tests_properties(reference_is_current PROPERTIES LABELS unit)
endif()

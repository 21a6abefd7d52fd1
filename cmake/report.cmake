# The page that `lockstep report` writes is built into the library.

function(embed_page_part name)
  list(TRANSFORM ARGN PREPEND io/report/page/ OUTPUT_VARIABLE inputs)
  set(output ${PROJECT_BINARY_DIR}/${name}.c)
  add_custom_command(OUTPUT ${output} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DINPUTS=${inputs}" -DNAME=${name} -DOUTPUT=${output} -P cmake/embed.cmake
    DEPENDS ${inputs} cmake/embed.cmake
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  target_sources(lockstep_library PRIVATE ${output})
endfunction()

embed_page_part(lk_page_frame frame.html)
embed_page_part(lk_page_style style.css)
embed_page_part(lk_page_script elements.js chart.js classes.js scatter.js pictures.js predictions.js runs.js
  curves.js jobs.js page.js)
